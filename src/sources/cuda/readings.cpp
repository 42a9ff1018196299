// Each device's own figure.
#include "sources/cuda/library.hpp"
#include "sources/cuda/source.hpp"

#include <layermem/monitor.h>
#include <layermem/source.h>

#include <absl/strings/str_format.h>
#include <cuda_runtime_api.h>

#include <atomic>
#include <optional>

namespace layermem::gpu {
namespace {

struct Driver {
  Library library = load_driver();
  LAYERMEM_FUNCTION(device_count, cuDeviceGetCount);
  LAYERMEM_FUNCTION(primary_state, cuDevicePrimaryCtxGetState);
  LAYERMEM_FUNCTION(retain_primary, cuDevicePrimaryCtxRetain);
  LAYERMEM_FUNCTION(release_primary, cuDevicePrimaryCtxRelease);
  LAYERMEM_FUNCTION(push, cuCtxPushCurrent);
  LAYERMEM_FUNCTION(pop, cuCtxPopCurrent);
  LAYERMEM_FUNCTION(current_device, cuCtxGetDevice);
  LAYERMEM_FUNCTION(memory, cuMemGetInfo);
  LAYERMEM_FUNCTION(exchange_capture_mode, cuThreadExchangeStreamCaptureMode);
  LAYERMEM_FUNCTION(default_pool, cuDeviceGetDefaultMemPool);
  LAYERMEM_FUNCTION(pool_attribute, cuMemPoolGetAttribute);
  LAYERMEM_FUNCTION(model, cuDeviceGetName);
  LAYERMEM_FUNCTION(uuid, cuDeviceGetUuid_v2);  // of a MIG instance, its own

  [[nodiscard]] bool is_whole() const {
    return device_count && primary_state && retain_primary && release_primary && push && pop && current_device &&
           memory && exchange_capture_mode && default_pool && pool_attribute;
  }
};

const Driver& driver() {
  static const Driver functions;
  return functions;
}

struct Runtime {
  Library library = loaded_runtime();
  LAYERMEM_FUNCTION(memory, cudaMemGetInfo);
  LAYERMEM_FUNCTION(peek_error, cudaPeekAtLastError);
  LAYERMEM_FUNCTION(take_error, cudaGetLastError);
};

bool has_primary_context(CUdevice device) {
  unsigned flags = 0;
  int active = 0;
  return driver().primary_state(device, &flags, &active) == CUDA_SUCCESS && active != 0;
}

struct Memory {
  std::size_t free = 0, total = 0;
};

/// Of the current context's device. cudart answers if the program has loaded it. If that is linked statically, or would
/// overwrite an error that the program has yet to look at, the driver gives the same figure.
std::optional<Memory> read_memory(bool is_primary) {
  static const Runtime runtime;
  Memory memory;
  if (is_primary && runtime.memory && runtime.peek_error && runtime.take_error && runtime.peek_error() == cudaSuccess) {
    if (runtime.memory(&memory.free, &memory.total) == cudaSuccess) return memory;
    runtime.take_error();
  }
  return driver().memory(&memory.free, &memory.total) == CUDA_SUCCESS ? std::optional(memory) : std::nullopt;
}

std::optional<Memory> read_memory_in_primary_context(CUdevice device) {
  std::optional<Memory> memory;
  CUcontext context = nullptr;
  if (driver().retain_primary(&context, device) != CUDA_SUCCESS) return memory;
  if (driver().push(context) == CUDA_SUCCESS) {
    memory = read_memory(true);
    driver().pop(&context);
  }
  driver().release_primary(device);
  return memory;
}

/// What stream-ordered frees have left in the device's pools. Nothing if the program has not used any.
std::optional<std::size_t> cached_in_pools(CUdevice device) {
  std::set<CUmemoryPool> pools;
  {
    const LockedSeen seen;
    if (!seen || !seen->spaces_with_stream_order.contains(LAYERMEM_CUDA(device))) return std::nullopt;
    for (const auto& [pool, space] : seen->pools) {
      if (space == LAYERMEM_CUDA(device)) pools.insert(pool);
    }
  }
  if (CUmemoryPool pool = nullptr; driver().default_pool(&pool, device) == CUDA_SUCCESS) pools.insert(pool);
  std::size_t cached = 0;
  for (CUmemoryPool pool : pools) {
    cuuint64_t reserved = 0, used = 0;
    if (driver().pool_attribute(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved) != CUDA_SUCCESS ||
        driver().pool_attribute(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used) != CUDA_SUCCESS) {
      return std::nullopt;
    }
    cached += reserved - std::min(used, reserved);
  }
  return cached;
}

}  // namespace

std::vector<CUdevice> devices_in_use() {
  std::vector<CUdevice> devices;
  int count = 0;
  if (!driver().is_whole() || driver().device_count(&count) != CUDA_SUCCESS) return devices;
  CUdevice current = -1;
  if (driver().current_device(&current) != CUDA_SUCCESS) current = -1;
  for (CUdevice device = 0; device < count; ++device) {
    if (device == current || has_primary_context(device)) devices.push_back(device);
  }
  return devices;
}

void introduce(CUdevice device) {
  static std::array<std::atomic<bool>, 256> known{};
  if (known.at(device % known.size()).exchange(true)) return;
  std::array<char, 256> model{};
  const bool has_model = driver().model && driver().model(model.data(), model.size() - 1, device) == CUDA_SUCCESS;
  std::string uuid;
  if (CUuuid id{}; driver().uuid && driver().uuid(&id, device) == CUDA_SUCCESS) {
    for (const char byte : id.bytes) absl::StrAppendFormat(&uuid, "%02x", static_cast<unsigned char>(byte));
    for (const int place : {20, 16, 12, 8}) uuid.insert(place, "-");
  }
  const int version = driver_version();
  layermem_set_version("cuda_driver", absl::StrFormat("%d.%d", version / 1000, version % 1000 / 10).c_str());
  layermem_add_device(LAYERMEM_CUDA(device), has_model ? model.data() : nullptr, uuid.empty() ? nullptr : uuid.c_str());
}

bool read_device(CUdevice device) {
  // In any other mode, a call that CUDA deems unsafe would ruin a capture that is under way, on any thread.
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  if (driver().exchange_capture_mode(&mode) != CUDA_SUCCESS) return false;
  const std::optional<Memory> memory =
      has_primary_context(device) ? read_memory_in_primary_context(device) : read_memory(false);
  const std::optional<std::size_t> cached = cached_in_pools(device);
  driver().exchange_capture_mode(&mode);
  if (!memory) return false;
  const std::size_t charged = memory->total - memory->free;
  layermem_on_capacity(LAYERMEM_CUDA(device), memory->total);
  cached ? layermem_on_pooled_charge(LAYERMEM_CUDA(device), charged, *cached)
         : layermem_on_charge(LAYERMEM_CUDA(device), charged);
  return true;
}

}  // namespace layermem::gpu
