#include "recording.hpp"

#include <layermem/source.h>

#include <array>
#include <thread>

namespace layermem::test {
namespace {

using Observers = WithDirectory;
using testing::ElementsAre;

/// An observer cannot be removed, so it hears nothing until a test sets this.
std::vector<std::string>* heard = nullptr;

void hear(const std::string& what) {
  if (heard != nullptr) heard->push_back(what);
}

std::vector<std::string> heard_during(const std::function<void()>& scene) {
  const auto on_enter = [](layermem_call /*call*/, std::uint32_t layer, layermem_phase /*phase*/) {
    std::array<char, 8> name{};
    layermem_layer_name(layer, name.data(), name.size());
    hear(name.data());
  };
  const layermem_observer observer{sizeof observer, [] { hear("start"); }, [] { hear("boundary"); }, on_enter,
                                   [](layermem_call /*call*/) { hear("exit"); }};
  [[maybe_unused]] static const int added = layermem_add_observer(&observer);
  std::vector<std::string> all;
  heard = &all;
  scene();
  heard = nullptr;
  return all;
}

TEST_F(Observers, HearOfCallsAndOfEachChangeOfPhase) {
  const auto scene = [&] {
    {
      const Call early(Layer("early"), Phase::forward);
    }
    start();
    for (const Phase phase : {Phase::forward, Phase::forward, Phase::recompute, Phase::backward}) {
      const Call call(Layer("a long name"), phase);
    }
    end_step();
    finish();
  };
  EXPECT_THAT(heard_during(scene), ElementsAre("start", "boundary", "a long ", "exit", "a long ", "exit", "a long ",
                                               "exit", "boundary", "a long ", "exit", "boundary", "boundary"));
}

TEST_F(Observers, HearOfOnlySixteenBoundariesInAStep) {
  start();
  const auto scene = [] {
    for (int i = 0; i < 100; ++i) const Call call(Layer("a"), i % 2 == 0 ? Phase::forward : Phase::backward);
    end_step();
  };
  EXPECT_THAT(heard_during(scene), testing::Contains("boundary").Times(16));
}

TEST_F(Observers, AnotherThreadMayCloseACallOnBehalfOfItsOwn) {
  start();
  const layermem_call call = layermem_enter(layermem_layer("a", nullptr), LAYERMEM_FORWARD);
  layermem_on_alloc(LAYERMEM_HOST, at(4096), 100);
  std::thread(layermem_exit_for_thread, call).join();
  layermem_on_alloc(LAYERMEM_HOST, at(8192), 7);
  const RankFigures rank = finish();
  EXPECT_EQ(held(layer_of(rank, "a").live), (Held{{"activation", 100}}));
  EXPECT_EQ(rank.quality.unbalanced_calls, 0);
}

TEST_F(Observers, AnAllocatorsFigureKeepsItsHighestValue) {
  start();
  for (const std::size_t value : {2, 5, 3}) layermem_on_allocator_figure(LAYERMEM_HOST, "retries", value);
  EXPECT_THAT(finish().spaces[0].allocator, ElementsAre(testing::Pair("retries", 5)));
}

TEST_F(Observers, OfEqualChargesTheFullestIsKept) {
  start();
  for (const std::uint64_t block : {1, 2}) {
    layermem_on_alloc(LAYERMEM_CUDA(0), at(block * 4096), 100);
    layermem_on_pooled_charge(LAYERMEM_CUDA(0), 1000, 30);
  }
  layermem_on_free(LAYERMEM_CUDA(0), at(4096));
  layermem_on_charge(LAYERMEM_CUDA(0), 1000);
  const Reading reading = finish().spaces.back().reading.value_or(Reading{});
  EXPECT_EQ(std::tuple(reading.used_bytes, reading.cached_bytes, reading.untracked_bytes()), std::tuple(200, 30, 770));
}

}  // namespace
}  // namespace layermem::test
