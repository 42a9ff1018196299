// At and beyond the limits of docs/reference/limits.md.
#include "recording.hpp"

namespace layermem::test {
namespace {

using testing::ElementsAre, testing::HasSubstr;
using Limits = WithDirectory;

TEST_F(Limits, AHundredThousandLayersKeepTheirOwnBytes) {
  start();
  for (std::uint64_t i = 1; i <= 100'000; ++i) {
    const Call call(Layer("layer" + std::to_string(i)), Phase::forward);
    layermem_on_alloc(host, at(i * MiB), i);
  }
  end_step();
  const RankFigures rank = finish();
  EXPECT_EQ(rank.spaces[0].peak_bytes, Bytes{100'000} * 100'001 / 2);
  EXPECT_EQ(total(layer_of(rank, "layer99999").at_peak), 99'999);
  EXPECT_EQ(rank.quality.dropped_events, 0);
}

TEST_F(Limits, WithManyLiveBlocksTheFileIsWholeAfterEveryTurnAndStaysBounded) {
  constexpr std::uint64_t live = 5000, turn = 256;
  start(turn);
  const Call call(Layer("net"), Phase::forward);
  std::vector<Bytes> sizes(live);
  Bytes sum = 0, peak = 0;
  std::uintmax_t largest = 0;
  for (std::uint64_t i = 0; i < 8 * live; ++i) {
    if (i >= live) layermem_on_free(host, at((1 + i % live) * MiB));
    const auto bytes = static_cast<Bytes>(1 + i * i % 1000);
    layermem_on_alloc(host, at((1 + i % live) * MiB), bytes);
    peak = std::max(peak, sum += bytes - std::exchange(sizes[i % live], bytes));
    if (i % 3000 == 0) end_step();
    if (i % 997 != 0) continue;
    // The file, against the test's own count and against the ledger that is running.
    const Report file = Report::load(directory);
    const SpaceFigures& space = file.ranks().at(0).spaces[0];
    ASSERT_EQ(std::tuple(space.live_bytes, space.peak_bytes), std::tuple(sum, peak)) << i;
    ASSERT_EQ(file.render("csv"), Report::current().render("csv")) << i;
    std::array<char, 4096> path{};
    layermem_profile_path(path.data(), path.size());
    largest = std::max(largest, std::filesystem::file_size(path.data()));
  }
  // The file holds three saved states, each of which may triple. One has the blocks, and up to four steps of 6,000
  // changes that start with them all.
  EXPECT_LT(largest, 10 * (32 * live + 4 * 5 * (6000 + live)));
}

TEST_F(Limits, SitesHoldForEveryLaterRecordingAndTheSameDescriptionHasTheSameId) {
  const layermem_site site{sizeof site, "lib.py", 3, "f", "aten::cat", "mine.py", 8, "main"};
  const std::uint32_t id = layermem_define_site(&site);
  for (int recording = 0; recording < 2; ++recording) {
    start();
    EXPECT_EQ(layermem_define_site(&site), id);
    const AtSite here(id);
    layermem_on_alloc(host, at(MiB), 8);
    const Provenance made = given(finish().spaces[0].blocks_at_peak).blocks.at(0).made;
    EXPECT_EQ(std::tuple(given(made.site).line, given(made.own_site).function), std::tuple(3, "main"));
  }
}

TEST_F(Limits, ShortTurnsDoNotGrowTheFirstSavedStateIntoTheJournal) {
  start(16);
  for (Bytes i = 1; i <= 200; ++i) {
    layermem_on_alloc(host, at(i * MiB), i);
    ASSERT_EQ(Report::load(directory).ranks().at(0).spaces[0].live_bytes, i * (i + 1) / 2);
  }
}

TEST_F(Limits, PastTheBlockLimitOnlyLargeBlocksAreFollowed) {
  setenv("LAYERMEM_MAX_BLOCKS", "32", 1);
  start(64);
  unsetenv("LAYERMEM_MAX_BLOCKS");
  testing::internal::CaptureStderr();
  for (std::uint64_t i = 1; i <= 100; ++i) layermem_on_alloc(host, at(i * 16), 10);
  for (std::uint64_t i = 1; i <= 3; ++i) layermem_on_alloc(host, at(i * MiB), MiB);
  const Bytes from_file = Report::load(directory).ranks().at(0).spaces[0].peak_bytes;
  const RankFigures rank = finish();
  const std::string said = testing::internal::GetCapturedStderr();
  EXPECT_EQ(std::tuple(rank.spaces[0].peak_bytes, from_file), std::tuple(320 + 2 * MiB, 320 + 2 * MiB));
  EXPECT_EQ(rank.quality.dropped_events, 69);
  EXPECT_THAT(rank.adapter_notices, ElementsAre(HasSubstr("more than 32 blocks")));
  EXPECT_EQ(std::ranges::count(said, '\n'), 1);
}

TEST_F(Limits, PastTheNestingLimitBytesGoToTheInnermostCallThatFits) {
  start();
  const Layer outer("outer"), inner("inner");
  for (int depth = 0; depth < 65'535; ++depth) layermem_enter(outer.id(), LAYERMEM_FORWARD);
  layermem_enter(inner.id(), LAYERMEM_FORWARD);
  layermem_on_alloc(host, at(16), 10);
  const RankFigures rank = finish();
  EXPECT_EQ(total(layer_of(rank, "outer").live), 10);
  EXPECT_THAT(rank.adapter_notices, ElementsAre(HasSubstr("65,535 calls")));
}

TEST_F(Limits, ANameThatIsCutHasANotice) {
  const std::string name(5000, 'x');
  EXPECT_NE(Layer(name + "1").id(), Layer(name + "2").id());
  start();
  EXPECT_THAT(finish().adapter_notices, ElementsAre(HasSubstr("more than 1,024 bytes")));
}

}  // namespace
}  // namespace layermem::test
