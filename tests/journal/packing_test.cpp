#include "journal/packing.hpp"

#include <gtest/gtest.h>

namespace layermem::journal {
namespace {

TEST(Packing, AnEntersTimeIsFoundFromOneThatIsDaysAwayInEitherDirection) {
  constexpr std::uint64_t day = 86'400'000'000'000, wrap = std::uint64_t{1} << 50U;
  for (const std::uint64_t now : {7 * day, 3 * wrap - 64, 3 * wrap, 900 * day}) {
    const Event event = enter_event(1, 999'999, 1, 0, now);
    EXPECT_EQ(layer_of(event), 999'999);
    for (const std::uint64_t known : {now - 6 * day, now - 1, now, now + 6 * day})
      EXPECT_EQ(time_of(event, known), now);
  }
}

TEST(Packing, ALayerThatCannotExistStaysOneThatDoesNot) {
  EXPECT_GT(layer_of(enter_event(1, (1U << 20U) + 1, 1, 0, 0)), 1'000'000);
}

TEST(Packing, ARequestThatIsTooLargeForASiteKeepsItsSize) {
  const Request request = request_of(with_site({1, UINT64_MAX, {1, Kind::failure}}, 5));
  EXPECT_EQ(request.bytes, UINT64_MAX);
  EXPECT_EQ(request.site, 0);
}

}  // namespace
}  // namespace layermem::journal
