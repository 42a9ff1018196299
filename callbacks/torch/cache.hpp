#pragma once

#include <array>
#include <atomic>
#include <cstdint>

namespace layermem::libtorch {

/// Remembers numbers other than 0, and may forget any. All threads share it. It neither allocates nor waits.
template <std::size_t words, unsigned bits>
class Cache {
 public:
  using Key = std::array<std::uint64_t, words>;

  /// 0 if it is not there.
  [[nodiscard]] std::uint32_t find(const Key& key) const {
    const std::size_t first = index_of(key);
    const std::uint32_t value = read(slots_[first], key);
    return value != 0 ? value : read(slots_[first ^ 1U], key);
  }

  void put(const Key& key, std::uint32_t value) {
    Slot &first = slots_[index_of(key)], &second = slots_[index_of(key) ^ 1U];
    const bool takes_first = read(first, key) != 0 || (read(second, key) == 0 && first.version <= second.version);
    Slot& slot = takes_first ? first : second;
    std::uint32_t version = slot.version & ~1U;
    if (!slot.version.compare_exchange_strong(version, version + 1)) return;
    for (std::size_t i = 0; i < words; ++i) slot.key[i].store(key[i], std::memory_order_release);
    slot.value.store(value, std::memory_order_release);
    slot.version.store(version + 2, std::memory_order_release);
  }

 private:
  struct Slot {
    std::atomic<std::uint32_t> version, value;  // the version is odd while a thread writes
    std::array<std::atomic<std::uint64_t>, words> key;
  };

  static std::size_t index_of(const Key& key) {
    std::uint64_t hash = 0;
#pragma GCC unroll 8
    for (std::size_t i = 0; i < words; ++i) hash = (hash + key[i]) * 0x9E3779B97F4A7C15;
    return hash >> (64 - bits);
  }

  static std::uint32_t read(const Slot& slot, const Key& key) {
    const std::uint32_t version = slot.version.load(std::memory_order_acquire);
#pragma GCC unroll 8
    for (std::size_t i = 0; i < words; ++i) {
      if (slot.key[i].load(std::memory_order_acquire) != key[i]) return 0;
    }
    const std::uint32_t value = slot.value.load(std::memory_order_acquire);
    return version % 2 == 0 && slot.version.load(std::memory_order_relaxed) == version ? value : 0;
  }

  std::array<Slot, std::size_t{1} << bits> slots_{};
};

}  // namespace layermem::libtorch
