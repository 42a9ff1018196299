// The stand-in driver's devices, contexts, streams and events.
#include "machine.hpp"

#include <dlfcn.h>

#include <cstdio>
#include <utility>

using stand_in::machine;

namespace {

thread_local CUcontext contexts[16];
thread_local int depth = 0;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

CUresult give(auto* output, auto value) {
  *output = value;
  return CUDA_SUCCESS;
}

CUresult end_context(CUcontext context) {
  stand_in::trace_resource(CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING, context);
  for (const auto& [address, allocation] : decltype(machine.allocations)(machine.allocations)) {
    if (allocation.context == context) machine.free(address);
  }
  return give(&context->references, 0);
}

CUresult begin_capture(CUstream stream) {
  machine.capturing.insert(stream);
  return give(&stream->captured_by, stream);
}

CUresult end_capture(CUstream stream, CUgraph* graph) {
  std::erase_if(machine.capturing,
                [&](CUstream each) { return each->captured_by == stream && !(each->captured_by = {}); });
  return give(graph, nullptr);
}

CUresult wait(CUstream stream, CUevent event) {
  if (event->captured_by == nullptr || machine.capturing.empty()) return CUDA_SUCCESS;
  machine.capturing.insert(stream);
  return give(&stream->captured_by, event->captured_by);
}

}  // namespace

CUcontext stand_in::current_context() { return contexts[depth]; }

CUstream stand_in::stream_named(CUstream handle, bool per_thread) {
  static CUstream_st legacy;
  static thread_local CUstream_st own;
  if (handle == CU_STREAM_PER_THREAD || (handle == nullptr && per_thread)) return &own;
  return handle == nullptr || handle == CU_STREAM_LEGACY ? &legacy : handle;
}

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

CUresult cuInit(unsigned /*flags*/) {
  static std::once_flag once;
  std::call_once(once, [] {
    stand_in::log("initialised");
    const char* path = std::getenv("CUDA_INJECTION64_PATH");
    if (void* library = path == nullptr ? nullptr : dlopen(path, RTLD_NOW)) {
      reinterpret_cast<int (*)()>(dlsym(library, "InitializeInjection"))();
    }
    const std::lock_guard lock(machine.mutex);
    machine.initialised = true;
  });
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult /*error*/, const char** name) { return give(name, "an error of the stand-in"); }
CUresult cuGetErrorString(CUresult error, const char** text) { return cuGetErrorName(error, text); }

/// STAND_IN_DRIVER may be another version, or `stub`.
CUresult cuDriverGetVersion(int* version) {
  const char* other = std::getenv("STAND_IN_DRIVER");
  if (other == nullptr) return give(version, CUDA_VERSION);
  return other == std::string("stub") ? CUDA_ERROR_STUB_LIBRARY : give(version, std::stoi(other));
}

CUresult cuDeviceGetCount(int* count) {
  return UNTRACED { return give(count, stand_in::devices); };
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) { return give(device, ordinal); }
CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute /*attribute*/, CUdevice /*device*/) {
  return give(value, 0);
}

CUresult cuDeviceGetName(char* name, int size, CUdevice /*device*/) {
  std::snprintf(name, size, "NVIDIA Stand-in 4GB HBM3");
  return CUDA_SUCCESS;
}

/// STAND_IN_UUIDS has each device's last byte, as in `03 01`. The stand-in NVML knows 00 to 03, and f2.
CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  const char* chosen = std::getenv("STAND_IN_UUIDS");
  const std::string last = std::string(chosen == nullptr ? "00 01" : chosen).substr(std::size_t{3} * device, 2);
  *uuid = {{'\x57', '\x17', '\xd1'}};
  return give(&uuid->bytes[15], static_cast<char>(std::stoi(last, nullptr, 16)));
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* /*flags*/, int* active) {
  return UNTRACED { return give(active, machine.primary[device].references != 0); };
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return UNTRACED {
    if (machine.primary[device].references++ == 0) stand_in::log("context " + std::to_string(device));
    return give(context, &machine.primary[device]);
  };
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
  return TRACED(cuDevicePrimaryCtxRelease_v2, device) {
    return --machine.primary[device].references == 0 ? end_context(&machine.primary[device]) : CUDA_SUCCESS;
  };
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) {
  return TRACED(cuDevicePrimaryCtxReset_v2, device) { return end_context(&machine.primary[device]); };
}

