#include "model/private_pools.hpp"
#include "ledger/script.hpp"

#include <random>

namespace layermem::test {
namespace {

class PrivatePools : public testing::Test, public Script {
 protected:
  void add_private(Address address, Bytes bytes) {
    add(journal::segment_event(space, address, bytes, {.pool = 1}));
    declare(address, bytes, private_pools_layer, Role::other);
  }
  Held live(const std::string& name) { return held(layer_of(figures(), name).live); }
};

TEST_F(PrivatePools, EachByteStaysWithTheBlockThatLastHadIt) {
  const auto first = enter("first", Phase::forward);
  add_private(a, 100);
  alloc(a, 50);
  alloc(a + 50, 30);
  free(a + 50);
  exit(first);
  EXPECT_EQ(given(figures().spaces[0].peak_at).layer, "first");
  free(a);
  cut();
  EXPECT_EQ(live("first"), (Held{{"activation", 50}, {"workspace", 30}}));

  const auto second = enter("second", Phase::backward);
  alloc(a + 40, 20);
  exit(second);
  end_step();
  end_step();
  EXPECT_EQ(live("first"), (Held{{"activation", 40}, {"workspace", 20}}));
  EXPECT_EQ(live("second"), (Held{{"activation_gradient", 20}}));
  EXPECT_EQ(live(private_pools_layer), (Held{{"other", 20}}));
  EXPECT_EQ(figures().spaces[0].series.back().peak_bytes, 100);
  EXPECT_EQ(given(figures().spaces[0].pools).cached_bytes, 0);
}

TEST_F(PrivatePools, AFreedGradientKeepsItsRoleUntilTheNextCapture) {
  add_private(a, 100);
  for (const auto& [address, role] : {std::pair(a, Role::gradient), {a + 40, Role::weight}}) {
    alloc(address, 40);
    declare(address, 40, "conv", role);
  }
  free(a);
  free(a + 40);
  cut();
  EXPECT_EQ(live("conv"), (Held{{"gradient", 40}, {"workspace", 40}}));
  alloc(a + 80, 20);
  EXPECT_EQ(live("conv"), (Held{{"workspace", 80}}));
  end_step();
  declare(a, 40, "conv", Role::gradient);
  EXPECT_EQ(live("conv"), (Held{{"gradient", 40}, {"workspace", 40}}));
}

TEST_F(PrivatePools, TheirHolesDoNotMakeAFailureFragmented) {
  add_private(a, 100 * MiB);
  alloc(a, 90 * MiB);
  free(a);
  add(Kind::failure, 0, 50 * MiB);
  const Failure failure = figures().failures.at(0);
  EXPECT_EQ(failure.cause, Cause::full);
  EXPECT_EQ(failure.private_pool_bytes, 100 * MiB);
  EXPECT_EQ(failure.largest_hole_bytes, 0);
}

TEST_F(PrivatePools, TheyHoldTheirSegmentsWhateverHappensInside) {
  std::mt19937 random(1);  // NOLINT(cert-msc51-cpp)
  add_private(a, 600);
  add_private(a + 600, 400);
  for (int round = 0; round < 200; ++round) {
    const auto call = enter("layer" + std::to_string(random() % 4), Phase::forward);
    const Address address = a + random() % 900;
    const auto bytes = static_cast<Bytes>(random() % 100);
    alloc(address, bytes);
    if (random() % 3 == 0) declare(a + random() % 900, 50, "layer0", Role::gradient);
    if (random() % 9 == 0) cut();
    if (random() % 2 == 0) free(address);
    exit(call);
    if (random() % 9 == 0) end_step();
  }
  add(Kind::segment_free, a + 300, 500);
  const SpaceFigures host = figures().spaces[0];
  EXPECT_EQ(host.peak_bytes, 1000);
  EXPECT_EQ(host.live_bytes, 500);
  EXPECT_EQ(given(host.pools).cached_bytes, 0);
}

}  // namespace
}  // namespace layermem::test
