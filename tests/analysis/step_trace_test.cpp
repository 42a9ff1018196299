#include "analysis/step_trace.hpp"

#include "figures.hpp"

#include <layermem/report.hpp>

namespace layermem::test {
namespace {

using ledger::Change;
using testing::ElementsAre, testing::FieldsAre;

class StepTracing : public testing::Test {
 protected:
  static constexpr LayerId conv{1}, fc{2};
  static constexpr CallSlot outer{5}, inner{6};
  static constexpr std::size_t layers = 3;

  using Changes = std::vector<Change>;

  static Change use(ledger::Position birth, Bytes bytes, LayerId layer = conv, CallSlot call = no_call) {
    return Change::of_block(host_space, layer, Role::activation, bytes, birth, call);
  }

  static analysis::StepTrace traced(const Changes& start, const Changes& changes) {
    return analysis::trace_of({2, ledger::pack(start), ledger::pack(changes), true}, layers);
  }

  /// What is used after each instant.
  static std::vector<Bytes> totals_of(const analysis::StepTrace& trace) {
    std::vector<Bytes> totals;
    Bytes used = 0;
    for (std::size_t i = 0; i < trace.instants.size(); ++i) {
      for (const analysis::StepTrace::Event& event : trace.events_of(i))
        used += event.kind == Change::use ? event.bytes : 0;
      totals.push_back(used);
    }
    return totals;
  }

  static auto is_use(Bytes bytes, std::size_t block) { return FieldsAre(Change::use, host_space, bytes, 0, block); }
};

TEST_F(StepTracing, TheFirstInstantBuildsTheStartAndEachChangeIsOneMore) {
  EXPECT_THAT(totals_of(traced({use(1, 100), use(2, 20)}, {use(3, 3), use(1, -100)})), ElementsAre(120, 123, 23));
  EXPECT_THAT(totals_of(traced({}, {})), ElementsAre(0));
}

TEST_F(StepTracing, CallsKnowTheirParentsAndASlotThatIsUsedAgainIsANewCall) {
  const auto trace = traced({Change::of_enter(outer, conv, Phase::backward, no_call)},
                            {Change::of_enter(inner, fc, Phase::recompute, outer), Change::of_exit(inner),
                             Change::of_exit(outer), Change::of_enter(inner, fc, Phase::optimizer, no_call)});
  EXPECT_THAT(trace.calls, ElementsAre(FieldsAre(outside, std::nullopt, 0, no_call, 0, 0, 0),
                                       FieldsAre(conv, Phase::backward, 0, outer, 0, 0, 0),
                                       FieldsAre(fc, Phase::recompute, 1, inner, 0, 0, 0),
                                       FieldsAre(fc, Phase::optimizer, 0, inner, 0, 0, 0)));
}

TEST_F(StepTracing, AnAllocationHappensInItsOwnCallAndAFreeInTheLatest) {
  const auto trace = traced(
      {Change::of_enter(outer, conv, Phase::forward, no_call), Change::of_enter(inner, fc, Phase::forward, no_call)},
      {use(1, 8, conv, outer), use(1, -8, conv, outer)});
  ASSERT_EQ(trace.instants.size(), 3);
  EXPECT_EQ(trace.instants[1].call, 1);
  EXPECT_EQ(trace.instants[2].call, 2);
  EXPECT_EQ(trace.events.back().call, 1) << "the event names the call that made the block";
}

TEST_F(StepTracing, AFreeFindsItsBlockByItsBirth) {
  const auto trace = traced({}, {use(1, 50), use(2, 50), use(1, -50)});
  EXPECT_THAT(trace.events, ElementsAre(is_use(50, 0), is_use(50, 1), is_use(-50, 0)));
  EXPECT_FALSE(trace.blocks.at(0).outlives_step);
  EXPECT_TRUE(trace.blocks.at(1).outlives_step);
}

TEST_F(StepTracing, ABlockOutlivesTheStepWhileAPartOfItDoes) {
  EXPECT_THAT(traced({use(1, 50)}, {use(1, -49)}).blocks,
              ElementsAre(FieldsAre(50, conv, Role::activation, true, 0, 1, 0)));
}

TEST_F(StepTracing, AFreeOfAnOlderBlockComesOutOfItsLayersSum) {
  const auto trace = traced({use(0, 900, conv), use(0, 700, fc)}, {use(41, -30, conv)});
  EXPECT_THAT(trace.events, ElementsAre(is_use(900, 0), is_use(700, 1), is_use(-30, 0)));
}

TEST_F(StepTracing, ThePartsOfOneBlockComeAndGoAtOnce) {
  const auto trace = traced({}, {use(1, 60, conv), use(1, 40, fc), use(1, -60, conv), use(1, -40, fc)});
  EXPECT_THAT(totals_of(trace), ElementsAre(0, 100, 0));
  EXPECT_EQ(trace.blocks.size(), 2);
}

TEST_F(StepTracing, ABlockThatChangesHandsMakesNoDip) {
  const auto trace = traced({use(1, 100, conv)}, {use(1, -100, conv), use(1, 100, fc)});
  EXPECT_THAT(totals_of(trace), ElementsAre(100, 100));
  EXPECT_THAT(trace.blocks, ElementsAre(FieldsAre(100, conv, Role::activation, false, 0, 1, 0),
                                        FieldsAre(100, fc, Role::activation, true, 0, 1, 0)));
}

TEST_F(StepTracing, SegmentsAndFailuresAreEventsOfTheirSpace) {
  constexpr SpaceId gpu{LAYERMEM_CUDA(1)};
  const auto trace =
      traced({}, {Change::of_segments(Change::reserve, gpu, 2 * MiB), Change::of_segments(Change::pool, gpu, 512),
                  Change::of_payload(Change::failure, 0, gpu, 9 * MiB)});
  EXPECT_THAT(trace.events,
              ElementsAre(FieldsAre(Change::reserve, gpu, 2 * MiB, 0, 0), FieldsAre(Change::pool, gpu, 512, 0, 0),
                          FieldsAre(Change::failure, gpu, 9 * MiB, 0, 0)));
}

TEST_F(StepTracing, NothingIsFreedOrExitedThatWasNotThere) {
  const auto trace = traced({use(1, 10)}, {use(2, -10), Change::of_exit(outer), use(1, -25)});
  EXPECT_THAT(trace.events, ElementsAre(is_use(10, 0), is_use(-10, 0)));
}

TEST_F(StepTracing, AStepThatMakesNoSenseIsAnError) {
  constexpr Bytes huge = Bytes{1} << 62U;
  EXPECT_THROW(traced({}, {use(1, 8, LayerId{layers})}), Error) << "a layer that the rank lacks";
  EXPECT_THROW(traced({use(1, huge)}, {use(2, huge)}), Error) << "a sum that overflows";
  EXPECT_THROW(traced({}, {Change::of_enter(outer, conv, Phase{phases.size()}, no_call)}), Error) << "no phase";
  std::string cut_short = ledger::pack(Changes{use(1, 8)});
  cut_short.pop_back();
  EXPECT_THROW(analysis::trace_of({2, ledger::pack({}), cut_short, true}, layers), Error);
}

}  // namespace
}  // namespace layermem::test
