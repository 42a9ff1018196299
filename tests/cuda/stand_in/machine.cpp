#include "machine.hpp"

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>
#include <fstream>
#include <utility>

namespace stand_in {
namespace {

thread_local bool in_callback = false, fails_next = false;
thread_local void (*before_exit)() = nullptr;

void call_back(CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  in_callback = true;
  if (tracer) tracer(domain, id, data);
  in_callback = false;
}

}  // namespace

Machine& machine = *new Machine;
decltype(tracer) tracer = *new std::remove_reference_t<decltype(tracer)>;

void fail(const std::string& reason) {
  std::fprintf(stderr, "stand-in: %s\n", reason.c_str());
  _exit(99);
}

void log(const std::string& line) {
  if (const char* path = std::getenv("STAND_IN_LOG")) std::ofstream(path, std::ios::app) << line + "\n";
}

void take_reading(const std::string& name) {
  const char* milliseconds = std::getenv("STAND_IN_READING_MS");
  if (milliseconds == nullptr) return;
  const auto ask_python = [](const char* question) {
    const auto function = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, question));
    return function != nullptr && function() != 0;
  };
  log("read " + name + (ask_python("Py_IsInitialized") && ask_python("PyGILState_Check") ? " with the GIL" : ""));
  usleep(1000 * std::stoi(milliseconds));
}

bool Machine::charge(CUdevice device, std::size_t bytes) {
  if (bytes > capacity || (device != on_host && bytes > capacity - context_bytes - charged[device])) return false;
  if (device != on_host) charged[device] += bytes;
  return true;
}

CUresult Machine::allocate(CUdeviceptr* address, Allocation allocation) {
  // By a system call, so that the malloc source does not take it for the host's.
  static const auto start = static_cast<CUdeviceptr>(syscall(SYS_mmap, nullptr, 8 * capacity, PROT_READ | PROT_WRITE,
                                                             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  if (allocation.bytes == 0) return CUDA_ERROR_INVALID_VALUE;
  CUmemoryPool pool = allocation.pool;
  const std::size_t growth = allocation.bytes - (pool ? std::min(allocation.bytes, pool->reserved - pool->used) : 0);
  if (!charge(allocation.device, growth)) return CUDA_ERROR_OUT_OF_MEMORY;
  if (pool != nullptr) pool->used += allocation.bytes, pool->reserved += growth;
  CUdeviceptr place = start;
  for (const auto& [taken, other] : allocations) {
    if (place + allocation.bytes <= taken) break;
    place = (taken + other.bytes + 511) / 512 * 512;
  }
  allocations[*address = place] = allocation;
  return CUDA_SUCCESS;
}

CUresult Machine::free(CUdeviceptr address) {
  const auto node = allocations.extract(address);
  if (node.empty()) return address == 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
  const Allocation& allocation = node.mapped();
  if (allocation.pool != nullptr) {
    allocation.pool->used -= allocation.bytes;
  } else if (allocation.device != on_host) {
    charged[allocation.device] -= allocation.bytes;
  }
  return CUDA_SUCCESS;
}

CUresult untraced(const char* name, const std::function<CUresult()>& body) {
  if (in_callback) fail(std::string(name) + " was called inside a callback");
  const std::lock_guard lock(machine.mutex);
  return machine.initialised ? body() : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult traced(CUpti_CallbackId id, const char* name, const void* parameters, const std::function<CUresult()>& body) {
  if (in_callback) fail(std::string(name) + " was called inside a callback");
  CUresult result = CUDA_SUCCESS;  // which means nothing yet
  std::uint64_t correlation = 0;
  CUpti_CallbackData data{.callbackSite = CUPTI_API_ENTER,
                          .functionName = name,
                          .functionParams = parameters,
                          .functionReturnValue = &result,
                          .context = current_context(),
                          .correlationData = &correlation};
  call_back(CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
  result = std::exchange(fails_next, false) ? CUDA_ERROR_INVALID_VALUE : untraced(name, body);
  if (const auto hook = std::exchange(before_exit, nullptr)) hook();
  data.callbackSite = CUPTI_API_EXIT;
  call_back(CUPTI_CB_DOMAIN_DRIVER_API, id, &data);
  return result;
}

void trace_runtime(CUpti_CallbackId id, CUpti_ApiCallbackSite site, const void* parameters) {
  const CUpti_CallbackData data{.callbackSite = site, .functionParams = parameters};
  call_back(CUPTI_CB_DOMAIN_RUNTIME_API, id, &data);
}

void trace_resource(CUpti_CallbackId id, CUcontext context, CUstream stream) {
  const CUpti_ResourceData data{.context = context, .resourceHandle = {.stream = stream}};
  call_back(CUPTI_CB_DOMAIN_RESOURCE, id, &data);
}

}  // namespace stand_in

// For test programs. Each holds for the thread's next traced call.
extern "C" void stand_in_fail_next() { stand_in::fails_next = true; }
extern "C" void stand_in_before_exit(void (*hook)()) { stand_in::before_exit = hook; }
