#include <layermem/pmr.hpp>

#include "recording.hpp"

namespace layermem::test {
namespace {

using Pmr = WithDirectory;

TEST_F(Pmr, APoolsFreedBlocksAreCached) {
  start();
  pmr::SegmentResource segments;
  std::pmr::monotonic_buffer_resource pool(4 * MiB, &segments);
  pmr::Resource blocks(&pool);
  {
    const Call call(Layer("fc"), Phase::forward);
    const std::pmr::vector<char> scratch(3 * MiB, &blocks);
  }
  const SpaceFigures host = finish().spaces[0];
  EXPECT_EQ(held(named(host.layers, "fc").max), (Held{{"workspace", 3 * MiB}}));
  EXPECT_EQ(host.live_bytes, 0);
  // The resource adds a little for its own list of buffers.
  EXPECT_THAT(host.pools.value_or(PoolFigures{}).cached_bytes,
              testing::AllOf(testing::Ge(4 * MiB), testing::Lt(4 * MiB + KiB)));
}

TEST_F(Pmr, AFailureIsRecordedAndReachesTheProgram) {
  start();
  pmr::Resource blocks(std::pmr::null_memory_resource());
  EXPECT_THROW((void)blocks.allocate(123), std::bad_alloc);
  EXPECT_EQ(finish().failures.at(0).bytes, 123);
}

}  // namespace
}  // namespace layermem::test
