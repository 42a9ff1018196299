#include "analysis/summary.hpp"
#include "ledger/script.hpp"

namespace layermem::test {
namespace {

using journal::HostPart;
using testing::HasSubstr, testing::IsEmpty;

void read_part(Script& script, HostPart part, Bytes bytes, std::uint32_t pid = 0) {
  script.add({0, static_cast<std::uint64_t>(bytes), {pid, Kind::host_part, 0, static_cast<std::uint8_t>(part)}});
}

void charge_host(Script& script, Bytes anonymous, Bytes of_files = 0) {
  script.add({static_cast<std::uint64_t>(anonymous),
              static_cast<std::uint64_t>(anonymous + of_files),
              {0, Kind::charge, 0, static_cast<std::uint8_t>(journal::ChargeDetail::anonymous)}});
}

std::vector<Finding> causes_in(Script& script) {
  return analysis::Summary(analysis::merged_from(script.figures(), {}, {})).findings;
}

void leak_in(Script& script, const std::string& layer, Address address, Bytes bytes) {
  const std::uint64_t call = script.enter(layer, Phase::forward);
  script.alloc(address, bytes);
  script.exit(call);
}

TEST(FreeHeap, IsCachedAndNoLeak) {
  Script script;
  script.alloc(a, 10 * MiB);
  for (Bytes step = 1; step <= 100; ++step) {
    read_part(script, HostPart::free_heap, step * 2 * MiB);
    read_part(script, HostPart::code, 30 * MiB);
    charge_host(script, (60 + step * 2) * MiB, 40 * MiB);
    script.end_step();
    if (step == 50) script.cut();
  }
  const SpaceFigures host = script.figures().spaces.front();
  EXPECT_THAT(host.leaks, IsEmpty());
  EXPECT_EQ(given(host.reading).cached_bytes, 200 * MiB);
  EXPECT_EQ(given(host.reading).untracked_bytes(), 90 * MiB);
  EXPECT_EQ(given(host.reading).code_bytes, 30 * MiB);
  ASSERT_EQ(causes_in(script).size(), 1U);
  EXPECT_EQ(causes_in(script).front().kind, "heap");
}

TEST(FreeHeap, DoesNotHideGrowthThatFillsIt) {
  Script script;
  for (Bytes step = 1; step <= 60; ++step) {
    if (step % 2 == 0) read_part(script, HostPart::free_heap, (100 - step) * MiB);
    charge_host(script, 150 * MiB);
    script.end_step();
  }
  const std::vector<Finding> found = causes_in(script);
  ASSERT_EQ(found.size(), 1U);
  EXPECT_EQ(given(found.front().leak).bytes_per_step, MiB);
  EXPECT_THAT(found.front().message, HasSubstr("--malloc"));
}

TEST(Keeper, MakesOneFindingOfItsLayersLeaks) {
  Script script;
  for (Bytes step = 1; step <= 20; ++step) {
    leak_in(script, "net.block.fc1", a + step * 8 * MiB, 2 * MiB);
    leak_in(script, "net.block.fc2", b + step * 8 * MiB, MiB);
    leak_in(script, "net.head", c + step * 8 * MiB, MiB / 2);
    script.end_step();
    if (step != 10) continue;
    script.describe(journal::ClueMetadata{.clue = {"leak", "graph", "total", "train.py"},
                                          .layers = {script.layer("net.block.fc1"), script.layer("net.block.fc2")}});
    script.cut();
  }
  const std::vector<Finding> found = causes_in(script);
  ASSERT_EQ(found.size(), 2U);
  EXPECT_EQ(std::tie(found[0].layer, found[0].cause, found[0].kept_by), std::tuple("net.block", "graph", "total"));
  EXPECT_EQ(given(found[0].leak).bytes_per_step, 3 * MiB);
  EXPECT_EQ(found[0].bytes, 60 * MiB);
  EXPECT_EQ(std::tie(found[1].layer, found[1].kept_by), std::tuple("net.head", ""));
}

TEST(Leak, ThatHasLastedLongEnoughForAWarningKeepsItsFinding) {
  for (const Bytes steps : {20, 40}) {
    Script script;
    for (Bytes step = 1; step <= steps; ++step) leak_in(script, "fc", a + step * MiB, MiB), script.end_step();
    for (Bytes step = 1; step <= steps; ++step) script.free(a + step * MiB);
    for (int step = 0; step < 50; ++step) script.end_step();
    EXPECT_THAT(script.figures().spaces.front().leaks, IsEmpty());
    const std::vector<Finding> found = causes_in(script);
    ASSERT_EQ(found.size(), steps == 40 ? 1U : 0U);
    if (steps == 40) {
      EXPECT_THAT(found[0].message, HasSubstr("from step 1 to 40, 40.0 MiB in all, and then stopped"));
    }
  }
}

std::vector<Finding> with_workers(const std::function<Bytes(Bytes step)>& bytes_of_each) {
  Script script;
  for (Bytes step = 1; step <= 200; ++step) {
    if (step % 10 == 1) {
      for (const std::uint32_t pid : {7, 8}) read_part(script, HostPart::child, bytes_of_each(step), pid);
      read_part(script, HostPart::children, 2 * bytes_of_each(step));
    }
    script.end_step();
  }
  EXPECT_EQ(script.figures().children.size(), 2U);
  return causes_in(script);
}

TEST(Workers, LeakIfTheyGrowSteadilyThoughTheyThenEnd) {
  const std::vector<Finding> found = with_workers([](Bytes step) { return step > 150 ? 0 : (20 + step) * MiB; });
  ASSERT_EQ(found.size(), 1U);
  EXPECT_EQ(found[0].kind, "workers");
  EXPECT_EQ(found[0].bytes, 2 * 140 * MiB);
  EXPECT_EQ(given(found[0].leak).bytes_per_step, 2 * MiB);
}

TEST(Workers, MayWarmUp) {
  EXPECT_THAT(with_workers([](Bytes step) { return (500 - 480 / step) * MiB; }), IsEmpty());
  EXPECT_THAT(with_workers([](Bytes step) { return (100 + step % 20 * 10) * MiB; }), IsEmpty());
}

}  // namespace
}  // namespace layermem::test
