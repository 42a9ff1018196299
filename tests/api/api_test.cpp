#include "recording.hpp"

#include <layermem/source.h>

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

namespace layermem::test {
namespace {

using Api = WithDirectory;

void call_everything() {
  const layermem_call call = layermem_enter(layermem_layer("ignored", nullptr), LAYERMEM_FORWARD);
  layermem_on_alloc(LAYERMEM_HOST, at(4096), 100);
  layermem_on_segment_alloc(LAYERMEM_HOST, at(8192), 100);
  layermem_declare(LAYERMEM_HOST, at(4096), 100, 1, LAYERMEM_WEIGHT);
  layermem_describe(1, nullptr);
  layermem_undo_system_free(LAYERMEM_HOST, at(4096), 100);
  layermem_on_failure(LAYERMEM_HOST, 1);
  layermem_mark("mark");
  layermem_exit(call);
  layermem_end_step();
  EXPECT_EQ(layermem_stop(), 0);
}

TEST_F(Api, CallsBeforeStartAndAfterStopAreHarmless) {
  call_everything();
  const layermem_call early = layermem_enter(0, LAYERMEM_SETUP);
  start();
  layermem_exit(early);
  layermem_on_alloc(LAYERMEM_HOST, at(4096), 7);
  layermem_stop();
  call_everything();
  const RankFigures rank = finish();
  EXPECT_EQ(std::tuple(rank.spaces[0].peak_bytes, rank.steps, rank.quality.unbalanced_calls), std::tuple(7, 0, 0));
  EXPECT_EQ(rank.spaces[0].layers.size(), 1);
}

TEST_F(Api, LayersAndTagsFromBeforeStartHoldInEveryRecording) {
  const Layer conv("early.conv", "Conv3d");
  tag("batch", "8");
  EXPECT_EQ(Layer("early.conv").id(), conv.id());
  for (const Bytes bytes : {100, 30}) {
    start();
    {
      const Call call(conv, Phase::forward);
      layermem_on_alloc(host, at(4096), bytes);
    }
    const RankFigures rank = finish();
    EXPECT_EQ(held(layer_of(rank, "early.conv").max), (Held{{"activation", bytes}}));
    EXPECT_EQ(layer_of(rank, "early.conv").type, "Conv3d");
    EXPECT_EQ(rank.tags.at("batch"), "8");
  }
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(directory), {}), 2);
}

TEST_F(Api, MistakesAreCountedAndNeverFatal) {
  start();
  layermem_on_alloc(host, at(4096), 100);
  layermem_on_free(host, at(4096));
  layermem_on_free(host, at(4096));
  layermem_on_free(host, at(8192));
  layermem_on_free(host, nullptr);
  const layermem_call call = layermem_enter(layermem_layer(nullptr, nullptr), LAYERMEM_FORWARD);
  layermem_exit(call);
  layermem_exit(call);
  layermem_exit(0);
  layermem_exit(layermem_enter(4'000'000, LAYERMEM_FORWARD));
  layermem_exit(layermem_enter(0, static_cast<layermem_phase>(257)));
  layermem_on_alloc(LAYERMEM_CUDA(1000), at(4096), 100);
  layermem_on_alloc(host, at(4096), SIZE_MAX);
  layermem_declare(host, at(4096), 1, 0, static_cast<layermem_role>(-1));
  describe(Layer(), {.global_shape = {2, 2}, .local_shape = {2}});
  describe(Layer(), {.global_shape = {INT64_MAX, 4}});
  const RankFigures rank = finish();
  EXPECT_EQ(std::tuple(rank.quality.unknown_frees, rank.quality.unbalanced_calls, rank.quality.dropped_events),
            std::tuple(2, 2, 7));
  EXPECT_EQ(std::tuple(rank.spaces.size(), rank.spaces[0].peak_bytes, rank.spaces[0].live_bytes),
            std::tuple(1, 100, 0));
}

TEST_F(Api, AForwardThatThrowsLeavesCallsBalanced) {
  start();
  EXPECT_THROW(
      {
        const Call call(Layer("thrower"), Phase::forward);
        throw std::runtime_error("bad batch");
      },
      std::runtime_error);
  layermem_on_alloc(host, at(4096), 100);
  const RankFigures rank = finish();
  EXPECT_EQ(rank.quality.unbalanced_calls, 0);
  EXPECT_EQ(total(layer_of(rank, "(outside)").live), 100);
}

