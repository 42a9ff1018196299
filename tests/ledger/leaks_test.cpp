#include "ledger/script.hpp"

#include <cmath>
#include <functional>
#include <random>
#include <set>

namespace layermem::test {
namespace {

using testing::IsEmpty;
/// What a layer holds at the end of a step.
using Curve = std::function<Bytes(std::int64_t step)>;

std::optional<Leak> growth_of(std::int64_t steps, const Curve& curve) {
  ledger::Trend trend;
  for (std::int64_t step = 1; step <= steps; ++step) trend.add(step, curve(step));
  EXPECT_TRUE(trend.is_sound(steps));
  return trend.growth(steps);
}

std::pair<Bytes, std::uint64_t> rate_and_start(std::int64_t steps, const Curve& curve) {
  const Leak leak = growth_of(steps, curve).value_or(Leak{});
  return {leak.bytes_per_step, leak.first_step};
}

Bytes from(std::int64_t first, std::int64_t step) { return std::max<Bytes>(0, step - first + 1); }

TEST(Growth, HasItsRateAndItsFirstStep) {
  using Pair = std::pair<Bytes, std::uint64_t>;
  EXPECT_EQ(rate_and_start(4, [](auto step) { return MiB * step; }), Pair(MiB, 1));
  EXPECT_EQ(rate_and_start(100, [](auto step) { return 50 * MiB + KiB * step; }), Pair(KiB, 2));
  for (const std::int64_t first : {2, 3, 17, 990, 99'950}) {
    const std::int64_t steps = first < 1000 ? 1000 : 100'000;
    EXPECT_EQ(rate_and_start(steps, [&](auto step) { return 9 * MiB + 777 * from(first, step); }), Pair(777, first));
  }
  EXPECT_EQ(rate_and_start(205, [](auto step) { return step / 10 * 10 * KiB; }), Pair(KiB, 10));
}

TEST(Growth, IsFoundAfterWarmUpWhetherThatIsKeptOrFreed) {
  using Pair = std::pair<Bytes, std::uint64_t>;
  EXPECT_EQ(rate_and_start(60, [](auto step) { return std::min<Bytes>(step, 5) * 64 * MiB + MiB * step; }),
            Pair(MiB, 6));
  EXPECT_EQ(rate_and_start(60, [](auto step) { return (step < 3 ? 900 * MiB : 0) + MiB * step; }), Pair(MiB, 1));
  EXPECT_EQ(rate_and_start(600, [](auto step) { return std::min<Bytes>(step, 200) * MiB + MiB * from(570, step); }),
            Pair(MiB, 570));
}

TEST(Growth, IsFoundUnderVaryingBatchesAndEpochs) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    std::mt19937 random(seed);
    const auto noise = [&](Bytes most) { return static_cast<Bytes>(random() % most); };
    EXPECT_NEAR(rate_and_start(300, [&](auto step) { return 1000 * step + noise(8000); }).first, 1000, 100) << seed;
    Bytes sum = 0;
    EXPECT_NEAR(rate_and_start(300, [&](auto) { return sum += 500 + noise(1001); }).first, 1000, 100) << seed;
  }
  EXPECT_NEAR(rate_and_start(1020, [](auto step) { return 1000 * step + step % 50 * 3000; }).first, 1000, 150);
}

TEST(Growth, OutlastsOneIrregularStepAndMayChangeItsPace) {
  using Pair = std::pair<Bytes, std::uint64_t>;
  for (const std::int64_t steps : {90, 91, 100, 130, 179}) {
    SCOPED_TRACE(steps);
    EXPECT_EQ(rate_and_start(steps, [](auto step) { return MiB * (step + (step == 90 ? 8 : 64)); }).first, MiB);
    EXPECT_EQ(rate_and_start(steps, [](auto step) { return MiB * (step + (step >= 90 ? 300 : 0)); }), Pair(MiB, 1));
  }
  EXPECT_EQ(rate_and_start(100, [](auto step) { return MiB * (step + std::min<Bytes>(step, 60)); }).first / MiB, 1);
  EXPECT_TRUE(growth_of(100, [](auto step) { return std::llround(1e6 * std::pow(1.05, step)); }));
  EXPECT_FALSE(growth_of(70, [](auto step) { return MiB * (step <= 50 ? step : 300 + step % 2); }));
  EXPECT_FALSE(growth_of(70, [](auto step) { return MiB * (step <= 50 ? step : 45 + step % 5); }));
}

TEST(Growth, WarmUpAndCachesThatLevelOffAreNone) {
  EXPECT_FALSE(growth_of(3, [](auto step) { return MiB * step; }));
  for (const std::int64_t full : {2, 5, 10, 40, 500}) {
    EXPECT_FALSE(growth_of(full + full / 4 + 3, [&](auto step) { return MiB * std::min<Bytes>(step, full); })) << full;
    for (std::int64_t steps = 2 * full; steps < 12 * full; steps += 1 + full / 5) {
      const auto filling = [&](auto step) { return std::llround(1e9 * (1 - std::exp(-1.0 * step / full))); };
      EXPECT_FALSE(growth_of(steps, filling)) << full << " " << steps;
    }
  }
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    std::set<unsigned> keys;
    const auto cache = [&](auto) { return keys.insert(random() % 100), MiB * std::ssize(keys); };
    EXPECT_FALSE(growth_of(300 + seed, cache)) << seed;
  }
}

