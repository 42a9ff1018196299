// These run under ThreadSanitizer too.
#include "ledger/naive_model.hpp"
#include "recording.hpp"

#include <atomic>
#include <thread>

namespace layermem::test {
namespace {

using Threads = WithDirectory;

/// Each action runs on its own real thread, in the program's order. Calls `at_end` before any thread ends.
template <class AtEnd>
void perform(const Program& program, AtEnd&& at_end) {
  std::atomic<std::size_t> turn = 0;
  const auto wait_for = [&](std::size_t t) {
    for (std::size_t now = turn; now < t; now = turn) turn.wait(now);
  };
  const auto pass_on = [&] {
    ++turn;
    turn.notify_all();
  };
  const auto act = [&](int thread) {
    std::map<std::size_t, layermem_call> calls;
    for (std::size_t t = 0; t < program.size(); ++t) {
      const Action& action = program[t];
      if (action.thread != thread) continue;
      wait_for(t);
      if (action.kind == Action::alloc) layermem_on_alloc(host, at(action.address), action.bytes);
      if (action.kind == Action::free) layermem_on_free(host, at(action.address));
      if (action.kind == Action::declare) declare(at(action.address), action.bytes, Layer(action.layer), action.role);
      if (action.kind == Action::enter) {
        calls[t] = layermem_enter(Layer(action.layer).id(), static_cast<layermem_phase>(action.phase));
      }
      if (action.kind == Action::exit) layermem_exit(calls[action.entered]);
      if (action.kind == Action::end_step) end_step();
      pass_on();
    }
    wait_for(program.size() + 1);
  };
  std::array<std::jthread, program_threads> threads;
  for (int thread = 0; thread < program_threads; ++thread) threads.at(thread) = std::jthread(act, thread);
  wait_for(program.size());
  at_end();
  pass_on();
}

TEST_F(Threads, RandomProgramsGiveTheNaiveModelsFiguresThroughAJournalThatWraps) {
  for (unsigned seed = 1; seed <= 20 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const Program program = random_program(seed, {.actions = 400, .longest_step = 30});
    start(64);
    perform(program, [&] {
      const RankFigures expected = naive_figures(program);
      expect_same_figures(Report::current().ranks()[0], expected);
      expect_same_figures(Report::load(directory).ranks()[0], expected);
    });
    EXPECT_EQ(finish().quality.split_steps, 0);
  }
}

TEST_F(Threads, TotalsStayExactWhenStepsAreLongerThanTheJournal) {
  for (unsigned seed = 1; seed <= 20 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const Program program = random_program(seed, {});
    start(16);
    perform(program, [&] { expect_same_totals(Report::load(directory).ranks()[0], naive_figures(program)); });
    EXPECT_GT(finish().quality.split_steps, 0);
  }
}

TEST_F(Threads, RacingThreadsLoseNothingWhileOthersEndStepsAndAskForReports) {
  constexpr int workers = 4, calls = 5000;
  start(256);
  std::jthread watcher([](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      expect_sums_agree(Report::current().ranks()[0].spaces[0]);
      end_step();
      std::this_thread::yield();
    }
  });
  std::array<std::jthread, workers> threads;
  for (int worker = 0; worker < workers; ++worker) {
    threads.at(worker) = std::jthread([worker] {
      const Layer layer("worker" + std::to_string(worker));
      for (int i = 0; i < calls; ++i) {
        const Call call(layer, Phase::backward);
        const std::uint64_t base = (worker + 1) * MiB;
        layermem_on_alloc(host, at(base), 1000);
        layermem_on_alloc(host, at(base + 1024 + i), 1);
        layermem_on_free(host, at(base));
      }
    });
  }
  threads = {};
  watcher = {};
  const RankFigures rank = finish();
  EXPECT_EQ(rank.quality.dropped_events + rank.quality.unknown_frees + rank.quality.unbalanced_calls, 0);
  for (int worker = 0; worker < workers; ++worker) {
    const LayerFigures& layer = layer_of(rank, "worker" + std::to_string(worker));
    EXPECT_EQ(held(layer.live), (Held{{"activation_gradient", calls}}));
    EXPECT_EQ(std::tuple(layer.max_bytes, layer.phases[Phase::backward].calls), std::tuple(1000 + calls, calls));
  }
}

TEST_F(Threads, RecordingMayStartAndStopWhileOthersAllocate) {
  const auto churn = [](const std::stop_token& stop, std::uint64_t address) {
    while (!stop.stop_requested()) {
      const Call call(Layer(), Phase::forward);
      layermem_on_alloc(host, at(address), 100);
      layermem_on_free(host, at(address));
    }
  };
  const std::array threads{std::jthread(churn, 4096), std::jthread(churn, 8192)};
  for (int i = 0; i < 30; ++i) {
    start(64);
    std::this_thread::yield();
    const SpaceFigures space = finish().spaces[0];
    expect_sums_agree(space);
    EXPECT_LE(space.peak_bytes, 200);
  }
}

TEST_F(Threads, ABlockBelongsToTheThreadThatAllocatedItAndAnEndedThreadClosesItsCalls) {
  start();
  const Call main_call(Layer("one"), Phase::forward);
  std::jthread([] {
    layermem_on_alloc(host, at(4096), 5);
    layermem_enter(Layer("two").id(), LAYERMEM_BACKWARD);
    layermem_on_alloc(host, at(64 * MiB), 16 * MiB);
    std::jthread([] { layermem_on_free(host, at(64 * MiB)); }).join();
  }).join();
  const RankFigures rank = Report::current().ranks()[0];
  EXPECT_EQ(held(layer_of(rank, "two").max), (Held{{"workspace", 16 * MiB}}));
  EXPECT_EQ(total(layer_of(rank, "(outside)").live), 5);
  EXPECT_EQ(rank.quality.unbalanced_calls, 1);
  EXPECT_EQ(rank.open_call.value_or(Moment{}).layer, "one");
}

}  // namespace
}  // namespace layermem::test
