#include "ledger/script.hpp"
#include "plan/growth.hpp"
#include "plan/model.hpp"

#include <functional>

namespace layermem::test {
namespace {

/// Predicts from runs at batches 8 and 4.
class Forecast : public testing::Test {
 protected:
  using OneStep = std::function<void(Script&, Bytes batch)>;

  void record(const OneStep& step, int steps = 2) {
    for (const std::size_t i : {0, 1}) {
      Script script;
      for (int done = 0; done < steps; ++done) {
        step(script, i == 0 ? 8 : 4);
        script.end_step();
      }
      ledger::SavedState saved = script.state();
      std::erase_if(saved.steps, [&](const ledger::KeptStep& kept) { return kept.number > saved.figures.steps; });
      std::ranges::sort(saved.steps, {}, &ledger::KeptStep::number);
      ranks.at(i) = {&runs_.at(i), std::move(saved.figures), std::move(saved.steps)};
    }
  }

  [[nodiscard]] planning::Model model(const std::string& space = "") const {
    return planning::model_of(std::array{&ranks.front(), &ranks.back()}, growth_, space);
  }
  [[nodiscard]] planning::Forecast at(double batch) const {
    planning::Replay replay;
    return forecast(model(), growth_.features(batch), {}, replay);
  }
  [[nodiscard]] analysis::Need need_at(double batch) const {
    planning::Replay replay;
    return need_of(model(), growth_.features(batch), replay);
  }

  static void scratch(Script& script, const std::string& layer, Phase phase, Bytes bytes) {
    const auto call = script.enter(layer, phase);
    script.alloc(c, bytes);
    script.free(c);
    script.exit(call);
  }

  /// Beside 1,000 bytes of weights, `conv` needs 400 for each sample, and later the optimizer needs 5,000.
  static void train(Script& script, Bytes batch) {
    script.alloc(a, 1000);
    script.declare(a, 1000, "conv", Role::weight);
    const auto call = script.enter("conv", Phase::forward);
    script.alloc(b, 100 * batch);
    script.exit(call);
    scratch(script, "conv", Phase::backward, 300 * batch);
    script.free(b);
    scratch(script, "adam", Phase::optimizer, 5000);
  }

  /// A MiB for each sample, in a pool.
  void record_pooled(Bytes reserved_at_8, Bytes reserved_at_4) {
    record([&](Script& script, Bytes batch) {
      const Bytes reserved = batch == 8 ? reserved_at_8 : reserved_at_4;
      script.add(Kind::segment_alloc, a, reserved);
      script.alloc(a, batch * MiB);
      script.add(Kind::segment_free, a, reserved);
    });
  }

  std::array<planning::Rank, 2> ranks;

