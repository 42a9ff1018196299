#include "journal/ring.hpp"

#include <gtest/gtest.h>

#include <vector>

namespace layermem::journal {
namespace {

TEST(Ring, OneThatStaysFullStillCountsEveryLossAndEnds) {
  std::vector<Event> slots(1024);
  Ring ring;
  ring.open(slots, 1);
  while (ring.try_append_spare({.stamp = {.kind = Kind::enter}}) != 0) continue;
  for (int step = 0; step < 20; ++step) {
    for (int i = 0; i < 100; ++i) ring.lose_event();
    ring.append_losses();
  }
  ring.append_last_losses();
  EXPECT_NE(ring.try_append_spare({.stamp = {.kind = Kind::exit_status}}), 0U);
  EXPECT_NE(ring.try_append_spare({.stamp = {.kind = Kind::stop}}), 0U);

  std::uint64_t lost = 0;
  for (const Event& event : slots) lost += event.stamp.kind == Kind::lost ? event.stamp.subject : 0;
  EXPECT_EQ(lost, 20 * 100);
}

}  // namespace
}  // namespace layermem::journal
