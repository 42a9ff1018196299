// A stand-in for as much of cudart as the example and PyTorch use, on the stand-in driver. Kernels do nothing.
#include "machine.hpp"

#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <cstring>
#include <utility>

namespace {

thread_local int current_device = 0;
thread_local cudaError_t last_error = cudaSuccess;
unsigned long long captures = 0;

/// The two kinds of error have the same numbers.
cudaError_t checked(CUresult result) {
  return result == CUDA_SUCCESS ? cudaSuccess : last_error = static_cast<cudaError_t>(result);
}

cudaError_t give(auto* output, auto value) {
  *output = value;
  return cudaSuccess;
}

/// Like the real one, it makes a context wherever it is first used.
void use_device() {
  static std::once_flag once[stand_in::devices];
  static CUcontext contexts[stand_in::devices];
  cuInit(0);
  std::call_once(once[current_device], cuDevicePrimaryCtxRetain, &contexts[current_device], current_device);
  cuCtxSetCurrent(contexts[current_device]);
}

template <class... Parameters, class... Arguments>
cudaError_t in_context(CUresult (*function)(Parameters...), Arguments... arguments) {
  use_device();
  return checked(function((Parameters)arguments...));  // NOLINT(google-readability-casting)
}

/// As in the real one, the parameters of a traced call lie in the frame of the function that the program called.
class TracedCall {
 public:
  explicit TracedCall(CUpti_CallbackId id) : id_(id) { stand_in::trace_runtime(id_, CUPTI_API_ENTER, this); }
  ~TracedCall() { stand_in::trace_runtime(id_, CUPTI_API_EXIT, this); }
  TracedCall(const TracedCall&) = delete;
  TracedCall& operator=(const TracedCall&) = delete;

 private:
  CUpti_CallbackId id_;
};

int unsupported() { return CUDA_ERROR_NOT_SUPPORTED; }

}  // namespace

// NOLINTBEGIN(readability-*)
extern "C" {

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }
const char* cudaGetErrorString(cudaError_t) { return "an error of the stand-in"; }
cudaError_t cudaDriverGetVersion(int* version) { return give(version, CUDA_VERSION); }
cudaError_t cudaGetDevice(int* device) { return give(device, current_device); }
cudaError_t cudaGetDeviceCount(int* count) { return cuInit(0), give(count, stand_in::devices); }

cudaError_t cudaSetDevice(int device) {
  if (device >= stand_in::devices) return checked(CUDA_ERROR_INVALID_DEVICE);
  current_device = device;
  use_device();
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  CUuuid uuid{};
  cuDeviceGetUuid_v2(&uuid, device);
  return give(properties, cudaDeviceProp{.name = "Stand-in",
                                         .uuid = uuid,
                                         .totalGlobalMem = stand_in::capacity,
                                         .sharedMemPerBlock = 49152,
                                         .warpSize = 32,
                                         .maxThreadsPerBlock = 1024,
                                         .maxThreadsDim = {1024, 1024, 64},
                                         .maxGridSize = {INT32_MAX, 65535, 65535},
                                         .major = 9,
                                         .multiProcessorCount = 8,
                                         .maxThreadsPerMultiProcessor = 2048});
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, unsigned long long,
                                             cudaDriverEntryPointQueryResult* status) {
  *function = dlsym(RTLD_DEFAULT, name);
  if (*function == nullptr) *function = reinterpret_cast<void*>(unsupported);
  return status == nullptr ? cudaSuccess : give(status, cudaDriverEntryPointSuccess);
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  stand_in::log("cudaMemGetInfo");
  return in_context(cuMemGetInfo, free, total);
}

