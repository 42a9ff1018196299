#include "analysis/layout.hpp"

#include "ledger/script.hpp"

#include <layermem/source.h>

namespace layermem::test {
namespace {

std::optional<analysis::Layout> layout_at_end(Script& script, std::size_t resolution = 1U << 30U) {
  script.end_step();
  const ledger::SavedState state = script.state();
  const analysis::StepTrace trace = analysis::trace_of(state.steps.back(), state.figures.spaces.front().layers.size());
  return analysis::layout_at(trace, "host", trace.events.size(), resolution);
}

TEST(Layout, AHoleSpansExpandablePagesButNotSegmentsThatOnlyTouch) {
  for (const auto& [flags, hole] : {std::pair<std::uint8_t, Bytes>(LAYERMEM_SEGMENT_EXPANDABLE, 38), {0, 19}}) {
    Script script;
    script.add_segment(a, 20 * MiB, {0, 0, flags});
    script.add_segment(a + 20 * MiB, 20 * MiB, {0, 0, flags});
    script.alloc(a, MiB);
    script.alloc(a + 39 * MiB, MiB);
    const analysis::Layout layout = layout_at_end(script).value_or(analysis::Layout{});
    ASSERT_FALSE(layout.holes.empty());
    EXPECT_EQ(layout.holes.front().bytes, hole * MiB);
    EXPECT_EQ(layout.holes.front().pins.size(), flags == 0 ? 1 : 2);
    EXPECT_EQ(layout.free_bytes, 38 * MiB);
  }
}

TEST(Layout, APrivatePoolHasNoHolesForOthers) {
  Script script;
  script.add_segment(a, 20 * MiB, {0, 1});
  script.add_segment(b, 2 * MiB);
  script.alloc(a, MiB);
  const analysis::Layout layout = layout_at_end(script).value_or(analysis::Layout{});
  EXPECT_EQ(layout.reserved_bytes, 22 * MiB);
  EXPECT_EQ(layout.free_bytes, 2 * MiB);
  ASSERT_EQ(layout.holes.size(), 1);
  EXPECT_EQ(layout.holes.front().bytes, 2 * MiB);
}

TEST(Layout, SmallBlocksAreJoinedAndKeepTheirBytes) {
  Script script;
  script.add_segment(a, 2 * MiB);
  for (Address i = 0; i < 4096; ++i) script.alloc(a + 512 * i, 500);
  const analysis::Layout layout = layout_at_end(script, 16).value_or(analysis::Layout{});
  ASSERT_EQ(layout.segments.size(), 1);
  EXPECT_THAT(
      layout.segments.front().pieces,
      testing::AllOf(testing::SizeIs(16), testing::Each(testing::Field(&analysis::Layout::Piece::bytes, 256 * 500))));
  EXPECT_THAT(layout.holes, testing::IsEmpty());
}

TEST(Layout, AStepThatStartsFromSumsHasNone) {
  Script script;
  script.add_segment(a, 64 * MiB);
  for (Address i = 0; i < 100'001; ++i) script.alloc(a + 512 * i, 500);
  script.end_step();
  script.cut();
  EXPECT_FALSE(layout_at_end(script).has_value());
}

}  // namespace
}  // namespace layermem::test
