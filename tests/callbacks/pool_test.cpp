#include <layermem/pool.hpp>

#include "recording.hpp"

namespace layermem::test {
namespace {

using WrappedPool = WithDirectory;

TEST_F(WrappedPool, PassesOnFurtherArgumentsAndResultsAndReportsInItsSpace) {
  start();
  Pool pool([](std::size_t, Bytes place) { return at(place * MiB); }, [](const void*, int code) { return code; },
            cuda(1));
  const void* kept = pool.allocate(2 * MiB, 16);
  EXPECT_EQ(kept, at(16 * MiB));
  EXPECT_EQ(pool.free(pool.allocate(3 * MiB, 32), 7), 7);
  const SpaceFigures space = named(finish().spaces, "cuda:1");
  EXPECT_EQ(std::pair(space.peak_bytes, space.live_bytes), std::pair(5 * MiB, 2 * MiB));
}

TEST_F(WrappedPool, ANullOrAnExceptionIsAFailureAndReachesTheProgram) {
  start();
  Pool pool([](std::size_t bytes) -> void* { return bytes < 200 ? nullptr : throw std::length_error("full"); },
            [](void*) {});
  EXPECT_EQ(pool.allocate(0), nullptr);
  EXPECT_EQ(pool.allocate(123), nullptr);
  EXPECT_THROW(pool.allocate(456), std::length_error);
  pool.free(nullptr);
  const RankFigures rank = finish();
  EXPECT_THAT(rank.failures,
              testing::ElementsAre(testing::Field(&Failure::bytes, 123), testing::Field(&Failure::bytes, 456)));
  EXPECT_EQ(rank.quality.unknown_frees + rank.quality.dropped_events, 0);
}

}  // namespace
}  // namespace layermem::test
