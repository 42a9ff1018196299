// driver_ways WAY BYTES [refuse]: allocates in the layer `user`, and frees in another. With `refuse`, which needs the
// stand-in, the first free fails. If the allocation fails, it prints the error and goes on.
#include "driver.hpp"

#include <functional>
#include <map>
#include <string>

#undef cuMemHostRegister
extern "C" CUresult cuMemHostRegister(void*, size_t, unsigned);  // NOLINT(readability-identifier-naming)

namespace {

std::size_t bytes;
CUdeviceptr address;
void* host;
CUarray array;
CUmipmappedArray mipmap;
CUmemoryPool pool;

struct Way {
  std::function<CUresult()> allocate, free;
};

CUresult free_plain() { return cuMemFree(address); }
CUresult free_in_order() { return cuMemFreeAsync(address, nullptr); }
CUresult free_host() { return cuMemFreeHost(host); }
CUresult unregister() { return cuMemHostUnregister(host); }
CUresult unmap() { return cuMemUnmap(address, bytes); }
CUresult destroy_array() { return cuArrayDestroy(array); }
CUresult in_order() { return cuMemAllocAsync(&address, bytes, nullptr); }

/// Rows of 1000 bytes. It prints the pitch.
CUresult pitched() {
  std::size_t pitch = 0;
  const CUresult result = cuMemAllocPitch(&address, &pitch, 1000, bytes / 1000, 4);
  if (result == CUDA_SUCCESS) std::printf("%zu\n", pitch);
  return result;
}

CUresult from_new_pool() {
  const CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                  .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  CHECK(cuMemPoolCreate(&pool, &properties));
  return cuMemAllocFromPoolAsync(&address, bytes, pool, nullptr);
}

CUresult from_devices_pool(decltype(&cuDeviceGetMemPool) get) {
  CUmemoryPool own = nullptr;
  CHECK(get(&own, 0));
  return cuMemAllocFromPoolAsync(&address, bytes, own, nullptr);
}

#if CUDA_VERSION >= 13000
Way from_pool_at(decltype(&cuMemGetMemPool) get, CUmemLocationType where, CUmemAllocationType type) {
  const auto allocate = [=] {
    CUmemLocation location{where, 0};
    CUmemoryPool own = nullptr;
    const CUresult result = get(&own, &location, type);
    return result != CUDA_SUCCESS ? result : cuMemAllocFromPoolAsync(&address, bytes, own, nullptr);
  };
  return {allocate, free_in_order};
}
#endif

/// The mapping alone keeps it.
CUresult mapped(CUmemLocationType type) {
  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {type, 0}};
  CUmemGenericAllocationHandle handle = 0;
  if (const CUresult result = cuMemCreate(&handle, bytes, &properties, 0)) return result;
  CHECK(cuMemMap(address = reserved(bytes), bytes, 0, handle, 0));
  return cuMemRelease(handle);
}

CUresult flat_array() {
  const CUDA_ARRAY_DESCRIPTOR shape{1024, bytes / 1024 / 8, CU_AD_FORMAT_FLOAT, 2};
  return cuArrayCreate(&array, &shape);
}

CUresult deep_array() {
  const CUDA_ARRAY3D_DESCRIPTOR shape{128, 128, bytes / 128 / 128 / 2, CU_AD_FORMAT_HALF, 1, 0};
  return cuArray3DCreate(&array, &shape);
}

/// Of three levels.
CUresult mipmapped_array() {
  const CUDA_ARRAY3D_DESCRIPTOR shape{2048, bytes / 2048, 0, CU_AD_FORMAT_UNSIGNED_INT8, 1, 0};
  return cuMipmappedArrayCreate(&mipmap, &shape, 3);
}

}  // namespace

int main(int count, char** arguments) {
  const std::map<std::string, Way> ways{
      {"plain", {[] { return cuMemAlloc(&address, bytes); }, free_plain}},
      {"pitched", {pitched, free_plain}},
      {"managed", {[] { return cuMemAllocManaged(&address, bytes, CU_MEM_ATTACH_GLOBAL); }, free_plain}},
      {"alloc_host", {[] { return cuMemAllocHost(&host, bytes); }, free_host}},
      {"host_alloc", {[] { return cuMemHostAlloc(&host, bytes, 0); }, free_host}},
      {"registered", {[] { return cuMemHostRegister_v2(host = std::malloc(bytes), bytes, 0); }, unregister}},
      {"registered_v1", {[] { return cuMemHostRegister(host = std::malloc(bytes), bytes, 0); }, unregister}},
      {"stream_ordered", {in_order, free_in_order}},
      {"stream_ordered_plain_free", {in_order, free_plain}},
      {"pool", {from_new_pool, free_in_order}},
      {"default_pool", {[] { return from_devices_pool(cuDeviceGetDefaultMemPool); }, free_in_order}},
      {"current_pool", {[] { return from_devices_pool(cuDeviceGetMemPool); }, free_in_order}},
#if CUDA_VERSION >= 13000
      {"default_host_pool",
       from_pool_at(cuMemGetDefaultMemPool, CU_MEM_LOCATION_TYPE_HOST, CU_MEM_ALLOCATION_TYPE_PINNED)},
      {"current_managed_pool",
       from_pool_at(cuMemGetMemPool, CU_MEM_LOCATION_TYPE_DEVICE, CU_MEM_ALLOCATION_TYPE_MANAGED)},
      {"current_device_pool",
       from_pool_at(cuMemGetMemPool, CU_MEM_LOCATION_TYPE_DEVICE, CU_MEM_ALLOCATION_TYPE_PINNED)},
#endif
      {"virtual", {[] { return mapped(CU_MEM_LOCATION_TYPE_DEVICE); }, unmap}},
      {"virtual_host", {[] { return mapped(CU_MEM_LOCATION_TYPE_HOST_NUMA); }, unmap}},
      {"array", {flat_array, destroy_array}},
      {"array_3d", {deep_array, destroy_array}},
      {"mipmap", {mipmapped_array, [] { return cuMipmappedArrayDestroy(mipmap); }}},
  };
  const Way& way = ways.at(arguments[1]);
  bytes = std::stoull(arguments[2]);
  const layermem::Recording recording;
  use_device(0);
  if (const auto call = in_layer("user"); const CUresult result = way.allocate()) {
    std::printf("error %d\n", result);
    return 0;
  }
  {
    const auto call = in_layer("other");
    if (count > 3) {
      stand_in("stand_in_fail_next");
      CHECK(way.free() == CUDA_SUCCESS);
    }
    layermem::mark("held");
    CHECK(way.free());
  }
  if (pool != nullptr) CHECK(cuMemPoolDestroy(pool));
  layermem::end_step();
}
