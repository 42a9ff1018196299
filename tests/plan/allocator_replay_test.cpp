#include "ledger/script.hpp"
#include "plan/model.hpp"

namespace layermem::test {
namespace {

using testing::HasSubstr;

/// A run on a GPU, whose segments and blocks the tests place by hand.
class ReplayedAllocator : public testing::Test, public Script {
 protected:
  ReplayedAllocator() {
    space = LAYERMEM_CUDA(0);
    describe(journal::SettingsMetadata{SpaceId{space}, ""});
  }

  void alloc_in_new_segment(Address address, Bytes bytes, std::uint32_t stream = 0) {
    add_segment(address, bytes, {stream});
    alloc(address, bytes);
  }

  void fail_with(Bytes request, Bytes reserved, Bytes free) {
    add({static_cast<Address>(reserved),
         static_cast<std::uint64_t>(reserved + free),
         {0, Kind::limit, space, static_cast<std::uint8_t>(LimitKind::device)}});
    add(Kind::failure, 0, request);
  }

  planning::Model model() {
    ledger::SavedState saved = state();
    std::ranges::sort(saved.steps, {}, &ledger::KeptStep::number);
    rank_ = {&run_, std::move(saved.figures), std::move(saved.steps)};
    return planning::model_of(rank_, "");
  }

  analysis::AllocatorReplay with(const std::string& settings) {
    planning::Replay replay{{.allocator = settings}};
    return forecast(model(), {1}, {}, replay).need.allocator.value_or(analysis::AllocatorReplay{});
  }

 private:
  planning::Run run_{.replays_every_step = true};
  planning::Rank rank_;
};

TEST_F(ReplayedAllocator, ABlockIsOneRequestWhoeverOwnsItsParts) {
  alloc_in_new_segment(a, 12 * MiB);
  declare(a, 4 * MiB, "one", Role::weight);
  declare(a + 4 * MiB, 8 * MiB, "other", Role::weight);
  declare(a, 12 * MiB, "both", Role::gradient);
  end_step();
  EXPECT_EQ(with("default").reserved_peak_bytes, 12 * MiB);
}

TEST_F(ReplayedAllocator, ABlockHasTheStreamOfItsSegment) {
  for (const std::uint32_t stream : {1, 2}) {
    alloc_in_new_segment(stream * a, 30 * MiB, stream);
    free(stream * a);
  }
  end_step();
  EXPECT_EQ(with("default").reserved_peak_bytes, 60 * MiB);
  EXPECT_EQ(with("expandable_segments:True").reserved_peak_bytes, 80 * MiB);
}

TEST_F(ReplayedAllocator, AnotherAllocatorsBlocksAreNotReserved) {
  add(Kind::system_alloc, c, 7 * MiB);
  alloc_in_new_segment(a, 12 * MiB);
  end_step();
  planning::Replay replay;
  EXPECT_EQ(with("default").reserved_peak_bytes, 12 * MiB);
  EXPECT_EQ(need_of(model(), {1}, replay).bytes(), 19 * MiB);
}

TEST_F(ReplayedAllocator, AJobThatDiedInItsFirstStepIsReplayedToTheFailedRequest) {
  alloc_in_new_segment(a, 100 * MiB);
  free(a);
  alloc(a, 2 * MiB);
  enter("head", Phase::forward);
  fail_with(120 * MiB, 100 * MiB, 100 * MiB);
  const analysis::AllocatorReplay as_it_was = with("default"), changed = with("max_split_size_mb:64");
  EXPECT_EQ(std::tie(as_it_was.failed_bytes, as_it_was.failed_layer), std::tuple(120 * MiB, "head"));
  EXPECT_EQ(changed.failed_bytes, std::nullopt);
  EXPECT_EQ(changed.fails_as_recorded, true);
  EXPECT_EQ(changed.room_bytes, 200 * MiB);
}

TEST_F(ReplayedAllocator, AJobThatStoppedItsRecordingAfterAFailureHasThatStep) {
  alloc_in_new_segment(a, 100 * MiB);
  free(a);
  end_step();
  alloc(a, 2 * MiB);
  fail_with(120 * MiB, 100 * MiB, 100 * MiB);
  add(Kind::stop);
  EXPECT_EQ(with("default").failed_bytes, 120 * MiB);
}

TEST_F(ReplayedAllocator, ARunsOwnSettingThatIsNotModelledIsNamed) {
  describe(journal::SettingsMetadata{SpaceId{space}, "throw_on_cudamalloc_oom:True"});
  alloc_in_new_segment(a, 12 * MiB);
  end_step();
  const planning::Model read = model();
  planning::Replay replay;
  EXPECT_THAT(read.spaces.front().allocator.value_or(planning::RecordedAllocator{}).why_not,
              HasSubstr("throw_on_cudamalloc_oom"));
  EXPECT_FALSE(need_of(read, {1}, replay).allocator);
  EXPECT_EQ(with("expandable_segments:True").reserved_peak_bytes, 20 * MiB);
}

}  // namespace
}  // namespace layermem::test