CUresult cuCtxCreate_v2(CUcontext* context, unsigned /*flags*/, CUdevice device) {
  return UNTRACED { return give(context, contexts[++depth] = new CUctx_st{device, 1}); };
}

CUresult cuCtxDestroy_v2(CUcontext context) {
  return TRACED(cuCtxDestroy_v2, context) {
    depth -= contexts[depth] == context ? 1 : 0;
    return end_context(context);
  };
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return UNTRACED { return give(&contexts[depth], context); };
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return UNTRACED { return give(context, contexts[depth]); };
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
  return UNTRACED { return give(&contexts[++depth], context); };
}

CUresult cuCtxPopCurrent_v2(CUcontext* context) {
  return UNTRACED { return give(context, contexts[depth--]); };
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return UNTRACED {
    CUcontext context = contexts[depth];
    return context == nullptr || context->references == 0 ? CUDA_ERROR_INVALID_CONTEXT : give(device, context->device);
  };
}

CUresult cuMemGetInfo_v2(std::size_t* free, std::size_t* total) {
  return UNTRACED {
    if (contexts[depth] == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
    if (!machine.capturing.empty() && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) {
      stand_in::fail("cuMemGetInfo was called during a capture");
    }
    stand_in::take_reading("memory");
    *total = stand_in::capacity;
    return give(free, stand_in::capacity - stand_in::context_bytes - machine.charged[contexts[depth]->device]);
  };
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return UNTRACED { return give(mode, std::exchange(capture_mode, *mode)); };
}

CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) {
  return UNTRACED {
    *stream = new CUstream_st{contexts[depth]};
    stand_in::trace_resource(CUPTI_CBID_RESOURCE_STREAM_CREATED, contexts[depth], *stream);
    return CUDA_SUCCESS;
  };
}

CUresult cuStreamDestroy_v2(CUstream stream) {
  return UNTRACED {
    stand_in::trace_resource(CUPTI_CBID_RESOURCE_STREAM_DESTROY_STARTING, stream->context, stream);
    delete stream;
    return CUDA_SUCCESS;
  };
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  return UNTRACED { return give(event, new CUevent_st); };
}

// The calls that have a second form, in which stream 0 is the thread's own.
#define STREAM_CALLS(form, per_thread)                                                                               \
  CUresult cuStreamBeginCapture_v2##form(CUstream stream, CUstreamCaptureMode mode) {                                \
    return TRACED(cuStreamBeginCapture_v2##form, stream, mode) {                                                     \
      return begin_capture(stand_in::stream_named(stream, per_thread));                                              \
    };                                                                                                               \
  }                                                                                                                  \
  CUresult cuStreamBeginCaptureToGraph##form(CUstream stream, CUgraph graph, const CUgraphNode* nodes,               \
                                             const CUgraphEdgeData* edges, size_t count, CUstreamCaptureMode mode) { \
    return TRACED(cuStreamBeginCaptureToGraph##form, stream, graph, nodes, edges, count, mode) {                     \
      return begin_capture(stand_in::stream_named(stream, per_thread));                                              \
    };                                                                                                               \
  }                                                                                                                  \
  CUresult cuStreamEndCapture##form(CUstream stream, CUgraph* graph) {                                               \
    return TRACED(cuStreamEndCapture##form, stream, graph) {                                                         \
      return end_capture(stand_in::stream_named(stream, per_thread), graph);                                         \
    };                                                                                                               \
  }                                                                                                                  \
  CUresult cuEventRecord##form(CUevent event, CUstream stream) {                                                     \
    return TRACED(cuEventRecord##form, event, stream) {                                                              \
      return give(&event->captured_by, stand_in::stream_named(stream, per_thread)->captured_by);                     \
    };                                                                                                               \
  }                                                                                                                  \
  CUresult cuEventRecordWithFlags##form(CUevent event, CUstream stream, unsigned flags) {                            \
    return TRACED(cuEventRecordWithFlags##form, event, stream, flags) {                                              \
      return give(&event->captured_by, stand_in::stream_named(stream, per_thread)->captured_by);                     \
    };                                                                                                               \
  }                                                                                                                  \
  CUresult cuStreamWaitEvent##form(CUstream stream, CUevent event, unsigned flags) {                                 \
    return TRACED(cuStreamWaitEvent##form, stream, event, flags) {                                                   \
      return wait(stand_in::stream_named(stream, per_thread), event);                                                \
    };                                                                                                               \
  }
STREAM_CALLS(, false)
STREAM_CALLS(_ptsz, true)
}
// NOLINTEND(readability-identifier-naming)
