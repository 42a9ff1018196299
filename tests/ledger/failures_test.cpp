#include "ledger/script.hpp"

namespace layermem::test {
namespace {

constexpr Address pool = 1024 * MiB;

class Failures : public testing::Test, public Script {
 protected:
  void hold(const std::string& name, Address address, Bytes bytes) {
    const auto call = enter(name, Phase::forward);
    alloc(address, bytes);
    exit(call);
  }
  void fail(Bytes bytes) { add(Kind::failure, 0, bytes); }
  void device_has(Bytes capacity, Bytes charged) {
    add({0,
         static_cast<std::uint64_t>(capacity),
         {0, Kind::limit, space, static_cast<std::uint8_t>(LimitKind::device)}});
    add({0, static_cast<std::uint64_t>(charged), {0, Kind::charge, space}});
  }
  Failure last() { return figures().failures.back(); }
};

TEST_F(Failures, OneBlockInTheMiddleOfAPoolFragmentsIt) {
  add(Kind::segment_alloc, pool, 100 * MiB);
  hold("pin", pool + 50 * MiB, MiB);
  fail(60 * MiB);
  const Failure failure = last();
  EXPECT_EQ(std::tuple(failure.cause, failure.cached_bytes, failure.largest_hole_bytes),
            std::tuple(Cause::fragmented, 99 * MiB, 50 * MiB));
  ASSERT_EQ(failure.pins.size(), 1);
  EXPECT_EQ(std::tuple(failure.pins[0].layer, failure.pins[0].bytes), std::tuple("pin", MiB));

  fail(100 * MiB);
  EXPECT_EQ(last().cause, Cause::full);
  fail(10 * MiB);
  EXPECT_EQ(last().cause, Cause::unknown);
}

TEST_F(Failures, AHoleEndsWithItsSegmentAndHasAPinAtEachEnd) {
  for (const Address segment : {pool, pool + 20 * MiB}) add(Kind::segment_alloc, segment, 20 * MiB);
  hold("a", pool + 10 * MiB, MiB);
  hold("b", pool + 26 * MiB, MiB);
  hold("c", pool + 39 * MiB, MiB);
  fail(14 * MiB);
  const Failure failure = last();
  EXPECT_EQ(std::tuple(failure.cause, failure.largest_hole_bytes), std::tuple(Cause::fragmented, 12 * MiB));
  EXPECT_EQ(std::tuple(failure.pins.at(0).layer, failure.pins.at(1).layer), std::tuple("b", "c"));
}

TEST_F(Failures, ADevicesFreeMemoryIsOneMoreHoleAndFollowsThePoolSinceItsReading) {
  space = LAYERMEM_CUDA(0);
  device_has(100 * MiB, 10 * MiB);
  add(Kind::segment_alloc, pool, 70 * MiB);
  hold("a", pool, 50 * MiB);
  fail(30 * MiB);
  EXPECT_EQ(std::tuple(last().cause, last().limit.value_or(Limit{}).used_bytes),
            std::tuple(Cause::fragmented, 80 * MiB));
  fail(41 * MiB);
  EXPECT_EQ(last().cause, Cause::full);
}

TEST_F(Failures, HoldersAreThoseOfTheMomentAndAddUp) {
  for (Address i = 1; i <= 40; ++i) hold("layer" + std::to_string(i), i * MiB, static_cast<Bytes>(i));
  const auto call = enter("conv", Phase::backward);
  alloc(pool, 500);
  fail(MiB);
  free(pool);
  exit(call);
  const Failure failure = last();
  EXPECT_EQ(std::tuple(failure.at.layer, failure.live_bytes, failure.cause),
            std::tuple("conv", 500 + 820, Cause::full));
  ASSERT_EQ(failure.holders.size(), 32);
  EXPECT_EQ(held(failure.holders[0].bytes), (Held{{"workspace", 500}}));
  EXPECT_EQ(failure.holders[31].layer, "layer10");
  EXPECT_EQ(std::tuple(failure.other_holders, total(failure.held_by_others)), std::tuple(9, 45));
}

TEST_F(Failures, AProgramHasRecoveredOnceItGoesOnAndNotWhileItUnwinds) {
  const auto call = enter("conv", Phase::forward);
  fail(MiB);
  alloc(4096, 2 * MiB);
  exit(call);
  cut();
  EXPECT_FALSE(last().recovered);
  alloc(pool, MiB);
  EXPECT_TRUE(last().recovered);
  fail(5);
  enter("next", Phase::forward);
  EXPECT_TRUE(last().recovered);
  fail(6);
  end_step();
  EXPECT_TRUE(last().recovered);
}

TEST_F(Failures, AnotherThreadsCallIsNoRecoveryButASmallerRequestOrMuchMoreWorkIs) {
  fail(800 * MiB);
  cut();
  thread = 2;
  hold("loader", MiB, MiB);
  EXPECT_FALSE(last().recovered);
  thread = 1;
  alloc(pool, 400 * MiB);
  EXPECT_TRUE(last().recovered);
  fail(pool << 10U);
  for (int i = 0; i < 32; ++i) {
    EXPECT_FALSE(last().recovered);
    alloc(4 * MiB, MiB);
    free(4 * MiB);
  }
  EXPECT_TRUE(last().recovered);
}

TEST_F(Failures, TwoLevelsReportOneFailureAndTheLatest16AreKept) {
  fail(MiB);
  fail(MiB);
  EXPECT_EQ(figures().failures.size(), 1);
  for (Bytes bytes = 1; bytes <= 1000; ++bytes) fail(bytes);
  EXPECT_EQ(std::tuple(figures().failures.size(), figures().failures.front().bytes), std::tuple(16, 985));
}

}  // namespace
}  // namespace layermem::test
