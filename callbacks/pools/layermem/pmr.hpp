// std::pmr resources that report to layermem. With the malloc source below them, nothing counts twice.
//
//   layermem::pmr::SegmentResource segments;                 // what the pool reserves
//   std::pmr::unsynchronized_pool_resource pool(&segments);
//   layermem::pmr::Resource blocks(&pool);                   // what the program uses
#pragma once

#include <layermem/layermem.hpp>

#include <memory_resource>
#include <new>

namespace layermem::pmr {
namespace detail {

template <bool Segments>
class ReportingResource final : public std::pmr::memory_resource {
 public:
  explicit ReportingResource(std::pmr::memory_resource* upstream = std::pmr::get_default_resource(), Space space = host)
      : upstream_(upstream), space_(space) {}

  [[nodiscard]] std::pmr::memory_resource* upstream() const { return upstream_; }

 private:
  void* do_allocate(std::size_t bytes, std::size_t alignment) override {
    void* address = nullptr;
    try {
      address = upstream_->allocate(bytes, alignment);
    } catch (const std::bad_alloc&) {
      if (!Segments) layermem_on_failure(space_, bytes);
      throw;
    }
    // An empty block may share its address with the next.
    if (bytes != 0) (Segments ? layermem_on_segment_alloc : layermem_on_alloc)(space_, address, bytes);
    return address;
  }

  void do_deallocate(void* address, std::size_t bytes, std::size_t alignment) override {
    if (Segments) {
      layermem_on_segment_free(space_, address, bytes);
    } else if (bytes != 0) {
      layermem_on_free(space_, address);
    }
    upstream_->deallocate(address, bytes, alignment);
  }

  [[nodiscard]] bool do_is_equal(const std::pmr::memory_resource& other) const noexcept override {
    return this == &other;
  }

  std::pmr::memory_resource* upstream_;
  Space space_;
};

}  // namespace detail

/// Reports each allocation as a block.
using Resource = detail::ReportingResource<false>;
/// Reports each allocation as a segment: the upstream of a pool.
using SegmentResource = detail::ReportingResource<true>;

}  // namespace layermem::pmr