TEST(Growth, SizesThatGoUpAndDownAreNoneAtAnyStep) {
  std::mt19937 random(1);
  const std::vector<Curve> curves{
      [&](auto) { return static_cast<Bytes>(random() % MiB); },
      [&](auto) { return static_cast<Bytes>(1 + random() % 8) * MiB; },
      [](auto step) { return step % 8 * MiB; },
      [](auto step) { return step % 50 * MiB; },
      [](auto step) { return std::abs(step % 40 - 20) * MiB; },
  };
  for (const Curve& curve : curves) {
    ledger::Trend trend;
    for (std::int64_t step = 1; step <= 20'000; ++step) {
      trend.add(step, curve(step));
      // The first rise of a cycle is growth, for all that can be known.
      ASSERT_FALSE(step > 50 && trend.growth(step)) << &curve - curves.data() << " in step " << step;
    }
  }
}

class Leaks : public testing::Test, public Script {
 protected:
  void keep(const std::string& name, Phase phase, Bytes bytes) {
    const auto call = enter(name, phase);
    alloc(next_ += 16 * MiB, bytes);
    exit(call);
  }
  std::vector<Leak> leaks() { return figures().spaces.front().leaks; }

 private:
  Address next_ = 0;
};

TEST_F(Leaks, AreByLayerAndRoleAndSurviveSavedStates) {
  for (int step = 1; step <= 30; ++step) {
    keep("head", Phase::forward, 3 * KiB);
    if (step >= 12) keep("head", Phase::backward, MiB);
    if (step <= 10) keep("cache", Phase::forward, MiB);
    keep("loss", Phase::forward, 4);
    end_step();
    if (step % 7 == 0) cut();
  }
  const auto row = [](const Leak& l) { return std::tuple(l.layer, l.role, l.bytes_per_step, l.first_step, l.bytes); };
  ASSERT_EQ(leaks().size(), 2);
  EXPECT_EQ(row(leaks()[0]), std::tuple("head", Role::activation_gradient, MiB, 12, 19 * MiB));
  EXPECT_EQ(row(leaks()[1]), std::tuple("head", Role::activation, 3 * KiB, 1, 90 * KiB));
}

TEST_F(Leaks, SmallOnesCountTogether) {
  keep("weights", Phase::setup, 15 * MiB);
  for (int step = 1; step <= 10; ++step) {
    for (int layer = 0; layer < 100; ++layer) keep("layer" + std::to_string(layer), Phase::forward, 100);
    end_step();
  }
  EXPECT_EQ(leaks().size(), 100);
}

TEST_F(Leaks, UntrackedGrowthIsWhatTheBlocksDoNotExplain) {
  for (int step = 1; step <= 20; ++step) {
    keep("head", Phase::forward, MiB);
    add({0, static_cast<std::uint64_t>(100 * MiB + step * 3 * MiB), {.kind = Kind::charge}});
    end_step();
  }
  ASSERT_EQ(leaks().size(), 2);
  EXPECT_EQ(std::tuple(leaks()[0].layer, leaks()[0].role, leaks()[0].bytes_per_step),
            std::tuple("", std::nullopt, 2 * MiB));
}

TEST_F(Leaks, WhatLayermemTakesForNewLayersIsNone) {
  for (int step = 1; step <= 50; ++step) {
    for (int i = 0; i < 100; ++i) layer("batch" + std::to_string(100 * step + i));
    add({0, static_cast<std::uint64_t>(10 * MiB + 100 * KiB * step), {.kind = Kind::charge}});
    end_step();
  }
  EXPECT_TRUE(leaks().empty());
}

TEST_F(Leaks, PagesOfAMappedFileAreNone) {
  for (int step = 1; step <= 20; ++step) {
    add({10 * MiB,
         static_cast<std::uint64_t>(10 * MiB + step * 3 * MiB),
         {0, Kind::charge, 0, static_cast<std::uint8_t>(journal::ChargeDetail::anonymous)}});
    end_step();
  }
  EXPECT_THAT(leaks(), IsEmpty());
}

}  // namespace
}  // namespace layermem::test
