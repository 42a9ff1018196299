#include "api/released.hpp"
#include "recording.hpp"

#include <layermem/layermem.hpp>
#include <layermem/report.hpp>

namespace layermem::test {
namespace {

using testing::ElementsAre, testing::HasSubstr;

class Reports : public WithDirectory {
 protected:
  /// Of one rank of two, whose layer makes `bytes` on the GPU of the same number.
  Report holding(int rank, std::size_t bytes, const ReportOptions& options = {}) {
    start();
    set_rank(rank, 2);
    const Call call(Layer("fc"), Phase::forward);
    layermem_on_alloc(cuda(rank), &bytes, bytes);
    end_step();
    layermem_stop();
    set_rank(0, 1);
    return Report::load(profile_path(), options);
  }

  static std::string profile_path() {
    std::array<char, 4096> path{};
    layermem_profile_path(path.data(), path.size());
    return path.data();
  }
};

TEST_F(Reports, FindingsCompareRanksOnDifferentGpusAsTheFormatsDo) {
  Report both = holding(0, 10 * MiB);
  both.merge(Report::deserialize(holding(1, 100 * MiB).serialize()));
  const std::vector<Finding> found = both.findings();
  ASSERT_EQ(found.size(), 1U);
  EXPECT_EQ(std::tuple(found[0].kind, found[0].space, found[0].bytes), std::tuple("imbalance", "cuda:1", 45 * MiB));
  EXPECT_THAT(both.render("json"), HasSubstr(found[0].message));
  EXPECT_EQ(named(both.ranks().at(1).spaces, "cuda:1").peak_bytes, 100 * MiB);
}

TEST_F(Reports, MergingABriefOneMakesItBrief) {
  Report both = holding(0, MiB);
  both.merge(holding(1, MiB, {.brief = true}));
  EXPECT_THAT(both.render(), HasSubstr("2 ranks"));
  EXPECT_THROW(std::ignore = both.render("csv"), Error);
}

TEST_F(Reports, AReferenceToItsRanksOutlivesAMerge) {
  Report both = holding(0, MiB);
  const std::vector<RankFigures>& ranks = both.ranks();
  both.merge(holding(1, 2 * MiB));
  EXPECT_EQ(named(ranks.at(1).spaces, "cuda:1").peak_bytes, 2 * MiB);
}

TEST_F(Reports, AdviceAndWhatIfsAgreeWithArithmetic) {
  start();
  const auto block = [](std::size_t i) { return reinterpret_cast<const void*>((i + 1) << 30U); };
  for (const std::size_t i : {0, 1, 2}) {
    const Call call(Layer("net." + std::to_string(i)), Phase::forward);
    layermem_on_alloc(cuda(0), block(i), 10 * MiB);
    layermem_on_output(cuda(0), block(5));
  }
  for (const std::size_t i : {2, 1, 0}) {
    const Call call(Layer("net." + std::to_string(i)), Phase::backward);
    layermem_on_free(cuda(0), block(i));
  }
  end_step();
  layermem_stop();
  const Report plan = Report::plan({profile_path()}, {}, {}, {.checkpoint = {"net.0"}});
  EXPECT_EQ(named(plan.ranks().at(0).spaces, "cuda:0").peak_bytes, 20 * MiB);
  for (const Report& report :
       {Report::load(profile_path()), Report::deserialize(Report::advise({profile_path()}).serialize())}) {
    const std::vector<Advice> advice = report.advice();
    ASSERT_EQ(advice.size(), 1U);
    EXPECT_THAT(advice[0].layers, ElementsAre("net.0", "net.1"));
    EXPECT_EQ(std::pair(advice[0].peak_bytes, advice[0].saves_bytes), std::pair(10 * MiB, 20 * MiB));
  }
  EXPECT_FALSE(Report::advise({profile_path()}, {.question = {.fit = "9MiB"}, .peak_only = true}).fits());
}

// If this fails, follow the comment in src/api/exports.map, and then change these numbers.
TEST_F(Reports, ItsStructsHaveTheSizesOfTheirVersion) {
  EXPECT_THAT((std::array{sizeof(ReportOptions), sizeof(PlanOptions),   sizeof(Finding),
                          sizeof(Diff),          sizeof(Diff::Peak),    sizeof(RankFigures),
                          sizeof(SpaceFigures),  sizeof(LayerFigures),  sizeof(TensorFigures),
                          sizeof(StepFigures),   sizeof(Mark),          sizeof(Limit),
                          sizeof(Leak),          sizeof(Failure),       sizeof(layermem::Holding),
                          sizeof(Pin),           sizeof(MetricFigures), sizeof(WindowFigures),
                          sizeof(Statistic),     sizeof(WindowValues)}),
              ElementsAre(96, 224, 608, 152, 64, 640, 728, 624, 256, 32, 56, 48, 136, 656, 144, 48, 248, 184, 40, 48));
  EXPECT_THAT((std::array{sizeof(WhatIfs), sizeof(AdviseOptions), sizeof(Advice)}), ElementsAre(128, 256, 184));
  EXPECT_THAT((std::array{sizeof(released::ReportOptions), sizeof(released::Finding), sizeof(released::RankFigures),
                          sizeof(released::SpaceFigures), sizeof(released::Leak), sizeof(released::Failure)}),
              ElementsAre(88, 232, 576, 448, 64, 312));
}

TEST_F(Reports, ReadingOneIsNotTheJobsIo) {
  holding(0, MiB);
  const std::string first = profile_path();
  start();
  std::ignore = Report::load(first);
  end_step();
  std::ignore = Report::load(first);
  end_step();
  const RankFigures rank = finish();
  EXPECT_EQ(window_of(rank, "step").latest.of(place_of(rank, "io.read")).value, 0);
  EXPECT_EQ(window_of(rank, "step").latest.of(place_of(rank, "io.read")).samples, 1U);
}

TEST_F(Reports, ADiffRefusesReportsOfOtherRanks) {
  EXPECT_THROW(Diff::of(holding(0, MiB), holding(0, MiB, {.rank = 0})), Error);
}

TEST_F(Reports, ADiffPassesUpToItsBudget) {
  const Report before = holding(0, 1000, {.rank = 0}), after = holding(0, 1050, {.rank = 0, .brief = true});
  const Diff within = Diff::of(before, after, "5%");
  EXPECT_TRUE(within.passes);
  EXPECT_THAT(within.peaks, ElementsAre(testing::FieldsAre("cuda:0", 1000, 1050, 50)));
  EXPECT_THAT(within.text, HasSubstr("grows by 50 B"));
  EXPECT_THAT(within.json, HasSubstr(R"("change_bytes":50,)"));
  EXPECT_FALSE(Diff::of(before, after, "49B").passes);
  EXPECT_TRUE(Diff::of(before, after).passes);
  EXPECT_THROW(Diff::of(before, after, "5"), Error);
}

}  // namespace
}  // namespace layermem::test
