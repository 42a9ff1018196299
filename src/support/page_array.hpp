// A growing array in pages of its own. Growing moves no byte, so it never holds two copies, and it leaves no holes in
// the job's heap.
#pragma once

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <new>
#include <utility>

namespace layermem {

/// New items are all zero bits. It calls the kernel directly: the malloc source's hooks take a lock, whose holder may
/// be waiting for whoever grows this.
template <class Item>
  requires std::is_trivially_copyable_v<Item>
class PageArray {
 public:
  explicit PageArray(std::size_t size = 0) { grow(size); }
  PageArray(const PageArray& other) : PageArray(other.size_) { std::ranges::copy(other, items_); }
  PageArray(PageArray&& other) noexcept
      : items_(std::exchange(other.items_, nullptr)), size_(std::exchange(other.size_, 0)) {}
  PageArray& operator=(PageArray other) noexcept {
    std::swap(items_, other.items_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~PageArray() {
    if (items_ != nullptr) syscall(SYS_munmap, items_, size_ * sizeof(Item));
  }

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] Item* begin() const { return items_; }
  [[nodiscard]] Item* end() const { return items_ + size_; }
  Item& operator[](std::size_t place) const { return items_[place]; }

  void grow(std::size_t size) {
    if (size <= size_) return;
    const std::size_t bytes = size * sizeof(Item);
    const long start = items_ == nullptr ? syscall(SYS_mmap, nullptr, bytes, PROT_READ | PROT_WRITE,
                                                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0L)
                                         : syscall(SYS_mremap, items_, size_ * sizeof(Item), bytes, MREMAP_MAYMOVE);
    if (start == -1) throw std::bad_alloc();
    items_ = reinterpret_cast<Item*>(start);
    size_ = size;
  }

  /// For an array that is read at random: a large one gets huge pages, and a whole number of them.
  void grow_for_lookups(std::size_t size) {
    constexpr std::size_t huge_page = (2U << 20U) / sizeof(Item);
    grow(size < 4 * huge_page ? size : (size + huge_page / 2) / huge_page * huge_page);
    if (size >= 4 * huge_page) syscall(SYS_madvise, items_, size_ * sizeof(Item), MADV_HUGEPAGE);
  }

 private:
  Item* items_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace layermem
