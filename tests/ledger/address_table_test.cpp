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
      if (i == 200'000) table.reserve(std::size_t{2} * addresses);  // while some entries are free
      const Address address = Address{16} * (1 + random() % addresses);
      auto* entry = table.find(address);
      ASSERT_EQ(entry != nullptr, expected.contains(address));
      if (entry != nullptr) {
        ASSERT_FALSE(table.insert(address).second);
        entry = table.find(address);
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

TEST(AddressTable, AFullTableFindsEachKeyWhileAllAreReplaced) {
  for (const std::size_t count : {8U, 16U, 100'000U}) {
    AddressTable<Address> table;
    table.reserve(count);
    for (Address address = 1; address <= 400'000; ++address) {
      if (address > count) {
        const auto oldest = table.locate(address - count);
        ASSERT_NE(oldest.entry, nullptr);
        ASSERT_EQ(oldest.entry->value, address - count);
        table.erase(oldest);
        ASSERT_EQ(table.find(address - count), nullptr);
      }
      const auto [entry, is_new] = table.insert(address);
      ASSERT_TRUE(is_new);
      entry->value = address;
    }
    EXPECT_EQ(table.size(), count);
  }
}

}  // namespace
}  // namespace layermem::ledger
