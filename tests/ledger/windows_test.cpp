#include "ledger/script.hpp"

#include <bit>
#include <numeric>
#include <random>

namespace layermem::test {
namespace {

constexpr std::uint32_t gauge = 1, counter = 2, peak = 3, windows = 5;

/// The time is the test's own, in whole seconds.
struct Timed : Script {
  std::uint64_t now = 100;

  Timed() {
    describe(journal::MetricMetadata{MetricId{gauge}, {"gauge", "m", MetricKind::gauge}});
    describe(journal::MetricMetadata{MetricId{counter},
                                     {.name = "counter", .kind = MetricKind::counter, .update_seconds = 3}});
    describe(journal::MetricMetadata{MetricId{peak}, {"peak", "m", MetricKind::peak}});
    describe(journal::SourceMetadata{host_space, "api"});
    for (std::uint32_t id = 2; id < windows; ++id) describe(journal::WindowMetadata{WindowId{id}, name_of(id)});
    for (const std::uint32_t id : {run_window, step_window}) edge(Kind::begin_window, id);
  }

  static std::string name_of(std::uint32_t id) { return id < 2 ? own_windows.at(id) : "w" + std::to_string(id); }
  void edge(Kind kind, std::uint32_t window = 0) { add({now * 1'000'000'000, 0, {window, kind}}); }
  void measure(std::uint32_t metric, double value) {
    add({now * 1'000'000'000, std::bit_cast<std::uint64_t>(value), {metric, Kind::measure}});
  }
};

/// Keeps every value of every window.
struct Naive {
  struct One {
    std::uint64_t begin = 0, end = 0;
    std::map<std::string, std::vector<double>> values{};
  };
  std::map<std::uint32_t, One> open;
  std::map<std::uint32_t, std::vector<One>> ended;
  double live = 0;

  void begin(std::uint32_t id, std::uint64_t now) {
    end(id, now);
    open[id] = {now, 0, {{"max_active", {live}}}};
  }
  void end(std::uint32_t id, std::uint64_t now) {
    if (const auto node = open.extract(id)) ended[id].emplace_back(node.mapped()).end = now;
  }
  void measure(const std::string& name, double value) {
    for (auto& [id, one] : open) one.values[name].push_back(value);
  }
};

double sum_of(const std::vector<double>& values) { return std::accumulate(values.begin(), values.end(), 0.0); }

void expect_same(const RankFigures& rank, const std::string& name, std::vector<Naive::One>& expected) {
  SCOPED_TRACE(name);
  const Windows& all = window_of(rank, name).all;
  std::map<std::string, std::vector<double>> values;
  std::vector<double> seconds, sums;
  for (Naive::One& one : expected) {
    for (const auto& [metric, its] : one.values) std::ranges::copy(its, std::back_inserter(values[metric]));
    seconds.push_back(static_cast<double>(one.end - one.begin));
    sums.push_back(sum_of(one.values["counter"]));
  }
  EXPECT_EQ(std::tuple(all.count, all.seconds, all.longest_seconds),
            std::tuple(expected.size(), sum_of(seconds), std::ranges::max(seconds)));
  EXPECT_EQ(statistic_of(rank, name, "counter").value, sum_of(sums));
  EXPECT_EQ(statistic_of(rank, name, "counter").max, std::ranges::max(sums));
  for (const char* metric : {"gauge", "peak", "max_active"}) {
    SCOPED_TRACE(metric);
    const Statistic actual = statistic_of(rank, name, metric);
    const std::vector<double>& its = values[metric];
    ASSERT_EQ(actual.samples == 0, its.empty());
    if (its.empty()) continue;
    const bool is_gauge = metric == std::string("gauge");
    EXPECT_EQ(actual.max, std::ranges::max(its));
    EXPECT_NEAR(actual.value, is_gauge ? sum_of(its) / static_cast<double>(its.size()) : actual.max, 1e-9);
  }
}

TEST(Windows, ThatOverlapHaveTheNaiveModelsFiguresWhereverTheJournalFills) {
  for (unsigned seed = 1; seed <= 100 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Timed script;
    Naive naive;
    for (const std::uint32_t id : {run_window, step_window}) naive.begin(id, script.now);
    std::map<Address, Bytes> blocks;
    for (int i = 0; i < 300; ++i) {
      script.now += random() % 3;
      const std::uint32_t window = 2 + random() % (windows - 2), metric = 1 + random() % 3;
      const double value = static_cast<double>(random() % 200) - (metric == counter ? 0 : 100);
      const Address address = 4096 * (1 + random() % 8);
      if (const auto action = random() % 20; action < 2) {
        script.edge(Kind::begin_window, window);
        naive.begin(window, script.now);
      } else if (action < 4) {
        script.edge(Kind::end_window, window);
        naive.end(window, script.now);
      } else if (action < 5) {
        script.edge(Kind::end_step);
        naive.begin(step_window, script.now);
      } else if (action < 6) {
        script.cut();
      } else if (action < 12) {
        script.measure(metric, value);
        naive.measure(std::array{"gauge", "counter", "peak"}.at(metric - 1), value);
      } else if (const auto node = blocks.extract(address)) {
        script.free(address);
        naive.live -= static_cast<double>(node.mapped());
      } else {
        const std::uint64_t call = script.enter("a", Phase::forward);
        script.alloc(address, blocks[address] = static_cast<Bytes>(1 + random() % 4000));
        script.exit(call);
        naive.measure("max_active", naive.live += static_cast<double>(blocks[address]));
      }
    }
    script.edge(Kind::stop);
    for (std::uint32_t id = 0; id < windows; ++id) {
      if (id != step_window) naive.end(id, script.now);
    }
    const RankFigures rank = script.figures();
    for (auto& [id, expected] : naive.ended) expect_same(rank, Timed::name_of(id), expected);
  }
}

TEST(Windows, ShorterThanTheCountersUpdateAreMarked) {
  Timed script;
  script.measure(counter, 1);
  for (const int seconds : {2, 3, 4, 1}) {
    script.now += seconds;
    script.measure(counter, 1);
    script.edge(Kind::end_step);
  }
  const RankFigures rank = script.figures();
  EXPECT_EQ(statistic_of(rank, "step", "counter").short_windows, 2);
  EXPECT_EQ(statistic_of(rank, "run", "counter").short_windows, 0);
}

TEST(Windows, ACounterIsZeroWhileItCanBeReadAndUnknownWhileItCannot) {
  Timed script;
  script.measure(counter, 6);
  script.edge(Kind::end_step);
  script.edge(Kind::end_step);
  script.describe(journal::UnavailableMetadata{MetricId{counter}, "it broke"});
  script.edge(Kind::end_step);
  const RankFigures rank = script.figures();
  const std::size_t place = place_of(rank, "counter");
  std::vector<double> values;
  for (const WindowValues& step : window_of(rank, "step").series) values.push_back(step.values.at(place));
  EXPECT_THAT(values, testing::ElementsAre(6, 0, testing::IsNan()));
  EXPECT_EQ(rank.metrics.at(place).unavailable, "it broke");
}

TEST(Windows, ALongSeriesThinsAndKeepsItsSumAndItsPeak) {
  Timed script;
  for (int step = 1; step <= 5000; ++step) {
    ++script.now;
    script.measure(counter, step);
    script.measure(peak, step == 3333 ? 9 : 1);
    script.edge(Kind::end_step);
  }
  const RankFigures rank = script.figures();
  const std::vector<WindowValues>& series = window_of(rank, "step").series;
  EXPECT_LE(series.size(), 16 + 256);
  std::uint64_t next = 1;
  for (const WindowValues& entry : series) {
    const std::uint64_t first = std::exchange(next, next + entry.count);
    EXPECT_EQ(std::tuple(entry.first, entry.seconds), std::tuple(first, entry.count));
    EXPECT_EQ(2 * entry.values.at(place_of(rank, "counter")), (first + next - 1) * entry.count);
    EXPECT_EQ(entry.values.at(place_of(rank, "peak")), first <= 3333 && 3333 < next ? 9 : 1);
  }
  EXPECT_EQ(next, 5001);
}

TEST(Windows, ADiscardedMetricLeavesTheOthersTheirValues) {
  Timed script;
  script.measure(gauge, 1);
  script.measure(counter, 20);
  script.edge(Kind::end_step);
  script.measure(counter, 300);
  script.describe(journal::UnavailableMetadata{MetricId{gauge}, ""});
  script.cut();
  script.edge(Kind::end_step);
  const RankFigures rank = script.figures();
  EXPECT_EQ(std::ranges::count(rank.metrics, "gauge", &MetricFigures::name), 0);
  EXPECT_EQ(statistic_of(rank, "run", "counter").value, 320);
  EXPECT_EQ(window_of(rank, "step").series.at(0).values.at(place_of(rank, "counter")), 20);
}

TEST(Windows, APoolsReservedPeakIsThatOfEachStep) {
  Timed script;
  script.space = LAYERMEM_CUDA(0);
  script.add(Kind::segment_alloc, 1 << 20, 4096);
  script.add(Kind::segment_alloc, 2 << 20, 8192);
  script.add(Kind::segment_free, 2 << 20, 8192);
  script.edge(Kind::end_step);
  script.edge(Kind::end_step);
  const RankFigures rank = script.figures();
  const std::size_t place = place_of(rank, "max_reserved", "cuda:0");
  EXPECT_EQ(window_of(rank, "step").all.of(place).max, 12288);
  EXPECT_EQ(window_of(rank, "step").latest.of(place).max, 4096);
}

}  // namespace
}  // namespace layermem::test
