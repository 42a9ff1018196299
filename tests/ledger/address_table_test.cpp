#include "ledger/address_table.hpp"

#include <gtest/gtest.h>

#include <random>

namespace layermem::ledger {
namespace {

TEST(AddressTable, AgreesWithAnOrderedMapWhileItGrowsAndShrinks) {
  std::mt19937 random(1);
  for (const unsigned addresses : {6U, 100U, 3000U, 200'000U}) {
    AddressTable<int> table;
    std::map<Address, int> expected;
    for (int i = 0; i < 300'000; ++i) {
      const Address address = Address{16} * (1 + random() % addresses);
      auto* entry = table.find(address);
      ASSERT_EQ(entry != nullptr, expected.contains(address));
      if (entry != nullptr) {
        ASSERT_EQ(entry->value, expected.extract(address).mapped());
        table.erase(entry);
      } else {
        table.insert(address).first->value = expected[address] = i;
      }
    }
    std::map<Address, int> listed;
    table.for_each([&](Address address, int value) { listed[address] = value; });
    EXPECT_EQ(listed, expected);
    EXPECT_EQ(table.size(), expected.size());
  }
}

}  // namespace
}  // namespace layermem::ledger
