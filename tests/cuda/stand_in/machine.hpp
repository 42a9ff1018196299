// The machine that the stand-in driver pretends to have: two devices that compute nothing.
#pragma once

#include <cupti.h>

#include <functional>
#include <map>
#include <mutex>
#include <set>
#include <string>

// NOLINTBEGIN(readability-identifier-naming): cuda.h names them
struct CUctx_st {
  CUdevice device = 0;
  int references = 0;
};
struct CUstream_st {
  CUcontext context = nullptr;
  CUstream captured_by = nullptr;
};
struct CUevent_st {
  CUstream captured_by = nullptr;
};
struct CUmemPoolHandle_st {
  CUdevice device = 0;
  std::size_t used = 0, reserved = 0;  // it never shrinks
};
// NOLINTEND(readability-identifier-naming)

namespace stand_in {

constexpr int devices = 2;
constexpr CUdevice on_host = -1;
/// A device charges this for a context, and exactly what was asked for on top.
constexpr std::size_t context_bytes = std::size_t{300} << 20U, capacity = std::size_t{4} << 30U;

struct Allocation {
  std::size_t bytes;
  CUdevice device = on_host;
  CUcontext context = nullptr;
  CUmemoryPool pool = nullptr;
};

struct Machine {
  std::recursive_mutex mutex;
  bool initialised = false;
  CUctx_st primary[devices] = {{0}, {1}};
  CUmemPoolHandle_st default_pools[devices] = {{0}, {1}};
  std::map<CUmemAllocationType, CUmemPoolHandle_st> pools_off_devices;
  std::size_t charged[devices] = {};
  std::map<CUdeviceptr, Allocation> allocations;
  std::set<CUstream> capturing;

  /// The lowest free address is taken, so one that was just freed comes back at once.
  CUresult allocate(CUdeviceptr* address, Allocation allocation);
  CUresult free(CUdeviceptr address);
  [[nodiscard]] bool charge(CUdevice device, std::size_t bytes);
};
extern Machine& machine;

CUcontext current_context();
CUstream stream_named(CUstream handle, bool per_thread);

/// Ends the process, which fails the test.
[[noreturn]] void fail(const std::string& reason);
/// Appends a line to the file that STAND_IN_LOG names.
void log(const std::string& line);

/// With STAND_IN_READING_MS, it takes that long, and is logged with whether its thread holds Python's lock.
void take_reading(const std::string& name);

/// The stand-in CUPTI sets it.
extern std::function<void(CUpti_CallbackDomain, CUpti_CallbackId, const void*)>& tracer;

/// Every call of the driver goes through one of these.
CUresult untraced(const char* name, const std::function<CUresult()>& body);
CUresult traced(CUpti_CallbackId id, const char* name, const void* parameters, const std::function<CUresult()>& body);
void trace_runtime(CUpti_CallbackId id, CUpti_ApiCallbackSite site, const void* parameters);
void trace_resource(CUpti_CallbackId id, CUcontext context, CUstream stream = nullptr);

struct Traced {
  CUpti_CallbackId id;
  const char* name;
  const void* parameters;

  CUresult operator+(const std::function<CUresult()>& body) const {
    return parameters == nullptr ? untraced(name, body) : traced(id, name, parameters, body);
  }
};

/// It lives to the end of the expression that holds the call.
const void* address_of(const auto& temporary) { return &temporary; }

}  // namespace stand_in

// Each is followed by the call's body, in braces.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define TRACED(name, ...) \
  stand_in::Traced{CUPTI_DRIVER_TRACE_CBID_##name, #name, stand_in::address_of(name##_params{__VA_ARGS__})} + [&]
#define UNTRACED stand_in::Traced{0, __func__, nullptr} + [&]
// NOLINTEND(bugprone-macro-parentheses)

/// Defines a function that succeeds, whatever its arguments are.
#define DOES_NOTHING(name)              \
  int does_nothing_##name() asm(#name); \
  int does_nothing_##name() { return 0; }
