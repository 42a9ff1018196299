#include "model/space.hpp"

#include <gmock/gmock.h>

namespace layermem::test {
namespace {

using model::Space;

TEST(Space, TheIdsOfTheApiHaveTheDocumentedNames) {
  const auto of = [](layermem_space id) { return Space::of(static_cast<SpaceId>(id)); };
  using testing::FieldsAre;
  EXPECT_THAT(of(LAYERMEM_HOST), FieldsAre(Space::host, "host", std::nullopt));
  EXPECT_THAT(of(LAYERMEM_PINNED), FieldsAre(Space::pinned, "pinned", std::nullopt));
  EXPECT_THAT(of(LAYERMEM_MANAGED), FieldsAre(Space::managed, "managed", std::nullopt));
  EXPECT_THAT(of(LAYERMEM_CUDA(0)), FieldsAre(Space::device, "cuda", 0));
  EXPECT_EQ(of(LAYERMEM_CUDA(12)).name(), "cuda:12");
}

TEST(Space, EveryIdComesBackFromItsName) {
  for (int number = 0; number <= UINT8_MAX; ++number) {
    const auto id = static_cast<SpaceId>(number);
    const std::string name = Space::of(id).name();
    EXPECT_EQ(Space::of(name).id(), id) << name;
    EXPECT_EQ(Space::of(name).kind, Space::of(id).kind) << name;
  }
}

TEST(Space, AnUnknownNameIsKeptAndHasNoId) {
  for (const char* name : {"", "hip:0", "Host", "host:0", "cuda:", "cuda:-1", "cuda:x", "cuda:1:2", "cuda0"}) {
    EXPECT_EQ(Space::of(name).kind, Space::unknown) << name;
    EXPECT_EQ(Space::of(name).name(), name);
    EXPECT_EQ(Space::of(name).id(), std::nullopt) << name;
  }
}

TEST(Space, ADeviceBeyondTheLastIdHasNone) {
  for (const unsigned id : {256U, 256U + LAYERMEM_CUDA(0)}) {
    const std::string name = "cuda:" + std::to_string(id - LAYERMEM_CUDA(0));
    EXPECT_TRUE(model::is_device(name));
    EXPECT_EQ(Space::of(name).id(), std::nullopt) << name;
  }
}

TEST(Space, AVendorAloneStandsForEachOfItsDevices) {
  const auto includes = [](const char* one, const char* other) { return Space::of(one).includes(Space::of(other)); };
  EXPECT_TRUE(includes("cuda", "cuda:3"));
  EXPECT_TRUE(includes("cuda:3", "cuda:3"));
  EXPECT_TRUE(includes("host", "host"));
  EXPECT_FALSE(includes("cuda:3", "cuda"));
  EXPECT_FALSE(includes("cuda:3", "cuda:30"));
  EXPECT_FALSE(includes("cuda", "managed"));
  EXPECT_FALSE(includes("host", "pinned"));
}

TEST(Space, PinnedAndManagedMemoryAreNeitherTheHostNorADevice) {
  for (const char* name : {"pinned", "managed"}) {
    EXPECT_FALSE(model::is_host(name)) << name;
    EXPECT_FALSE(model::is_device(name)) << name;
  }
  EXPECT_TRUE(model::is_host("host"));
  EXPECT_TRUE(model::is_device("cuda"));
}

}  // namespace
}  // namespace layermem::test