[[gnu::no_sanitize_address]] cudaError_t cudaMalloc(void** address, size_t bytes) {
  const TracedCall call(CUPTI_RUNTIME_TRACE_CBID_cudaMalloc_v3020);
  return in_context(cuMemAlloc, address, bytes);
}
cudaError_t cudaFree(void* address) { return in_context(cuMemFree, address); }
cudaError_t cudaMallocHost(void** address, size_t bytes) { return in_context(cuMemHostAlloc, address, bytes, 0); }
cudaError_t cudaHostAlloc(void** address, size_t bytes, unsigned) { return cudaMallocHost(address, bytes); }
cudaError_t cudaFreeHost(void* address) { return in_context(cuMemFreeHost, address); }
cudaError_t cudaHostRegister(void* address, size_t bytes, unsigned) {
  return in_context(cuMemHostRegister, address, bytes, 0);
}
cudaError_t cudaHostUnregister(void* address) { return in_context(cuMemHostUnregister, address); }
cudaError_t cudaMallocManaged(void** address, size_t bytes, unsigned flags) {
  return in_context(cuMemAllocManaged, address, bytes, flags);
}
cudaError_t cudaMallocAsync(void** address, size_t bytes, cudaStream_t stream) {
  return in_context(cuMemAllocAsync, address, bytes, stream);
}
cudaError_t cudaFreeAsync(void* address, cudaStream_t stream) { return in_context(cuMemFreeAsync, address, stream); }
cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t* pool, int device) {
  return in_context(cuDeviceGetDefaultMemPool, pool, device);
}
cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
  return in_context(cuMemPoolGetAttribute, pool, attribute, value);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind, cudaStream_t) {
  std::memmove(to, from, bytes);
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int) {
  return in_context(cuStreamCreate, stream, flags);
}
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  return in_context(cuEventCreate, event, flags);
}
cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) { return give(least, 0), give(greatest, -3); }
cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) { return give(can, 0); }

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  ++captures;
  return in_context(cuStreamBeginCapture, stream, mode);
}
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const cudaError_t result = in_context(cuStreamEndCapture, stream, graph);
  *graph = reinterpret_cast<cudaGraph_t>(&captures);  // PyTorch takes null for a failure
  return result;
}
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  const bool is_captured = stand_in::stream_named(stream, false)->captured_by != nullptr;
  return give(status, is_captured ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone);
}
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
                                     cudaGraph_t*, const cudaGraphNode_t**,
#if CUDA_VERSION >= 13000
                                     const cudaGraphEdgeData**,
#endif
                                     size_t*) {
  if (id != nullptr) *id = captures;
  return cudaStreamIsCapturing(stream, status);
}
cudaError_t cudaGraphGetNodes(cudaGraph_t, cudaGraphNode_t*, size_t* count) { return give(count, 1); }

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) { return give(value, 1); }
cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int, size_t, unsigned) {
  return give(blocks, 1);
}
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  return give(attributes, cudaFuncAttributes{.maxThreadsPerBlock = 1024, .ptxVersion = 90, .binaryVersion = 90});
}
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void*) {
  return give(attributes, cudaPointerAttributes{.type = cudaMemoryTypeUnregistered});
}
}
// NOLINTEND(readability-*)

DOES_NOTHING(__cudaGetKernel)
DOES_NOTHING(__cudaLaunchKernel)
DOES_NOTHING(__cudaPopCallConfiguration)
DOES_NOTHING(__cudaPushCallConfiguration)
DOES_NOTHING(cudaDeviceGetGraphMemAttribute)
DOES_NOTHING(cudaDeviceSynchronize)
DOES_NOTHING(cudaEventDestroy)
DOES_NOTHING(cudaEventElapsedTime)
DOES_NOTHING(cudaEventQuery)
DOES_NOTHING(cudaEventRecord)
DOES_NOTHING(cudaEventRecordWithFlags)
DOES_NOTHING(cudaEventSynchronize)
DOES_NOTHING(cudaFuncSetAttribute)
DOES_NOTHING(cudaGraphDestroy)
DOES_NOTHING(cudaGraphExecDestroy)
DOES_NOTHING(cudaGraphInstantiateWithFlags)
DOES_NOTHING(cudaGraphLaunch)
DOES_NOTHING(cudaLaunchKernel)
DOES_NOTHING(cudaLaunchKernelExC)
DOES_NOTHING(cudaMemcpy)
DOES_NOTHING(cudaMemPoolSetAttribute)
DOES_NOTHING(cudaMemsetAsync)
DOES_NOTHING(cudaStreamSynchronize)
DOES_NOTHING(cudaStreamWaitEvent)
DOES_NOTHING(cudaThreadExchangeStreamCaptureMode)
