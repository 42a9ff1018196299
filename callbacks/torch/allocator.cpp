// Wraps PyTorch's CPU allocator. Storages keep pointers to the wrapper, so once installed it stays.
#include "parts.hpp"

#include <c10/core/CPUAllocator.h>
#include <sys/prctl.h>

#include <string_view>
#include <unordered_map>

namespace layermem::libtorch {
namespace {

c10::Allocator* inner = nullptr;
c10::DeleterFnPtr inner_deleter = nullptr;

// Borrowed memory is recognised by its deleter, as by is_shared(), so that cannot be swapped.
using Borrowed = std::unordered_map<const void*, c10::weak_intrusive_ptr<c10::StorageImpl>>;
Borrowed& borrowed = *new Borrowed;
std::atomic<bool> has_borrowed = false;

void report_and_free(void* address) {
  layermem_on_free(LAYERMEM_HOST, address);
  inner_deleter(address);
}

/// Gloo copies what it sends and receives on threads of its own.
bool is_gloo_thread() {
  thread_local const bool gloo = [] {
    std::array<char, 17> name{};
    prctl(PR_GET_NAME, name.data());
    return std::string_view(name.data()).find("gloo") != std::string_view::npos;
  }();
  return gloo;
}

/// While it lives, the thread's site is that of a new block. One that the program has set stays.
class AtNewBlock : detail::Scope {
 public:
  AtNewBlock(const void* address, std::size_t bytes)
      : before_(
            layermem_set_site(finds_sites.load(std::memory_order_relaxed) ? site_of_new_block(address, bytes) : 0)) {
    if (before_ != 0) layermem_set_site(before_);
  }
  ~AtNewBlock() { layermem_set_site(before_); }

 private:
  std::uint32_t before_;
};

class Allocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(std::size_t bytes) override {
    c10::DataPtr data;
    try {
      data = inner->allocate(bytes);
    } catch (...) {
      if (attached) report(host, nullptr, bytes);
      throw;
    }
    const bool sees_free = data.compare_exchange_deleter(inner_deleter, report_and_free);
    if (sees_free && data.get() != nullptr && attached.load(std::memory_order_relaxed)) {
      end_borrowed(data.get());
      report(host, data.get(), bytes);
    }
    return data;
  }

  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return report_and_free; }
  void copy_data(void* to, const void* from, std::size_t bytes) const override { inner->copy_data(to, from, bytes); }
};

Allocator* const wrapper = new Allocator;

}  // namespace

void end_borrowed(const void* address) {
  const auto erase = [&] {
    const Locked locked;
    return locked && borrowed.erase(address) != 0;
  };
  if (has_borrowed.load(std::memory_order_relaxed) && erase()) layermem_on_free(LAYERMEM_HOST, address);
}

void report(Space space, const void* address, std::size_t bytes) {
  const std::optional<Phase> phase = before_allocation();
  {
    const AtNewBlock site(address, bytes);
    if (address == nullptr) return layermem_on_failure(space, bytes);
    layermem_on_alloc(space, address, bytes);
  }
  if (bytes <= exchange.largest) {
    layermem_declare(space, address, bytes, exchange.layer, LAYERMEM_COMMUNICATION);
  } else if (phase == Phase::forward || phase == Phase::recompute) {
    watch_for_cast(address, bytes);
  } else if (!phase && is_gloo_thread()) {
    layermem_declare(space, address, bytes, layermem_layer("(gloo)", nullptr), LAYERMEM_COMMUNICATION);
  }
}

bool install_allocator() {
  if (inner == nullptr) {
    // Only an allocator with a raw deleter frees by address.
    if (c10::GetCPUAllocator()->raw_deleter() == nullptr) return false;
    inner = c10::GetCPUAllocator();
    inner_deleter = inner->raw_deleter();
  }
  if (c10::GetCPUAllocator() == inner) c10::SetCPUAllocator(wrapper);
  return c10::GetCPUAllocator() == wrapper;
}

bool is_followed(c10::StorageImpl& storage) {
  return storage._mutable_data_ptr_no_checks().get_deleter() == report_and_free;
}

void adopt(c10::StorageImpl& storage, bool borrowed_too) {
  c10::DataPtr& data = storage._mutable_data_ptr_no_checks();
  if (!data.device().is_cpu()) return;
  if (storage.allocator() == inner) storage.set_allocator(wrapper);  // for resize_
  if (data.get() == nullptr) return;
  if (data.get() == data.get_context() &&
      (is_followed(storage) || data.compare_exchange_deleter(inner_deleter, report_and_free))) {
    end_borrowed(data.get());
  } else if (borrowed_too) {
    const Locked locked;
    if (!locked) return;
    const auto strong = c10::intrusive_ptr<c10::StorageImpl>::unsafe_reclaim_from_nonowning(&storage);
    borrowed.insert_or_assign(data.get(), c10::weak_intrusive_ptr<c10::StorageImpl>(strong));
    has_borrowed = true;
  } else {
    return;
  }
  layermem_on_alloc(LAYERMEM_HOST, data.get(), storage.nbytes());
}

void adopt_new(c10::StorageImpl& storage, bool borrowed_too) {
  const AtNewBlock site(nullptr, 0);
  adopt(storage, borrowed_too);
}

void look_for_frees() {
  if (!has_borrowed) return;
  std::vector<const void*> freed;
  const auto is_gone = [](const void* address, const c10::weak_intrusive_ptr<c10::StorageImpl>& storage) {
    return storage.expired() || storage._unsafe_get_target()->_mutable_data_ptr_no_checks().get() != address;
  };
  if (const Locked locked; locked) {
    for (const auto& [address, storage] : borrowed) {
      if (is_gone(address, storage)) freed.push_back(address);
    }
  }
  for (const void* address : freed) end_borrowed(address);
  const Pause pause;
  std::vector<const void*>().swap(freed);
}

void forget_borrowed() {
  const Locked locked;
  if (!locked) return;
  borrowed.clear();
  has_borrowed = false;
}

}  // namespace layermem::libtorch
