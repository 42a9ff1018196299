#include "ledger/script.hpp"

namespace layermem::test {
namespace {

class Sources : public testing::Test, public Script {
 protected:
  /// Peak, live, most reserved and cached; -1 where there is no pool.
  std::array<Bytes, 4> levels() {
    const RankFigures rank = figures();
    EXPECT_EQ(rank.quality.unknown_frees + rank.quality.missed_frees, 0);
    const SpaceFigures& host = rank.spaces[0];
    const PoolFigures pools = host.pools.value_or(PoolFigures{-1, -1, -1, -1});
    return {host.peak_bytes, host.live_bytes, pools.reserved_peak_bytes, pools.cached_bytes};
  }
};

using testing::ElementsAre;

TEST_F(Sources, TheFrameworkSetsTheSizeAndLifetimeOfABlockThatMallocSawToo) {
  for (const Address offset : {0, 64}) {
    add(Kind::system_alloc, a, 1000 + 128);
    alloc(a + offset, 1000);
    EXPECT_THAT(levels(), ElementsAre(1000, 1000, -1, -1));
    free(a + offset);
    EXPECT_THAT(levels(), ElementsAre(1000, 0, -1, -1));
    add(Kind::system_free, a);
  }
  EXPECT_THAT(levels(), ElementsAre(1000, 0, -1, -1));
}

TEST_F(Sources, ASegmentIsReservedFromItsBirthAndAFreedBlockIsCached) {
  const auto call = enter("conv", Phase::forward);
  add(Kind::system_alloc, a, 256 * MiB);
  add(Kind::segment_alloc, a, 256 * MiB);
  alloc(a, 100 * MiB);
  exit(call);
  EXPECT_EQ(held(layer_of(figures(), "conv").max), (Held{{"activation", 100 * MiB}}));
  EXPECT_EQ(layer_of(figures(), "conv").phases[Phase::forward].rise_bytes, 100 * MiB);
  free(a);
  EXPECT_THAT(levels(), ElementsAre(100 * MiB, 0, 256 * MiB, 256 * MiB));
  add(Kind::segment_free, a, 256 * MiB);
  add(Kind::system_free, a);
  EXPECT_THAT(levels(), ElementsAre(100 * MiB, 0, 256 * MiB, 0));
}

TEST_F(Sources, AMovedBlockKeepsItsOwnerAndIsKnownByItsNewAddress) {
  const auto call = enter("conv", Phase::forward);
  add(Kind::system_alloc, a, 4 * MiB);
  exit(call);
  add(Kind::system_move, a, b);
  cut();
  declare(b, MiB, "conv", Role::weight);
  EXPECT_EQ(held(layer_of(figures(), "conv").live), (Held{{"weight", MiB}, {"activation", 3 * MiB}}));
  add(Kind::system_move, b, a);
  add(Kind::system_free, a);
  EXPECT_THAT(levels(), ElementsAre(4 * MiB, 0, -1, -1));
}

TEST_F(Sources, AnAllocationThatIsTakenBackNeverCounted) {
  add(Kind::system_alloc, a, 4 * MiB);
  add(Kind::system_alloc, b, MiB);
  add(Kind::system_undo, a);
  EXPECT_THAT(levels(), ElementsAre(MiB, MiB, -1, -1));
}

TEST_F(Sources, VirtualMemoryThatBecomesASegmentWasNeverUsed) {
  add(Kind::system_alloc, b, 20 * MiB);
  add(Kind::system_move, b, a);
  add(Kind::segment_alloc, a, 20 * MiB);
  alloc(a, MiB);
  EXPECT_THAT(levels(), ElementsAre(MiB, MiB, 20 * MiB, 19 * MiB));
  free(a);
  add(Kind::system_move, a, b);
  add(Kind::system_free, b);
  add(Kind::segment_free, a, 20 * MiB);
  EXPECT_THAT(levels(), ElementsAre(MiB, 0, 20 * MiB, 0));
}

TEST_F(Sources, AMoveFromNowhereOrOntoABlockIsDropped) {
  add(Kind::system_alloc, a, 100);
  add(Kind::system_alloc, b, 10);
  add(Kind::system_move, a + 1, 2 * b);
  add(Kind::system_move, a, b - 50);
  add(Kind::system_move, a, -50);
  add(Kind::system_free, a);
  EXPECT_THAT(levels(), ElementsAre(110, 10, -1, -1));
  EXPECT_EQ(figures().quality.dropped_events, 3);
}

TEST_F(Sources, ALibrarysOwnMemoryBesideThePoolIsChargedToItsLayer) {
  add(Kind::system_alloc, a, 20 * MiB);
  add(Kind::segment_alloc, a, 20 * MiB);
  const auto call = enter("conv", Phase::forward);
  alloc(a + MiB, 4 * MiB);
  add(Kind::system_alloc, b, 64 * MiB);
  exit(call);
  EXPECT_THAT(levels(), ElementsAre(68 * MiB, 68 * MiB, 20 * MiB, 16 * MiB));
  EXPECT_EQ(total(layer_of(figures(), "conv").at_peak), 68 * MiB);
}

TEST_F(Sources, AnArenaThatWasNeverReportedBecomesASegment) {
  add(Kind::system_alloc, a, 100 * MiB);
  alloc(a + 4096, MiB);
  alloc(a + 50 * MiB, MiB);
  EXPECT_THAT(levels(), ElementsAre(2 * MiB, 2 * MiB, 100 * MiB, 98 * MiB));
  add(Kind::system_free, a);
  EXPECT_THAT(levels(), ElementsAre(2 * MiB, 0, 100 * MiB, 0));
}

TEST_F(Sources, APoolMayTakeItsSegmentFromAReportingAllocator) {
  add(Kind::system_alloc, a, 1000);
  alloc(a, 1000);
  add(Kind::segment_alloc, a, 1000);
  alloc(a, 300);
  EXPECT_THAT(levels(), ElementsAre(300, 300, 1000, 700));
  free(a);
  add(Kind::segment_free, a, 1000);
  free(a);
  add(Kind::system_free, a);
  EXPECT_THAT(levels(), ElementsAre(300, 0, 1000, 0));
}

TEST_F(Sources, DeclaredBytesBesideAFrameworksBlockStay) {
  for (const Bytes block : {MiB, 40 * MiB}) {
    add(Kind::system_alloc, a, 64 * MiB);
    declare(a, 24 * MiB, "fc", Role::weight);
    alloc(a + 24 * MiB, block);
    EXPECT_EQ(levels()[1], 24 * MiB + block);
    EXPECT_EQ(held(layer_of(figures(), "fc").live), (Held{{"weight", 24 * MiB}}));
    free(a + 24 * MiB);
    add(Kind::system_free, a);
  }
}

TEST_F(Sources, APoolMayReserveAddressesAndCommitThemLater) {
  add(Kind::segment_alloc, a, 64 * MiB);
  add(Kind::system_alloc, a, 16 * MiB);
  alloc(a, 16 * MiB);
  free(a);
  add(Kind::system_unmap, a, 16 * MiB);
  EXPECT_THAT(levels(), ElementsAre(16 * MiB, 0, 64 * MiB, 64 * MiB));
}

TEST_F(Sources, ASegmentMayStartAfterAHeaderInAReportedBlock) {
  alloc(a, 256 * MiB);
  add(Kind::segment_alloc, a + 64, 256 * MiB - 64);
  alloc(a + 64, MiB);
  EXPECT_THAT(levels(), ElementsAre(MiB, MiB, 256 * MiB, 255 * MiB));
  free(a);
  EXPECT_THAT(levels(), ElementsAre(MiB, 0, 256 * MiB, 0));
}

TEST_F(Sources, AnInnerPoolsSegmentGoesBackToTheOuterPool) {
  add(Kind::segment_alloc, a, 64 * MiB);
  alloc(a, 8 * MiB);
  add(Kind::segment_alloc, a, 8 * MiB);
  alloc(a, MiB);
  EXPECT_THAT(levels(), ElementsAre(MiB, MiB, 64 * MiB, 63 * MiB));
  add(Kind::segment_free, a, 8 * MiB);
  free(a);
  EXPECT_THAT(levels(), ElementsAre(MiB, 0, 64 * MiB, 64 * MiB));
}

TEST_F(Sources, AFreedSegmentIsCachedWhileTheSystemBlockUnderItLives) {
  add(Kind::system_alloc, a, 32 * MiB);
  add(Kind::segment_alloc, a, 32 * MiB);
  add(Kind::segment_free, a, 32 * MiB);
  EXPECT_THAT(levels(), ElementsAre(0, 0, 32 * MiB, 32 * MiB));
}

TEST_F(Sources, ABlockThatASecondFrameworkNamesKeepsItsOwner) {
  alloc(a, 100);
  declare(a, 60, "fc", Role::weight);
  alloc(a, 100);
  EXPECT_THAT(levels(), ElementsAre(100, 100, -1, -1));
  EXPECT_EQ(held(layer_of(figures(), "fc").live), (Held{{"weight", 60}}));
}

TEST_F(Sources, ASegmentMayGrowAndShrinkInPlace) {
  add(Kind::segment_alloc, a, 1000);
  add(Kind::segment_alloc, a + 1000, 1000);
  alloc(a + 500, 1000);
  add(Kind::segment_free, a + 1600, 400);
  EXPECT_THAT(levels(), ElementsAre(1000, 1000, 2000, 600));
}

TEST_F(Sources, APartialUnmapLeavesTheRestWithItsOwner) {
  const auto call = enter("conv", Phase::forward);
  add(Kind::system_alloc, a, 10 * KiB);
  add(Kind::system_unmap, a + 4 * KiB, 4 * KiB);
  exit(call);
  EXPECT_EQ(held(layer_of(figures(), "conv").at_peak), (Held{{"activation", 6 * KiB}, {"workspace", 4 * KiB}}));
  add(Kind::system_unmap, a, 12 * KiB);
  EXPECT_THAT(levels(), ElementsAre(10 * KiB, 0, -1, -1));
}

TEST_F(Sources, ASystemBlockThatTurnsOutToBeAnArenaPoolsTheBlockThatSeemedToFillIt) {
  add(Kind::system_alloc, a, 20 * MiB);
  alloc(a, 12 * MiB);
  alloc(a + 12 * MiB, MiB);
  EXPECT_EQ(figures().spaces[0].live_bytes, 13 * MiB);
  EXPECT_EQ(figures().spaces[0].pools.value_or(PoolFigures{}).cached_bytes, 7 * MiB);
  add(Kind::system_free, a);
  EXPECT_EQ(figures().spaces[0].live_bytes, 0);
}

TEST_F(Sources, APooledBlockThatTurnsOutToBeASegmentWasCachedAtAnEarlierPeak) {
  add(Kind::segment_alloc, a, 9 * MiB);
  alloc(a, MiB);
  alloc(a + MiB, 4 * MiB);
  add(Kind::segment_alloc, a, MiB);
  EXPECT_EQ(figures().spaces[0].peak_bytes, 4 * MiB);
  EXPECT_EQ(figures().spaces[0].pools.value_or(PoolFigures{}).cached_at_peak_bytes, 5 * MiB);
}

TEST_F(Sources, APartlyDeclaredBlockCanBecomeASegment) {
  alloc(a, 6 * MiB);
  declare(a, MiB, "fc", Role::weight);
  add(Kind::segment_alloc, a, 6 * MiB);
  alloc(a + 2 * MiB, MiB);
  EXPECT_EQ(figures().spaces[0].live_bytes, MiB);
  EXPECT_EQ(figures().spaces[0].pools.value_or(PoolFigures{}).cached_bytes, 5 * MiB);
}

}  // namespace
}  // namespace layermem::test
