// Allocates a known size in each of the driver's ways, under a real recording, and checks that it was seen.
#include "cli/doctor.hpp"
#include "sources/cuda/library.hpp"
#include "support/launcher.hpp"
#include "support/sizes.hpp"
#include "support/text.hpp"

#include <layermem/layermem.hpp>

#include <absl/strings/str_format.h>
#include <cuda.h>

#include <algorithm>
#include <array>
#include <functional>

namespace layermem::cli {
namespace {

const gpu::Library& driver() {
  static const gpu::Library library = gpu::load_driver();
  return library;
}

/// Throws Error if the call fails.
template <class Function, class... Arguments>
void call(const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<Function>(driver().find(name));
  if (function == nullptr) throw Error(absl::StrFormat("the driver has no %s", name));
  const CUresult result = function(arguments...);
  if (result == CUDA_SUCCESS) return;
  const char* cause = "an unknown error";
  const gpu::Library& library = driver();
  if (LAYERMEM_FUNCTION(describe, cuGetErrorName)) describe(result, &cause);
  throw Error(absl::StrFormat("%s gives %s", name, cause == nullptr ? "an unknown error" : cause));
}
#define CALL(name, ...) call<decltype(&(name))>(LAYERMEM_TEXT(name), __VA_ARGS__)

constexpr std::size_t size = std::size_t{8} << 20U;

/// It allocates and frees, and returns the bytes that it was given.
struct Way {
  const char* name;
  const char* space;  // null for the device
  std::function<std::size_t()> allocate;
};

std::vector<Way> ways_on(CUdevice device) {
  static CUdeviceptr address = 0;
  static void* host = nullptr;
  const CUmemLocation location{CU_MEM_LOCATION_TYPE_DEVICE, device};
  return {
      {"plain", nullptr,
       [] {
         CALL(cuMemAlloc, &address, size);
         CALL(cuMemFree, address);
         return size;
       }},
      {"pitched", nullptr,
       [] {
         std::size_t pitch = 0;
         CALL(cuMemAllocPitch, &address, &pitch, 1000, 300, 4);
         CALL(cuMemFree, address);
         return pitch * 300;
       }},
      {"managed", "managed",
       [] {
         CALL(cuMemAllocManaged, &address, size, CU_MEM_ATTACH_GLOBAL);
         CALL(cuMemFree, address);
         return size;
       }},
      {"pinned", "pinned",
       [] {
         CALL(cuMemHostAlloc, &host, size, 0);
         CALL(cuMemFreeHost, host);
         return size;
       }},
      {"registered", "pinned",
       [] {
         std::vector<char> memory(size);
         CALL(cuMemHostRegister, memory.data(), size, 0);
         CALL(cuMemHostUnregister, memory.data());
         return size;
       }},
      {"stream-ordered", nullptr,
       [] {
         CALL(cuMemAllocAsync, &address, size, nullptr);
         CALL(cuMemFreeAsync, address, nullptr);
         return size;
       }},
      {"pool", nullptr,
       [=] {
         const CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = location};
         CUmemoryPool pool = nullptr;
         CALL(cuMemPoolCreate, &pool, &properties);
         CALL(cuMemAllocFromPoolAsync, &address, size, pool, nullptr);
         CALL(cuMemFreeAsync, address, nullptr);
         CALL(cuMemPoolDestroy, pool);
         return size;
       }},
      {"virtual", nullptr,
       [=] {
         const CUmemAllocationProp properties{.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = location};
         CUmemGenericAllocationHandle handle = 0;
         CALL(cuMemAddressReserve, &address, size, 0, 0, 0);
         CALL(cuMemCreate, &handle, size, &properties, 0);
         CALL(cuMemMap, address, size, 0, handle, 0);
         CALL(cuMemRelease, handle);
         CALL(cuMemUnmap, address, size);
         CALL(cuMemAddressFree, address, size);
         return size;
       }},
  };
}

SpaceFigures space_now(const std::string& name) {
  const std::vector<SpaceFigures> spaces = Report::current().ranks().at(0).spaces;
  const auto found = std::ranges::find(spaces, name, &SpaceFigures::name);
  return found == spaces.end() ? SpaceFigures{} : *found;
}

bool check_way(const Way& way, const std::string& device) {
  const std::string layer = device + " " + way.name, space = way.space == nullptr ? device : way.space;
  Bytes given = 0, most = 0, left = 0;
  try {
    const Call call(Layer(layer), Phase::forward);
    given = static_cast<Bytes>(way.allocate());
  } catch (const Error& error) {
    print_check("", absl::StrFormat("%-15s not checked: %s", way.name, error.what()));
    return true;
  }
  for (const LayerFigures& figures : space_now(space).layers) {
    if (figures.name == layer) std::tie(most, left) = std::pair(figures.max_bytes, total(figures.live));
  }
  const bool right = most == given && left == 0;
  print_check("", absl::StrFormat(
                      "%-15s %s", way.name,
                      right ? absl::StrFormat("works: saw %d bytes", given)
                            : absl::StrFormat("WRONG: saw %d of %d bytes, and %d after the free", most, given, left)));
  return right;
}

bool check_device(CUdevice device) {
  const std::string name = absl::StrFormat("cuda:%d", device);
  std::array<char, 256> model{};
  CUcontext context = nullptr;
  CALL(cuDeviceGetName, model.data(), static_cast<int>(model.size()), device);
  CALL(cuDevicePrimaryCtxRetain, &context, device);
  CALL(cuCtxSetCurrent, context);
  end_step();
  const SpaceFigures space = space_now(name);
  print_check(name, absl::StrFormat("%s; its own figure %s", model.data(),
                                    space.reading ? "works: " + format_size(space.reading->charged_bytes) + " in use"
                                                  : "CANNOT be read"));
  bool right = space.reading && !space.sources.empty();
  if (!space.sources.empty()) {
    for (const Way& way : ways_on(device)) right &= check_way(way, name);
  }
  CALL(cuCtxSetCurrent, nullptr);
  CALL(cuDevicePrimaryCtxRelease, device);
  return right;
}

}  // namespace

bool doctor_cuda() {
  const bool wanted = environment_switch("LAYERMEM_CUDA").value_or(true);
  const int version = wanted ? gpu::driver_version() : 0;
  if (version == 0) {
    print_check("CUDA",
                wanted ? std::string("is not checked, because ") + gpu::no_driver : "is switched off by LAYERMEM_CUDA");
    return true;
  }
  const Trial trial;

  int count = 0;
  try {
    CALL(cuInit, 0);
    CALL(cuDeviceGetCount, &count);
  } catch (const Error& error) {
    print_check("CUDA", absl::StrFormat("is not checked, because %s", error.what()));
    return true;
  }
  print_check("CUDA", absl::StrFormat("the driver is for %d.%d, and has %s", version / 1000, version % 1000 / 10,
                                      counted(count, "device")));
  bool right = true;
  for (CUdevice device = 0; device < count; ++device) {
    try {
      right &= check_device(device);
    } catch (const Error& error) {
      print_check(absl::StrFormat("cuda:%d", device), absl::StrFormat("is not checked, because %s", error.what()));
    }
  }
  const std::vector<std::string> notices = Report::current().ranks().at(0).adapter_notices;
  for (const std::string& notice : notices) print_check("CUPTI", notice);
  return (right && notices.empty()) || !environment_switch("LAYERMEM_CUPTI").value_or(true);
}

}  // namespace layermem::cli
