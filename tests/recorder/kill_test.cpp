// A process may be killed at any instruction.
#include "recording.hpp"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <random>
#include <thread>

namespace layermem::test {
namespace {

constexpr std::array<const char*, 3> names{"a", "b", "c"};

/// A seeded program that keeps its own count. It takes more than it frees, so its saved states grow.
class Victim {
 public:
  /// Only the program on the host enters layers and ends steps.
  Victim(unsigned seed, Space space, bool records) : random_(seed), space_(space), records_(records) {}

  /// Does one thing, which is one event.
  void advance() {
    const auto choice = random_() % 100;
    if (choice < 10 && space_ == host) return open ? leave() : enter(random_() % names.size());
    if (choice < 12 && space_ == host) return end_step();
    if (choice < 45 && !blocks_.empty()) return free(random_() % blocks_.size());
    allocate(static_cast<Bytes>(1 + random_() % 4096));
  }

  [[nodiscard]] bool matches(const RankFigures& rank) const {
    const auto space = std::ranges::find(rank.spaces, space_ == host ? "host" : "pinned", &SpaceFigures::name);
    if (space == rank.spaces.end()) return peak_ == 0;
    Held measured, counted = held_;
    for (const LayerFigures& layer : space->layers) measured[layer.name] = total(layer.live);
    for (Held* each : {&measured, &counted}) std::erase_if(*each, [](const auto& entry) { return entry.second == 0; });
    const bool same_place =
        rank.steps == steps_ && (rank.open_call ? rank.open_call->layer : "") == (open ? names.at(*open) : "");
    return measured == counted && space->peak_bytes == peak_ && (space_ != host || same_place);
  }

  std::optional<std::size_t> open;

 private:
  struct Block {
    std::uint64_t address;
    Bytes bytes;
    std::string owner;
  };

  void enter(std::size_t layer) {
    open = layer;
    if (records_) call_ = layermem_enter(layermem_layer(names.at(layer), nullptr), LAYERMEM_FORWARD);
  }
  void leave() {
    open.reset();
    if (records_) layermem_exit(call_);
  }
  void end_step() {
    ++steps_;
    if (records_) layermem_end_step();
  }
  void allocate(Bytes bytes) {
    const Block& block = blocks_.emplace_back(Block{next_ += 4096, bytes, open ? names.at(*open) : "(outside)"});
    held_[block.owner] += bytes;
    peak_ = std::max(peak_, live_ += bytes);
    if (records_) layermem_on_alloc(space_, at(block.address), bytes);
  }
  void free(std::size_t index) {
    std::swap(blocks_[index], blocks_.back());
    held_[blocks_.back().owner] -= blocks_.back().bytes;
    live_ -= blocks_.back().bytes;
    if (records_) layermem_on_free(space_, at(blocks_.back().address));
    blocks_.pop_back();
  }

  std::mt19937 random_;
  Space space_;
  bool records_;
  std::vector<Block> blocks_;
  Held held_;
  Bytes live_ = 0, peak_ = 0;
  std::uint64_t steps_ = 0, next_ = 0;
  layermem_call call_ = 0;
};

using Counts = std::array<std::atomic<std::uint64_t>, 2>;  // of completed events, by space

[[noreturn]] void run_until_killed(unsigned seed, Counts& completed) {
  const auto run = [&](Space space) {
    for (Victim program(seed + space, space, true);; ++completed.at(space)) program.advance();
  };
  if (seed % 4 == 0) std::thread(run, pinned).detach();
  run(host);
  _exit(1);
}

using Kills = WithDirectory;

TEST_F(Kills, EachOf200LeavesEveryCompletedEvent) {
  void* shared = mmap(nullptr, sizeof(Counts), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  const std::string all = directory;
  int while_working = 0;
  for (unsigned seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Counts& completed = *new (shared) Counts{};
    directory = all + "/" + std::to_string(seed);
    // With a journal this short, most of the time goes into settling and writing.
    const int journal_events = 16 << random() % 7;
    const pid_t child = fork();
    if (child == 0) {
      if (seed % 3 == 0) setenv("LAYERMEM_JOURNAL_DIR", (directory + "/local").c_str(), 1);
      start(journal_events);
      run_until_killed(seed, completed);
    }
    const std::uint64_t least = 1 + random() % 3000;
    while (completed[host] < least) std::this_thread::yield();
    std::this_thread::sleep_for(std::chrono::microseconds(random() % 2000));
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);

    const Report report = Report::load(directory);
    const RankFigures& rank = report.ranks().at(0);
    EXPECT_EQ(rank.state, State::died);
    EXPECT_THAT(report.warnings(), testing::ElementsAre(testing::HasSubstr("died in step")));
    EXPECT_EQ(rank.quality.dropped_events + rank.quality.unknown_frees + rank.quality.unbalanced_calls, 0);
    for (const SpaceFigures& space : rank.spaces) expect_sums_agree(space);
    for (const Space space : {host, pinned}) {
      Victim program(seed + space, space, false);
      for (std::uint64_t i = 0; i < completed.at(space); ++i) program.advance();
      if (program.matches(rank)) continue;
      // The event under way may be there too, as an end of step is while it is being settled.
      program.advance();
      EXPECT_TRUE(program.matches(rank)) << "after " << completed.at(space) << " events in space " << space;
      ++while_working;
    }
  }
  EXPECT_GT(while_working, 0);
  directory = all;
  munmap(shared, sizeof(Counts));
}

}  // namespace
}  // namespace layermem::test
