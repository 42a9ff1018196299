#include "support/back_off.hpp"

#include <gtest/gtest.h>

namespace layermem::test {
namespace {

/// The seconds of reading in a job of 1,000 s that asks every 10 ms.
double seconds_of_reading(double first, double others) {
  BackOff back_off;
  double now = 5, spent = 0;
  for (int turn = 0; turn < 100'000; ++turn) {
    now += 0.01;
    if (!back_off.is_due(now)) continue;
    const double seconds = turn == 0 ? first : others;
    back_off.took(now, now + seconds);
    now += seconds;
    spent += seconds;
  }
  return spent;
}

TEST(BackOff, QuickReadingsAreAllTakenEvenAfterASlowOne) { EXPECT_NEAR(seconds_of_reading(3, 1e-5), 3 + 1, 1e-3); }

TEST(BackOff, SlowReadingsTakeOnePercent) { EXPECT_NEAR(seconds_of_reading(0.008, 0.008), 10, 0.3); }

}  // namespace
}  // namespace layermem::test
