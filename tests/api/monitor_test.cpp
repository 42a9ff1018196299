#include "recording.hpp"

#include <layermem/source.h>
#include <layermem/monitor.hpp>

#include <cmath>
#include <span>
#include <thread>

namespace layermem::test {
namespace {

using Monitor = WithDirectory;
using testing::ElementsAre;

TEST_F(Monitor, IsHarmlessWhileNothingIsRecordedAndItsIdsLast) {
  const Gauge early("early", "m");
  early.set(1);
  layermem_begin_window("none");
  EXPECT_EQ(layermem_add_logger([](const layermem_record*, void*) {}, nullptr, 1), 0);
  start();
  early.set(5);
  const RankFigures rank = finish();
  EXPECT_EQ(statistic_of(rank, "run", "early").value, 5);
  EXPECT_EQ(rank.windows.size(), 2);
}

TEST_F(Monitor, AMetricBelongsToItsLayer) {
  start();
  Gauge("rows", "rows", Layer("a")).set(1);
  Gauge("rows", "rows", Layer("b")).set(2);
  const RankFigures rank = finish();
  const std::size_t first = place_of(rank, "rows");
  for (std::size_t i = 0; i < 2; ++i) {
    EXPECT_EQ(rank.metrics.at(first + i).layer, i == 0 ? "a" : "b");
    EXPECT_STREQ(rank.metrics.at(first + i).scope(), "layer");
    EXPECT_EQ(window_of(rank, "run").all.of(first + i).value, i + 1);
  }
}

TEST_F(Monitor, CountsFromManyThreadsAllArrive) {
  start(256);
  {
    std::vector<std::jthread> threads;
    threads.reserve(4);
    for (int thread = 0; thread < 4; ++thread) {
      threads.emplace_back([name = std::to_string(thread)] {
        const Window window(name.c_str());
        for (int i = 0; i < 2000; ++i) layermem_count("items", 1);
      });
    }
    for (int step = 0; step < 20; ++step) end_step();
  }
  const RankFigures rank = finish();
  EXPECT_EQ(statistic_of(rank, "run", "items").value, 8000);
  EXPECT_GE(statistic_of(rank, "3", "items").value, 2000);
}

TEST_F(Monitor, ATimerHasItsScopeAndNoMore) {
  start();
  const double before = layermem_seconds();
  {
    const Timing timing = Timer("nap").time();
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  const double after = layermem_seconds();
  EXPECT_THAT(statistic_of(finish(), "run", "nap").value,
              testing::AllOf(testing::Ge(0.005), testing::Le(after - before)));
}

TEST_F(Monitor, WhatMakesNoSenseIsCountedAndSpoilsNothing) {
  start();
  const Gauge loss("loss", "");
  for (const double value : {1.0, double{NAN}, double{INFINITY}, -1e31, 3.0}) loss.set(value);
  layermem_measure(4000, 1);
  layermem_end_window("never begun");
  layermem_begin_window("step");
  EXPECT_EQ(layermem_gauge(nullptr, "m", 0) + layermem_gauge("x", "m", 999'999) + layermem_define_metric(nullptr), 0);
  const RankFigures rank = finish();
  EXPECT_EQ(statistic_of(rank, "run", "loss").value, 2);
  EXPECT_EQ(std::pair(rank.quality.dropped_events, rank.quality.unbalanced_calls), std::pair(4UL, 1UL));
  EXPECT_THAT(rank.adapter_notices, ElementsAre(testing::HasSubstr("layermem's own")));
}

TEST_F(Monitor, AFailureThatEachAllocatorReportsCountsOnce) {
  start();
  for (int step = 0; step < 2; ++step) {
    layermem_on_failure(LAYERMEM_HOST, 4096);
    layermem_on_failure(LAYERMEM_HOST, 4096);
    end_step();
  }
  EXPECT_EQ(statistic_of(finish(), "step", "num_ooms").value, 2);
}

struct Log {
  std::vector<std::string> lines;

  std::uint32_t add(std::uint64_t every) {
    const auto log = [](const layermem_record* record, void* self) {
      std::string line = testing::PrintToString(std::tuple(record->ordinal, record->count, record->step));
      for (std::size_t i = 0; i < record->entries; ++i) {
        if (record->keys[i] == std::string("logged")) line += " " + testing::PrintToString(record->values[i]);
      }
      static_cast<Log*>(self)->lines.push_back(record->window + line);
    };
    return layermem_add_logger(log, this, every);
  }
};

TEST_F(Monitor, ALoggerGetsStepsInGroupsAndOtherWindowsAlone) {
  start();
  Log log;
  log.add(2);
  for (int step = 1; step <= 5; ++step) {
    if (step % 3 == 1) layermem_begin_window("epoch");
    Gauge("logged", "m").set(step);
    end_step();
  }
  finish();
  EXPECT_THAT(log.lines, ElementsAre("step(2, 2, 2) 1.5", "epoch(1, 1, 3) 2", "step(4, 2, 4) 3.5", "epoch(2, 1, 5) 4.5",
                                     "step(5, 1, 5) 5", "run(1, 1, 5) 3"));
}

TEST_F(Monitor, AFlushGivesAWindowAtOnceAndNeverAgain) {
  start();
  Log log;
  const std::uint32_t logger = log.add(0);
  end_step();
  (Window("epoch"), Gauge("logged", "m").set(7));
  layermem_flush_logger(logger);
  EXPECT_THAT(log.lines, ElementsAre("epoch(1, 1, 1) 7", "step(1, 1, 1)"));
  end_step();
  finish();
  EXPECT_THAT(std::span(log.lines).subspan(2), ElementsAre("step(2, 1, 2) 7", "run(1, 1, 2) 7"));
}

TEST_F(Monitor, ALoggerThatThrowsOrCallsBackStopsNothing) {
  start();
  Log log;
  layermem_add_logger(
      [](const layermem_record*, void*) {
        layermem_count("logs", 1);
        throw std::runtime_error("no network");
      },
      nullptr, 1);
  log.add(1);
  end_step();
  end_step();
  EXPECT_EQ(statistic_of(finish(), "run", "logs").value, 2);
  EXPECT_EQ(log.lines.size(), 3);
}

}  // namespace
}  // namespace layermem::test
