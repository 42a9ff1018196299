// What each of the driver's calls means. Outputs are valid only as a call exits, and only if it has succeeded.
#include "sources/cuda/source.hpp"

#include <cupti.h>

#include <array>
#include <string_view>

namespace layermem::gpu {
namespace {

using Key = Allocations::Key;

template <class Handle>
Key key(Handle handle) {
  if constexpr (std::is_pointer_v<Handle>) {
    return reinterpret_cast<Key>(handle);
  } else {
    return handle;
  }
}

struct Site {
  Seen& seen;
  const CUpti_CallbackData& data;
  bool per_thread;  // whether stream 0 is the thread's own

  [[nodiscard]] bool entering() const { return data.callbackSite == CUPTI_API_ENTER; }
  [[nodiscard]] bool ended_with(CUresult result) const {
    return !entering() && *static_cast<const CUresult*>(data.functionReturnValue) == result;
  }
  [[nodiscard]] bool succeeded() const { return ended_with(CUDA_SUCCESS); }
  [[nodiscard]] layermem_space device() const { return space_of(data.context); }

  [[nodiscard]] Key stream(CUstream handle) const {
    static thread_local const char own_stream = 0;
    return handle == CU_STREAM_PER_THREAD || (handle == nullptr && per_thread) ? key(&own_stream) : key(handle);
  }

  /// Returns whether the memory was had. A request that there was no room for is reported.
  [[nodiscard]] bool got(layermem_space space, std::size_t bytes) const {
    if (ended_with(CUDA_ERROR_OUT_OF_MEMORY)) {
      seen.allocations.watch(space);
      report(layermem_on_system_alloc_from, space, nullptr, bytes, Caller::of_this_thread().address());
    }
    return succeeded();
  }

  template <class Address>
  void allocates(const Address* address, std::size_t bytes, layermem_space space, bool of_context = true) const {
    if (entering() || !got(space, bytes)) return;
    seen.graphs.forget_node(key(*address));
    seen.allocations.add(key(*address), bytes, space, of_context ? data.context : nullptr);
  }

