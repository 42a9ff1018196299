#include "plan/shapes.hpp"

#include <gtest/gtest.h>

namespace layermem::test {
namespace {

using planning::shape_at;

TEST(ShapesByTag, AnExtentStaysOrFollowsALine) {
  EXPECT_EQ(shape_at({{16, {4, 48, 12}}, {32, {4, 96, 28}}}, 512), (planning::Shape{4, 1536, 508}));
}

TEST(ShapesByTag, APooledExtentIsRoundedDown) {
  EXPECT_EQ(shape_at({{20, {10, 2}}, {36, {18, 4}}}, 513), (planning::Shape{256, 64}));
}

TEST(ShapesByTag, AShapeThatFallsOrBendsOrGainsADimensionFollowsNothing) {
  EXPECT_EQ(shape_at({{16, {8}}, {32, {4}}}, 64), std::nullopt);
  EXPECT_EQ(shape_at({{4, {16}}, {5, {32}}, {6, {64}}}, 7), std::nullopt);
  EXPECT_EQ(shape_at({{16, {16}}, {32, {1, 32}}}, 64), std::nullopt);
}

}  // namespace
}  // namespace layermem::test
