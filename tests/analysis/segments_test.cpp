// The addresses of blocks and segments in kept steps.
#include "analysis/step_trace.hpp"

#include "ledger/script.hpp"

#include <layermem/source.h>

namespace layermem::test {
namespace {

using testing::ElementsAre, testing::FieldsAre, testing::UnorderedElementsAre;

/// Each segment's range, and whether it is there at the start and at the end.
std::vector<std::tuple<Address, Address, bool, bool>> segments_in(const analysis::StepTrace& trace) {
  std::vector<std::tuple<Address, Address, bool, bool>> all;
  all.reserve(trace.segments.size());
  for (const auto& each : trace.segments)
    all.emplace_back(each.range.begin, each.range.end, each.made == 0, each.freed == SIZE_MAX);
  return all;
}

std::vector<std::pair<Address, Bytes>> addresses_in(const analysis::StepTrace& trace) {
  std::vector<std::pair<Address, Bytes>> all;
  all.reserve(trace.blocks.size());
  for (const auto& block : trace.blocks) all.emplace_back(block.address, block.bytes);
  return all;
}

analysis::StepTrace latest_step(Script& script) {
  const ledger::SavedState state = script.state();
  return analysis::trace_of(state.steps.back(), state.figures.spaces.front().layers.size());
}

TEST(KeptSegments, AStepStartsWithTheSegmentsAndAddressesThatItFound) {
  Script script;
  script.space = LAYERMEM_CUDA(0);
  script.add_segment(a, 20 * MiB, {3, 7, LAYERMEM_SEGMENT_SMALL});
  script.add_segment(b, 20 * MiB);
  script.alloc(a + 512, 100);
  script.alloc(b + MiB, 200);
  script.end_step();
  script.cut();
  script.free(b + MiB);
  script.add(Kind::segment_free, b, 20 * MiB);
  script.add_segment(b, 40 * MiB);
  script.alloc(b + 2 * MiB, 300);
  script.end_step();

  const analysis::StepTrace trace = latest_step(script);
  EXPECT_THAT(segments_in(trace),
              UnorderedElementsAre(FieldsAre(a, a + 20 * MiB, true, true), FieldsAre(b, b + 20 * MiB, true, false),
                                   FieldsAre(b, b + 40 * MiB, false, true)));
  EXPECT_THAT(trace.segments.front().use, FieldsAre(3, 7, LAYERMEM_SEGMENT_SMALL));
  // The first is what no block has had of the private pool.
  EXPECT_THAT(addresses_in(trace), ElementsAre(FieldsAre(a, 20 * MiB - 100), FieldsAre(a + 512, 100),
                                               FieldsAre(b + MiB, 200), FieldsAre(b + 2 * MiB, 300)));
}

TEST(KeptSegments, WhatIsLeftOfASegmentComesAnew) {
  Script script;
  script.add_segment(a, 60 * MiB, {0, 0, LAYERMEM_SEGMENT_EXPANDABLE});
  script.end_step();
  script.add(Kind::segment_free, a + 20 * MiB, 20 * MiB);
  script.end_step();
  EXPECT_THAT(segments_in(latest_step(script)),
              ElementsAre(FieldsAre(a, a + 60 * MiB, true, false), FieldsAre(a, a + 20 * MiB, false, true),
                          FieldsAre(a + 40 * MiB, a + 60 * MiB, false, true)));
}

TEST(KeptSegments, ThePartsOfABlockHaveItsAddress) {
  Script script;
  script.add_segment(a, 2 * MiB);
  script.alloc(a + 512, 100);
  script.declare(a + 552, 60, "fc", Role::weight);
  script.end_step();
  script.free(a + 512);
  script.end_step();
  EXPECT_THAT(addresses_in(latest_step(script)), UnorderedElementsAre(FieldsAre(a + 512, 40), FieldsAre(a + 512, 60)));
}

TEST(KeptSegments, ALongStepForgetsThoseThatCameAndWent) {
  Script script(1024);
  for (int turn = 0; turn < 5000; ++turn) {
    script.add_segment(b, 2 * MiB);
    script.alloc(b, 100);
    script.add(Kind::segment_free, b, 2 * MiB);
    if (turn != 2500) continue;
    script.add_segment(a, 2 * MiB);
    script.alloc(a + 512, 7);
  }
  script.end_step();
  const analysis::StepTrace trace = latest_step(script);
  EXPECT_LT(trace.segments.size(), 1024U);
  EXPECT_EQ(std::ranges::count(trace.segments, SIZE_MAX, &analysis::StepTrace::Segment::freed), 1);
  EXPECT_THAT(addresses_in(trace), testing::Contains(FieldsAre(a + 512, 7)));
}

}  // namespace
}  // namespace layermem::test