TEST_F(Api, AShardsHaloIsPartOfItsBytesAndItsCopyIsApart) {
  start();
  const Layer conv("conv");
  {
    const Call call(conv, Phase::forward);
    layermem_on_alloc(host, at(MiB), 34'816);
    layermem_on_alloc(host, at(2 * MiB), 65'536);
  }
  describe(conv, {"in", at(MiB), {1, 4, 64, 64}, {1, 4, 32, 64}, {1, 4, 34, 64}});
  describe(conv, {.name = "copy", .address = at(2 * MiB), .global_shape = {1, 4, 64, 64}, .border_copy = true});
  describe(conv, {.name = "unseen", .address = at(3 * MiB), .global_shape = {10}, .dtype = "bfloat16"});
  const LayerFigures layer = layer_of(finish(), "conv");
  const auto summary = [&](const char* name) {
    const TensorFigures& tensor = named(layer.tensors, name);
    return std::tuple(tensor.bytes, tensor.halo_bytes, tensor.border_copy, tensor.measured);
  };
  EXPECT_EQ(summary("in"), std::tuple(34'816, 2048, false, true));
  EXPECT_EQ(summary("copy"), std::tuple(65'536, 0, true, true));
  EXPECT_EQ(summary("unseen"), std::tuple(20, 0, false, false));
  EXPECT_EQ(layer.max_bytes, 34'816 + 65'536);
}

TEST_F(Api, AStepOf200000EventsSettlesWholeWhereverItStarts) {
  start();
  for (int step = 0; step < 3; ++step) {
    const Call call(Layer("busy"), Phase::forward);
    for (int i = 0; i < 100'000; ++i) layermem_on_alloc(host, at(4096 + 16 * i), 16);
    for (int i = 0; i < 100'000; ++i) layermem_on_free(host, at(4096 + 16 * i));
    end_step();
  }
  const RankFigures rank = finish();
  EXPECT_EQ(rank.quality.split_steps, 0);
  EXPECT_EQ(held(layer_of(rank, "busy").max), (Held{{"workspace", 1'600'000}}));
}

TEST_F(Api, AReportInMidStepDisturbsNothing) {
  start();
  {
    const Call call(Layer("conv"), Phase::forward);
    layermem_on_alloc(host, at(4096), 100);
    for (const Report& report : {Report::current(), Report::load(directory)}) {
      EXPECT_EQ(report.ranks()[0].state, State::running);
      EXPECT_EQ(held(layer_of(report.ranks()[0], "conv").live), (Held{{"undecided", 100}}));
    }
    layermem_on_free(host, at(4096));
  }
  EXPECT_EQ(held(layer_of(finish(), "conv").max), (Held{{"workspace", 100}}));
  EXPECT_EQ(Report::current().render("json"), Report::load(directory).render("json"));
}

TEST_F(Api, DepthRollsUpSumsButNotMaxima) {
  start();
  for (const char* name : {"net.block.a", "net.block.b"}) {
    const Call call(Layer(name), Phase::forward);
    layermem_on_alloc(host, at(4096), 100);
    layermem_on_free(host, at(4096));
    layermem_on_alloc(host, name, 10);
  }
  const RankFigures rank = finish({.depth = 2});
  ASSERT_EQ(rank.spaces[0].layers.size(), 1);
  const LayerFigures& block = layer_of(rank, "net.block");
  EXPECT_EQ(held(block.max), (Held{{"workspace", 100}, {"activation", 20}}));
  EXPECT_EQ(held(block.at_peak), (Held{{"workspace", 100}, {"activation", 10}}));
  EXPECT_EQ(block.max_bytes, 110);
}

TEST_F(Api, AKilledProcessLeavesEveryEventAndAForkedChildAddsNone) {
  const pid_t parent = fork();
  if (parent == 0) {
    start(64);
    for (int i = 1; i <= 1000; ++i) {
      layermem_on_alloc(host, at(4096L * i), 10);
      if (i % 300 == 0) end_step();
    }
    layermem_enter(Layer("fatal").id(), LAYERMEM_BACKWARD);
    if (fork() == 0) {
      layermem_on_alloc(host, at(8), 5000);
      _exit(layermem_stop());
    }
    wait(nullptr);
    raise(SIGKILL);
  }
  waitpid(parent, nullptr, 0);
  const RankFigures rank = Report::load(directory).ranks().at(0);
  const Moment open = rank.open_call.value_or(Moment{});
  EXPECT_EQ(std::tuple(rank.state, rank.spaces[0].peak_bytes, open.step, open.layer),
            std::tuple(State::died, 10'000, 4, "fatal"));
}

TEST_F(Api, AnOutputThatCannotBeWrittenIsOneLine) {
  testing::internal::CaptureStderr();
  EXPECT_EQ(layermem_start("/dev/null/profiles"), -1);
  EXPECT_EQ(testing::internal::GetCapturedStderr(),
            "layermem: /dev/null/profiles: cannot write there: Not a directory; choose another output directory\n");
}

TEST_F(Api, RecordingSurvivesAProgramThatReusesItsDescriptorAndNeverWritesToIt) {
  start(64);
  int ours = -1;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code error;
    if (read_symlink(entry, error).extension() == ".lmem") ours = std::stoi(entry.path().filename());
  }
  ASSERT_GT(ours, 9);  // which shell scripts name
  FILE* own = std::tmpfile();
  dup2(fileno(own), ours);
  for (int i = 1; i <= 1000; ++i) layermem_on_alloc(host, at(4096L * i), 10);
  EXPECT_EQ(Report::load(directory).ranks()[0].state, State::running);
  EXPECT_EQ(finish().spaces[0].peak_bytes, 10'000);
  EXPECT_EQ(lseek(ours, 0, SEEK_END), 0);
  close(ours);
  std::fclose(own);
}

TEST_F(Api, ATensorFromTheFirstReleasesHeaderIsReadOnlyAsFarAsItGoes) {
  start();
  const std::array<std::int64_t, 1> shape{10};
  const layermem_tensor tensor{.size = 88,
                               .name = "in",
                               .dtype = "float32",
                               .dimensions = 1,
                               .global_shape = shape.data(),
                               .duplicate_bytes = 7,
                               .shard_counts = static_cast<const std::int64_t*>(at(8)),
                               .shard_index = static_cast<const std::int64_t*>(at(8))};
  static_assert(offsetof(layermem_tensor, duplicate_bytes) == 88);
  layermem_describe(Layer("old").id(), &tensor);
  const TensorFigures seen = layer_of(finish(), "old").tensors.at(0);
  EXPECT_EQ(std::tuple(seen.bytes, seen.duplicate_bytes, seen.shard_counts.size()), std::tuple(40, 0, 0));
}

TEST_F(Api, ANoticeIsSaidOnceAndDoesNotHideThatTheJobIsUnfinished) {
  start();
  for (int i = 0; i < 100; ++i) notice("something is missing");
  const Report running = Report::load(directory);
  EXPECT_THAT(running.ranks()[0].adapter_notices, testing::ElementsAre("something is missing"));
  EXPECT_THAT(running.warnings(), testing::ElementsAre(testing::HasSubstr("still running")));
  EXPECT_THAT(running.render(), testing::HasSubstr("Rank 0: something is missing."));
}

TEST_F(Api, TheProfilesPathIsCutLikeSnprintf) {
  start();
  finish();
  std::string path(layermem_profile_path(nullptr, 0), ' ');
  layermem_profile_path(path.data(), path.size() + 1);
  EXPECT_EQ(Report::load(path).ranks().at(0).state, State::finished);
  std::array<char, 4> small{'x', 'x', 'x', 'x'};
  EXPECT_EQ(layermem_profile_path(small.data(), small.size()), path.size());
  EXPECT_EQ(small.data(), path.substr(0, 3));
}

TEST_F(Api, AFullJournalDoesNotPartASegmentFromItsMalloc) {
  for (int before = 0; before < 40; ++before) {
    start(16);
    for (int i = 0; i < before; ++i) layermem_on_charge(host, 1);
    layermem_on_system_alloc(host, at(MiB), 256 * MiB);
    layermem_on_segment_alloc(host, at(MiB), 256 * MiB);
    EXPECT_EQ(finish().spaces[0].peak_bytes, 0) << before;
  }
}

TEST_F(Api, ASignalHandlerMayStopWhateverItInterrupts) {
  for (int round = 0; round < 20; ++round) {
    const pid_t child = fork();
    if (child == 0) {
      start(16);
      std::signal(SIGALRM, [](int) { _exit(layermem_stop() + 1); });  // NOLINT(bugprone-signal-handler): as programs do
      ualarm(2000, 0);
      for (;;) layermem_on_free(host, at(4096));
    }
    int status = 0;
    waitpid(child, &status, 0);
    EXPECT_TRUE(WIFEXITED(status));
  }
}

}  // namespace
}  // namespace layermem::test