  /// Calls `free` as the call begins, and takes that back if the call fails.
  template <class Free>
  void frees(Free&& free) const {
    // A plain pointer, because memory is freed until a thread's very end.
    static thread_local Allocations::Undo* pending = nullptr;
    const std::unique_ptr<Allocations::Undo> undo(std::exchange(pending, nullptr));
    if (entering()) pending = new Allocations::Undo(free());
    if (!entering() && !succeeded() && undo && *undo) (*undo)();
  }
};

layermem_space space_at(const CUmemLocation& location) {
  return location.type == CU_MEM_LOCATION_TYPE_DEVICE ? LAYERMEM_CUDA(location.id) : LAYERMEM_PINNED;
}

layermem_space space_at(const CUmemLocation& location, CUmemAllocationType type) {
  return type == CU_MEM_ALLOCATION_TYPE_PINNED ? space_at(location) : LAYERMEM_MANAGED;
}

// Plain memory

void plain(const Site& at, const auto& call) { at.allocates(call.dptr, call.bytesize, at.device()); }
void managed(const Site& at, const auto& call) { at.allocates(call.dptr, call.bytesize, LAYERMEM_MANAGED); }
void pinned(const Site& at, const auto& call) { at.allocates(call.pp, call.bytesize, LAYERMEM_PINNED); }
void registered(const Site& at, const auto& call) { at.allocates(&call.p, call.bytesize, LAYERMEM_PINNED); }

void pitched(const Site& at, const auto& call) {
  at.allocates(call.dptr, (at.succeeded() ? *call.pPitch : call.WidthInBytes) * call.Height, at.device());
}

void free_device(const Site& at, const auto& call) {
  at.frees([&] {
    return at.seen.graphs.free_node(call.dptr) ? Allocations::Undo() : at.seen.allocations.free(call.dptr, at.device());
  });
}

void free_host(const Site& at, const auto& call) {
  at.frees([&] { return at.seen.allocations.free(key(call.p), LAYERMEM_PINNED); });
}

// Stream order and pools

void in_stream_order(const Site& at, const auto& call, const layermem_space* pool) {
  if (at.entering()) return;
  const auto stream = at.seen.streams.find(call.hStream);
  const layermem_space space = pool != nullptr ? *pool : stream != at.seen.streams.end() ? stream->second : at.device();
  if (at.seen.graphs.is_captured(at.stream(call.hStream))) {
    if (at.succeeded()) at.seen.graphs.add_node(*call.dptr, call.bytesize, space);
    return;
  }
  at.allocates(call.dptr, call.bytesize, space, false);
  at.seen.spaces_with_stream_order.insert(space);
}

void from_own_pool(const Site& at, const auto& call) { in_stream_order(at, call, nullptr); }

void from_pool(const Site& at, const auto& call) {
  const auto pool = at.seen.pools.find(call.pool);
  in_stream_order(at, call, pool == at.seen.pools.end() ? nullptr : &pool->second);
}

void free_in_stream_order(const Site& at, const auto& call) {
  if (!at.seen.graphs.is_captured(at.stream(call.hStream))) return free_device(at, call);
  if (at.succeeded()) at.seen.graphs.free_node(call.dptr);
}

void create_pool(const Site& at, const auto& call) {
  if (at.succeeded()) at.seen.pools[*call.pool] = space_at(call.poolProps->location, call.poolProps->allocType);
}

void default_pool(const Site& at, const auto& call) {
  if (at.succeeded()) at.seen.pools[*call.pool_out] = LAYERMEM_CUDA(call.dev);
}

void pool_at(const Site& at, const CUmemoryPool* pool, const auto& call) {
  if (at.succeeded()) at.seen.pools[*pool] = space_at(*call.location, call.type);
}

void default_pool_at(const Site& at, const auto& call) { pool_at(at, call.pool_out, call); }
void current_pool_at(const Site& at, const auto& call) { pool_at(at, call.pool, call); }

/// It may be another device's than the stream's that then allocates from it.
void current_pool(const Site& at, const auto& call) {
  if (at.succeeded()) at.seen.pools.try_emplace(*call.pool, LAYERMEM_CUDA(call.dev));
}

void destroy_pool(const Site& at, const auto& call) {
  at.frees([&]() -> Allocations::Undo {
    const auto node = at.seen.pools.extract(call.pool);
    if (node.empty()) return {};
    return [&pools = at.seen.pools, handle = call.pool, space = node.mapped()] { pools[handle] = space; };
  });
}

// Virtual memory

void create(const Site& at, const auto& call) {
  if (at.entering() || call.prop == nullptr) return;
  const layermem_space space = space_at(call.prop->location);
  const std::size_t earlier =
      at.ended_with(CUDA_ERROR_OUT_OF_MEMORY) ? at.seen.allocations.take_back_unmapped(space) : 0;
  if (at.got(space, earlier + call.size)) at.seen.allocations.create(*call.handle, call.size, space);
}

void retain(const Site& at, const auto& call) {
  if (at.succeeded()) at.seen.allocations.retain(*call.handle, key(call.addr));
}

void release(const Site& at, const auto& call) {
  at.frees([&] { return at.seen.allocations.release(call.handle); });
}

void map(const Site& at, const auto& call) {
  if (at.succeeded()) at.seen.allocations.map(call.ptr, call.size, call.handle);
}

void unmap(const Site& at, const auto& call) {
  at.frees([&] { return at.seen.allocations.unmap(call.ptr, call.size); });
}

// Arrays

void add_array(const Site& at, const auto* handle, const CUDA_ARRAY3D_DESCRIPTOR& shape, unsigned levels) {
  const std::size_t bytes = estimated_bytes(shape, levels);
  if (!at.got(at.device(), bytes)) return;
  layermem_notice("the sizes of CUDA arrays are estimated from their shapes, and compressed ones are left out");
  at.seen.allocations.add_by_handle(key(*handle), bytes, at.device(), at.data.context);
}

void array(const Site& at, const auto& call) {
  if (const auto* shape = call.pAllocateArray) {
    add_array(at, call.pHandle, {shape->Width, shape->Height, 0, shape->Format, shape->NumChannels, 0}, 1);
  }
}

void array_3d(const Site& at, const auto& call) {
  if (call.pAllocateArray != nullptr) add_array(at, call.pHandle, *call.pAllocateArray, 1);
}

void mipmap(const Site& at, const auto& call) {
  if (call.pMipmappedArrayDesc != nullptr) add_array(at, call.pHandle, *call.pMipmappedArrayDesc, call.numMipmapLevels);
}

void destroy_array(const Site& at, const auto& call) {
  at.frees([&] { return at.seen.allocations.free(key(call.hArray), at.device()); });
}

void destroy_mipmap(const Site& at, const auto& call) {
  at.frees([&] { return at.seen.allocations.free(key(call.hMipmappedArray), at.device()); });
}

// Graphs

void begin_capture(const Site& at, const auto& call) {
  if (at.succeeded()) at.seen.graphs.begin_capture(at.stream(call.hStream));
}

/// A capture that has been invalidated ends with an error.
void end_capture(const Site& at, const auto& call) {
  if (!at.entering() && !at.ended_with(CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD)) {
    at.seen.graphs.end_capture(at.stream(call.hStream));
  }
}

void record_event(const Site& at, const auto& call) {
  if (at.succeeded()) at.seen.graphs.record(key(call.hEvent), at.stream(call.hStream));
}

void wait_for_event(const Site& at, const auto& call) {
  if (at.succeeded()) at.seen.graphs.wait(at.stream(call.hStream), key(call.hEvent));
}

void add_graph_memory(const Site& at, const auto& node) {
  at.seen.graphs.add_node(node.dptr, node.bytesize, space_at(node.poolProps.location));
}

void alloc_node(const Site& at, const auto& call) {
  if (at.succeeded()) add_graph_memory(at, *call.nodeParams);
}

void free_node(const Site& at, const auto& call) {
  if (at.succeeded()) at.seen.graphs.free_node(call.dptr);
}

void any_node(const Site& at, const auto& call) {
  if (!at.succeeded()) return;
  if (call.nodeParams->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) add_graph_memory(at, call.nodeParams->alloc);
  if (call.nodeParams->type == CU_GRAPH_NODE_TYPE_MEM_FREE) at.seen.graphs.free_node(call.nodeParams->free.dptr);
}

// Pasting keeps cuda.h's macros from turning a name into that of a later version.
#define CALL(name, meaning)                                                                 \
  DriverCall {                                                                              \
    CUPTI_DRIVER_TRACE_CBID_##name, #name, [](Seen& seen, const CUpti_CallbackData& data) { \
      meaning({seen, data, std::string_view(#name).ends_with("_ptsz")},                     \
              *static_cast<const name##_params*>(data.functionParams));                     \
    }                                                                                       \
  }

const std::array calls{
    CALL(cuMemAlloc_v2, plain),
    CALL(cuMemAllocPitch_v2, pitched),
    CALL(cuMemAllocManaged, managed),
    CALL(cuMemFree_v2, free_device),
    CALL(cuMemAllocHost_v2, pinned),
    CALL(cuMemHostAlloc, pinned),
    CALL(cuMemFreeHost, free_host),
    CALL(cuMemHostRegister, registered),
    CALL(cuMemHostRegister_v2, registered),
    CALL(cuMemHostUnregister, free_host),
    CALL(cuMemAllocAsync, from_own_pool),
    CALL(cuMemAllocAsync_ptsz, from_own_pool),
    CALL(cuMemAllocFromPoolAsync, from_pool),
    CALL(cuMemAllocFromPoolAsync_ptsz, from_pool),
    CALL(cuMemFreeAsync, free_in_stream_order),
    CALL(cuMemFreeAsync_ptsz, free_in_stream_order),
    CALL(cuMemPoolCreate, create_pool),
    CALL(cuDeviceGetDefaultMemPool, default_pool),
    CALL(cuDeviceGetMemPool, current_pool),
#if CUDA_VERSION >= 13000
    CALL(cuMemGetDefaultMemPool, default_pool_at),
    CALL(cuMemGetMemPool, current_pool_at),
#endif
    CALL(cuMemPoolDestroy, destroy_pool),
    CALL(cuMemCreate, create),
    CALL(cuMemRetainAllocationHandle, retain),
    CALL(cuMemRelease, release),
    CALL(cuMemMap, map),
    CALL(cuMemUnmap, unmap),
    CALL(cuArrayCreate_v2, array),
    CALL(cuArray3DCreate_v2, array_3d),
    CALL(cuMipmappedArrayCreate, mipmap),
    CALL(cuArrayDestroy, destroy_array),
    CALL(cuMipmappedArrayDestroy, destroy_mipmap),
    CALL(cuStreamBeginCapture_v2, begin_capture),
    CALL(cuStreamBeginCapture_v2_ptsz, begin_capture),
    CALL(cuStreamEndCapture, end_capture),
    CALL(cuStreamEndCapture_ptsz, end_capture),
    CALL(cuEventRecord, record_event),
    CALL(cuEventRecord_ptsz, record_event),
    CALL(cuEventRecordWithFlags, record_event),
    CALL(cuEventRecordWithFlags_ptsz, record_event),
    CALL(cuStreamWaitEvent, wait_for_event),
    CALL(cuStreamWaitEvent_ptsz, wait_for_event),
    CALL(cuGraphAddMemAllocNode, alloc_node),
    CALL(cuGraphAddMemFreeNode, free_node),
    CALL(cuStreamBeginCaptureToGraph, begin_capture),
    CALL(cuStreamBeginCaptureToGraph_ptsz, begin_capture),
    CALL(cuGraphAddNode, any_node),
    CALL(cuGraphAddNode_v2, any_node),
};

}  // namespace

std::span<const DriverCall> driver_calls() { return calls; }

/// A primary context ends only at its last release, so the calls that may end one do not say whether they did.
void on_resource(Seen& seen, CUpti_CallbackId id, const CUpti_ResourceData& resource) {
  if (id == CUPTI_CBID_RESOURCE_STREAM_CREATED)
    seen.streams[resource.resourceHandle.stream] = space_of(resource.context);
  if (id == CUPTI_CBID_RESOURCE_STREAM_DESTROY_STARTING) seen.streams.erase(resource.resourceHandle.stream);
  if (id == CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING && resource.context != nullptr) {
    seen.allocations.end_context(resource.context);
  }
}

}  // namespace layermem::gpu
