// What the programs that use the driver share. They run on a GPU, or on the stand-in.
#pragma once

#include <layermem/layermem.hpp>

#include <cuda.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

constexpr std::size_t mib = std::size_t{1} << 20U;

#define CHECK(call) check(call, #call)
inline void check(int result, const char* call) {
  if (result == 0) return;
  std::fprintf(stderr, "%s gives %d\n", call, result);
  std::exit(3);
}

inline CUcontext use_device(CUdevice device) {
  CUcontext context = nullptr;
  CHECK(cuInit(0));
  CHECK(cuDevicePrimaryCtxRetain(&context, device));
  CHECK(cuCtxSetCurrent(context));
  return context;
}

/// The driver's own figures: the bytes in use, and in all.
inline void print_device_memory() {
  std::size_t free = 0, total = 0;
  CHECK(cuMemGetInfo(&free, &total));
  std::printf("%zu %zu\n", total - free, total);
}

inline layermem::Call in_layer(const char* name) { return {layermem::Layer(name), layermem::Phase::forward}; }

inline CUdeviceptr plain(std::size_t bytes) {
  CUdeviceptr address = 0;
  CHECK(cuMemAlloc(&address, bytes));
  return address;
}

inline CUmemGenericAllocationHandle physical(std::size_t bytes, CUmemLocationType type = CU_MEM_LOCATION_TYPE_DEVICE) {
  const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {type, 0}};
  CUmemGenericAllocationHandle handle = 0;
  CHECK(cuMemCreate(&handle, bytes, &properties, 0));
  return handle;
}

inline CUdeviceptr reserved(std::size_t bytes) {
  CUdeviceptr address = 0;
  CHECK(cuMemAddressReserve(&address, bytes, 0, 0, 0));
  return address;
}

inline CUstream new_stream() {
  CUstream stream = nullptr;
  CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return stream;
}

/// Calls one of the stand-in's own functions.
template <class... Arguments>
void stand_in(const char* name, Arguments... arguments) {
  reinterpret_cast<void (*)(Arguments...)>(dlsym(RTLD_DEFAULT, name))(arguments...);
}
