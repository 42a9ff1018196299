#include "analysis/summary.hpp"
#include "ledger/script.hpp"
#include "plan/growth.hpp"
#include "plan/model.hpp"

#include <functional>

namespace layermem::test {
namespace {

/// On a GPU, each step of `conv` takes a MiB of scratch for each sample. `once` adds to step 1.
class OneOffs : public testing::Test {
 protected:
  using Once = std::function<void(Script&, Bytes batch)>;

  static void take(Script& script, const char* operator_name, Bytes bytes, bool empties_cache = false) {
    script.site = SiteId{static_cast<std::uint32_t>(std::strlen(operator_name))};
    script.describe(journal::SiteMetadata{script.site, {Site{"model.py", 1, "forward"}, {}, operator_name}});
    if (empties_cache) script.add(Kind::segment_alloc, a, bytes);
    script.alloc(empties_cache ? a : b, bytes);
    script.free(empties_cache ? a : b);
    if (empties_cache) script.add(Kind::segment_free, a, bytes);
  }

  static ledger::SavedState record(const Once& once, Bytes batch, Bytes first_batch) {
    Script script;
    script.space = LAYERMEM_CUDA(0);
    for (int step = 1; step <= 3; ++step) {
      const auto call = script.enter("conv", Phase::forward);
      if (step == 1) once(script, batch);
      take(script, "aten::conv2d", (step == 1 ? first_batch : batch) * MiB);
      script.exit(call);
      script.end_step();
    }
    ledger::SavedState saved = script.state();
    std::erase_if(saved.steps, [](const ledger::KeptStep& kept) { return kept.number > 3; });
    return saved;
  }

  /// From batches 8 and 4. With `first_factor`, the first batch is that much larger than the others.
  static Bytes peak_at_100(const Once& once, Bytes first_factor = 1) {
    const planning::Run larger{"b8"}, smaller{"b4"};
    ledger::SavedState eight = record(once, 8, 8 * first_factor), four = record(once, 4, 4 * first_factor);
    const planning::Rank base{&larger, eight.figures, eight.steps}, other{&smaller, four.figures, four.steps};
    const planning::Growth growth({8, 4});
    const planning::Model model = planning::model_of(std::array{&base, &other}, growth, "cuda");
    EXPECT_THAT(model.warnings, testing::IsEmpty());
    planning::Replay replay{.what_ifs = {.peak_only = true}};
    return need_of(model, growth.features(100), replay).peak_bytes;
  }

  static std::vector<std::string> findings(const Once& once, Bytes first_batch = 8) {
    ledger::SavedState saved = record(once, 8, first_batch);
    const analysis::Merged merged = analysis::merged_from(saved.figures, {}, saved.steps);
    std::vector<std::string> lines;
    for (const Finding& each : analysis::Summary(merged).findings) lines.push_back(each.kind + ": " + each.message);
    return lines;
  }
};

using testing::AllOf, testing::ElementsAre, testing::HasSubstr, testing::StartsWith;

TEST_F(OneOffs, AConvolutionsTrialIsLeftOutOfPlansWhetherOrNotItEmptiesTheCache) {
  for (const bool empties_cache : {true, false}) {
    const Once trial = [=](Script& script, Bytes batch) {
      take(script, "aten::conv2d", 48 * batch * MiB, empties_cache);
    };
    EXPECT_EQ(peak_at_100(trial), 100 * MiB);
    EXPECT_THAT(findings(trial),
                ElementsAre(AllOf(StartsWith("one_off: conv takes 384.0 MiB of scratch in step 1 only"),
                                  HasSubstr("Later steps peak at 8.0 MiB"), HasSubstr("only what is free"))));
  }
}

TEST_F(OneOffs, TritonsBufferIsNeededAndKeepsItsSizeEvenIfOneRunLacksIt) {
  const Once buffer = [](Script& script, Bytes /*batch*/) { take(script, "aten::empty", 256 * MiB); };
  EXPECT_EQ(peak_at_100(buffer), 256 * MiB);
  EXPECT_EQ(peak_at_100([&](Script& script, Bytes batch) { batch == 8 ? buffer(script, batch) : void(); }), 256 * MiB);
  EXPECT_THAT(findings(buffer), ElementsAre(AllOf(StartsWith("one_off"), HasSubstr("needs room for it once"))));
}

TEST_F(OneOffs, WhatTheFirstCallComputesGrowsEvenIfTheCacheIsThenEmptied) {
  EXPECT_EQ(peak_at_100([](Script& script, Bytes batch) { take(script, "aten::var", 3 * batch * MiB, true); }),
            300 * MiB);
}

TEST_F(OneOffs, ALargerFirstBatchIsNone) {
  const Once nothing = [](Script& /*script*/, Bytes /*batch*/) {};
  EXPECT_THAT(findings(nothing, 16), ElementsAre(StartsWith("workspace")));
  EXPECT_EQ(peak_at_100(nothing, 2), 200 * MiB);
}

TEST_F(OneOffs, CublassWorkspaceKeepsItsSizeEvenIfOneRunHasAnotherStream) {
  const Once keep = [](Script& script, Bytes batch) {
    for (Address address = c; address < c + batch * 16 * MiB; address += 64 * MiB) {
      script.alloc(address, 32 * MiB);
      script.declare(address, 32 * MiB, cublas_layer, Role::workspace);
    }
  };
  EXPECT_EQ(peak_at_100(keep), (100 + 2 * 32) * MiB);
}

}  // namespace
}  // namespace layermem::test