 private:
  std::array<planning::Run, 2> runs_{{{"b8"}, {"b4"}}};
  planning::Growth growth_{{8, 4}};
};

using testing::ElementsAre, testing::HasSubstr, testing::ThrowsMessage;

TEST_F(Forecast, FollowsThePeakToAnotherLayer) {
  record(train);
  const SpaceFigures small = at(12).figures.spaces.at(0), large = at(13).figures.spaces.at(0);
  EXPECT_EQ(small.peak_bytes, 1000 + 5000);
  EXPECT_EQ(small.peak_at.value_or(Moment{}).layer, "adam");
  EXPECT_EQ(large.peak_bytes, 1000 + 400 * 13);
  EXPECT_EQ(large.peak_at.value_or(Moment{}).layer, "conv");
  EXPECT_EQ(large.peak_at.value_or(Moment{}).phase, Phase::backward);
}

TEST_F(Forecast, GivesEachLayersFiguresWithNoDoubt) {
  record(train);
  const planning::Forecast result = at(64);
  const LayerFigures& conv = layer_of(result.figures, "conv");
  EXPECT_EQ(held(conv.at_peak), (Held{{"weight", 1000}, {"activation", 6400}, {"workspace", 19'200}}));
  EXPECT_EQ(conv.phases[Phase::forward].retained_bytes, 6400);
  EXPECT_EQ(held(layer_of(result.figures, "adam").max), (Held{{"workspace", 5000}}));
  EXPECT_EQ(result.figures.steps, 2);
  EXPECT_TRUE(result.doubts.empty());
  EXPECT_THAT(model().warnings, testing::IsEmpty());
  expect_sums_agree(result.figures.spaces.at(0));
}

TEST_F(Forecast, TheNeedSaysWhatIsFixedAndLeavesOutWhatWasNotMeasured) {
  record(train);
  const analysis::Need need = need_at(64);
  EXPECT_EQ(need.bytes(), 1000 + 400 * 64);
  EXPECT_EQ(need.fixed_bytes, 1000);
  EXPECT_EQ(need.cached_bytes, std::nullopt);
  EXPECT_EQ(need.untracked_bytes, std::nullopt);
  EXPECT_EQ(need_at(1).fixed_bytes, 1000 + 5000);
  EXPECT_EQ(at(64).need.bytes(), need.bytes());
}

TEST_F(Forecast, ABlockThatIsFreedInPartsKeepsTheirShares) {
  record([](Script& script, Bytes batch) {
    script.alloc(a, 400 * batch);
    script.declare(a, 400 * batch, "conv", Role::communication);
    script.declare(a, 100 * batch, "fc", Role::communication);
    script.alloc(b, 1);
    script.free(a);
    script.free(b);
  });
  const RankFigures figures = at(64).figures;
  EXPECT_EQ(total(layer_of(figures, "conv").at_peak), 300 * 64);
  EXPECT_EQ(total(layer_of(figures, "fc").at_peak), 100 * 64);
  EXPECT_EQ(figures.spaces.at(0).live_bytes, 0);
}

TEST_F(Forecast, BlocksThatGrowInNumberFollowTheirSum) {
  record([](Script& script, Bytes batch) {
    const auto call = script.enter("cell", Phase::forward);
    for (Bytes turn = 0; turn < batch; ++turn) script.alloc(a + turn * MiB, 4096);
    script.exit(call);
    for (Bytes turn = 0; turn < batch; ++turn) script.free(a + turn * MiB);
  });
  EXPECT_EQ(need_at(100).peak_bytes, 100 * 4096);
}

TEST_F(Forecast, BlocksThatOneRunLacksAreLessCertain) {
  record([](Script& script, Bytes batch) {
    scratch(script, batch == 8 ? "winograd" : "direct", Phase::forward, 7000 * batch);
  });
  const std::vector<analysis::Doubt> doubts = at(64).doubts;
  ASSERT_EQ(doubts.size(), 2);
  EXPECT_THAT(doubts[0], testing::FieldsAre("direct", 0, 7000 * 4, ElementsAre("not in every run")));
  EXPECT_THAT(doubts[1], testing::FieldsAre("winograd", 7000 * 64, 7000 * 64, ElementsAre("not in every run")));
}

TEST_F(Forecast, AnArenaNeedsItsOwnSizeUntilThePeakOutgrowsIt) {
  record_pooled(100 * MiB, 100 * MiB);
  EXPECT_EQ(need_at(1).cached_bytes, 99 * MiB);
  EXPECT_EQ(need_at(100).cached_bytes, 0);
  EXPECT_EQ(need_at(101).bytes(), (101 + 96) * MiB) << "beside the peak, the most that a run had cached";
}

TEST_F(Forecast, CachedMemoryRisesAlongItsLine) {
  record_pooled((8 + 10) * MiB, (4 + 6) * MiB);
  EXPECT_EQ(need_at(64).cached_bytes, (64 + 2) * MiB);
}

TEST_F(Forecast, CachedMemoryRisesNoHigherThanItsHighestShareOfThePeak) {
  record_pooled((8 + 4) * MiB, 4 * MiB);
  EXPECT_EQ(need_at(64).cached_bytes, 32 * MiB);
}

TEST_F(Forecast, UntrackedMemorySaysHowMuchOfItOnlyExtendsARise) {
  record([](Script& script, Bytes batch) {
    script.space = LAYERMEM_CUDA(0);
    script.alloc(a, batch * MiB);
    script.add(Kind::charge, 0, (batch + (batch == 8 ? 109 : 100)) * MiB);
    script.free(a);
  });
  const analysis::Need need = need_at(48);
  EXPECT_EQ(need.rise_bytes, 9 * MiB);
  EXPECT_EQ(need.extended_bytes, 90 * MiB);
  EXPECT_EQ(need.bytes(), (48 + 109 + 90) * MiB);
}

TEST_F(Forecast, TheNeedIsTheGPUsWhateverItsNumberAndHoweverLargeTheHost) {
  record([](Script& script, Bytes batch) {
    script.space = LAYERMEM_HOST;
    scratch(script, "loader", Phase::setup, 900 * MiB);
    script.space = batch == 8 ? LAYERMEM_CUDA(0) : LAYERMEM_CUDA(3);
    scratch(script, "conv", Phase::forward, 100 * batch + 8);
  });
  EXPECT_EQ(need_at(64).space, "cuda:0");
  EXPECT_EQ(need_at(64).bytes(), 6408);
  EXPECT_EQ(at(64).need.space, "cuda:0");
}

TEST_F(Forecast, RunsOfOneStepAreWarnedOf) {
  record(train, 1);
  EXPECT_THAT(model().warnings, ElementsAre(HasSubstr("b8: it has only step 1 whole")));
  EXPECT_EQ(need_at(64).peak_bytes, 1000 + 400 * 64);
}

TEST_F(Forecast, WhatCannotBePredictedIsRefusedWithTheCause) {
  record(train);
  EXPECT_THAT([&] { return need_at(1e15); }, ThrowsMessage<Error>(HasSubstr("over 256 PiB")));
  EXPECT_THAT([&] { return model("cuda"); }, ThrowsMessage<Error>(HasSubstr("no block in the space 'cuda'")));
  ranks[1].figures.spaces.at(0).min_block_bytes = KiB;
  EXPECT_THAT([&] { return model(); }, ThrowsMessage<Error>(HasSubstr("b8 and b4 were recorded differently")));
}

}  // namespace
}  // namespace layermem::test
