// The stand-in driver's ways to allocate.
#include "machine.hpp"

using stand_in::current_context, stand_in::machine, stand_in::on_host;

namespace {

struct Physical {
  std::size_t bytes;
  CUdevice device;
  int references = 1;  // handles and mappings
};
std::map<CUmemGenericAllocationHandle, Physical>& physicals = *new std::map<CUmemGenericAllocationHandle, Physical>;
std::map<CUdeviceptr, CUmemGenericAllocationHandle>& mappings =
    *new std::map<CUdeviceptr, CUmemGenericAllocationHandle>;

CUdevice device_at(const CUmemLocation& location) {
  return location.type == CU_MEM_LOCATION_TYPE_DEVICE ? location.id : on_host;
}

CUresult in_context(auto* address, std::size_t bytes, bool on_device = true) {
  CUcontext context = current_context();
  if (context == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  return machine.allocate(reinterpret_cast<CUdeviceptr*>(address),
                          {bytes, on_device ? context->device : on_host, context});
}

CUresult free_handle(const void* handle) { return machine.free(reinterpret_cast<CUdeviceptr>(handle)); }

/// A graph's memory is charged only once it is launched, which is never.
CUresult for_graph(CUdeviceptr* address, std::size_t bytes) { return machine.allocate(address, {bytes}); }

CUresult in_stream_order(CUdeviceptr* address, std::size_t bytes, CUmemoryPool pool, CUstream stream) {
  if (stream->captured_by != nullptr) return for_graph(address, bytes);
  if (pool == nullptr) pool = &machine.default_pools[(stream->context ? stream->context : current_context())->device];
  return machine.allocate(address, {bytes, pool->device, nullptr, pool});
}

CUresult add_node(CUgraphNodeParams& node) {
  if (node.type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) return for_graph(&node.alloc.dptr, node.alloc.bytesize);
  return node.type == CU_GRAPH_NODE_TYPE_MEM_FREE ? machine.free(node.free.dptr) : CUDA_SUCCESS;
}

CUresult drop_reference(CUmemGenericAllocationHandle handle) {
  const auto found = physicals.find(handle);
  if (found == physicals.end()) return CUDA_ERROR_INVALID_VALUE;
  if (--found->second.references != 0) return CUDA_SUCCESS;
  if (found->second.device != on_host) machine.charged[found->second.device] -= found->second.bytes;
  physicals.erase(found);
  return CUDA_SUCCESS;
}

}  // namespace

#undef cuMemHostRegister
#undef cuGraphAddNode

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

CUresult cuMemAlloc_v2(CUdeviceptr* address, size_t bytes) {
  return TRACED(cuMemAlloc_v2, address, bytes) { return in_context(address, bytes); };
}

CUresult cuMemAllocPitch_v2(CUdeviceptr* address, size_t* pitch, size_t width, size_t height, unsigned element) {
  return TRACED(cuMemAllocPitch_v2, address, pitch, width, height, element) {
    return in_context(address, (*pitch = (width + 511) / 512 * 512) * height);
  };
}

CUresult cuMemAllocManaged(CUdeviceptr* address, size_t bytes, unsigned flags) {
  return TRACED(cuMemAllocManaged, address, bytes, flags) { return in_context(address, bytes, false); };
}

CUresult cuMemFree_v2(CUdeviceptr address) {
  return TRACED(cuMemFree_v2, address) { return machine.free(address); };
}

CUresult cuMemAllocHost_v2(void** address, size_t bytes) {
  return TRACED(cuMemAllocHost_v2, address, bytes) { return in_context(address, bytes, false); };
}

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned flags) {
  return TRACED(cuMemHostAlloc, address, bytes, flags) { return in_context(address, bytes, false); };
}

CUresult cuMemFreeHost(void* address) {
  return TRACED(cuMemFreeHost, address) { return free_handle(address); };
}

CUresult cuMemHostRegister(void* address, size_t bytes, unsigned flags) {
  return TRACED(cuMemHostRegister, address, bytes, flags) { return CUDA_SUCCESS; };
}

CUresult cuMemHostRegister_v2(void* address, size_t bytes, unsigned flags) {
  return TRACED(cuMemHostRegister_v2, address, bytes, flags) { return CUDA_SUCCESS; };
}

CUresult cuMemHostUnregister(void* address) {
  return TRACED(cuMemHostUnregister, address) { return CUDA_SUCCESS; };
}

// Stream order and pools

#define STREAM_CALLS(form, per_thread)                                                                             \
  CUresult cuMemAllocAsync##form(CUdeviceptr* address, size_t bytes, CUstream stream) {                            \
    return TRACED(cuMemAllocAsync##form, address, bytes, stream) {                                                 \
      return in_stream_order(address, bytes, nullptr, stand_in::stream_named(stream, per_thread));                 \
    };                                                                                                             \
  }                                                                                                                \
  CUresult cuMemAllocFromPoolAsync##form(CUdeviceptr* address, size_t bytes, CUmemoryPool pool, CUstream stream) { \
    return TRACED(cuMemAllocFromPoolAsync##form, address, bytes, pool, stream) {                                   \
      return in_stream_order(address, bytes, pool, stand_in::stream_named(stream, per_thread));                    \
    };                                                                                                             \
  }                                                                                                                \
  CUresult cuMemFreeAsync##form(CUdeviceptr address, CUstream stream) {                                            \
    return TRACED(cuMemFreeAsync##form, address, stream) { return machine.free(address); };                        \
  }
STREAM_CALLS(, false)
STREAM_CALLS(_ptsz, true)

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* properties) {
  return TRACED(cuMemPoolCreate, pool, properties) {
    *pool = new CUmemPoolHandle_st{device_at(properties->location)};
    return CUDA_SUCCESS;
  };
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool* pool, CUdevice device) {
  return TRACED(cuDeviceGetDefaultMemPool, pool, device) {
    *pool = &machine.default_pools[device];
    return CUDA_SUCCESS;
  };
}

CUresult cuDeviceGetMemPool(CUmemoryPool* pool, CUdevice device) {
  return TRACED(cuDeviceGetMemPool, pool, device) {
    *pool = &machine.default_pools[device];
    return CUDA_SUCCESS;
  };
}

#if CUDA_VERSION >= 13000
#define POOL_AT(name)                                                                                        \
  CUresult name(CUmemoryPool* pool, CUmemLocation* location, CUmemAllocationType type) {                     \
    return TRACED(name, pool, location, type) {                                                              \
      *pool = type == CU_MEM_ALLOCATION_TYPE_PINNED && device_at(*location) != on_host                       \
                  ? &machine.default_pools[location->id]                                                     \
                  : &machine.pools_off_devices.try_emplace(type, CUmemPoolHandle_st{on_host}).first->second; \
      return CUDA_SUCCESS;                                                                                   \
    };                                                                                                       \
  }
POOL_AT(cuMemGetDefaultMemPool)
POOL_AT(cuMemGetMemPool)
#endif

CUresult cuMemPoolDestroy(CUmemoryPool pool) {
  return TRACED(cuMemPoolDestroy, pool) {
    if (pool->device != on_host) machine.charged[pool->device] -= pool->reserved;
    delete pool;
    return CUDA_SUCCESS;
  };
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void* value) {
  return UNTRACED {
    *static_cast<cuuint64_t*>(value) = attribute == CU_MEMPOOL_ATTR_USED_MEM_CURRENT ? pool->used : pool->reserved;
    return CUDA_SUCCESS;
  };
}

// Virtual memory

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t /*alignment*/, CUdeviceptr /*wish*/,
                             unsigned long long /*flags*/) {
  return UNTRACED { return machine.allocate(address, {std::min(bytes, stand_in::capacity)}); };
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t /*bytes*/) {
  return UNTRACED { return machine.free(address); };
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes, const CUmemAllocationProp* properties,
                     unsigned long long flags) {
  return TRACED(cuMemCreate, handle, bytes, properties, flags) {
    if (!machine.charge(device_at(properties->location), bytes)) return CUDA_ERROR_OUT_OF_MEMORY;
    for (*handle = 1; physicals.contains(*handle);) ++*handle;
    physicals[*handle] = {bytes, device_at(properties->location)};
    return CUDA_SUCCESS;
  };
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* address) {
  return TRACED(cuMemRetainAllocationHandle, handle, address) {
    *handle = std::prev(mappings.upper_bound(reinterpret_cast<CUdeviceptr>(address)))->second;
    ++physicals.at(*handle).references;
    return CUDA_SUCCESS;
  };
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  return TRACED(cuMemRelease, handle) { return drop_reference(handle); };
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long flags) {
  return TRACED(cuMemMap, address, bytes, offset, handle, flags) {
    ++physicals.at(mappings[address] = handle).references;
    return CUDA_SUCCESS;
  };
}

CUresult cuMemSetAccess(CUdeviceptr /*address*/, size_t /*bytes*/, const CUmemAccessDesc* /*access*/,
                        size_t /*count*/) {
  return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
  return TRACED(cuMemUnmap, address, bytes) {
    std::erase_if(mappings, [&](const auto& each) {
      return each.first - address < bytes && drop_reference(each.second) == CUDA_SUCCESS;
    });
    return CUDA_SUCCESS;
  };
}

// Arrays, for which the stand-in charges one byte

CUresult cuArrayCreate_v2(CUarray* array, const CUDA_ARRAY_DESCRIPTOR* shape) {
  return TRACED(cuArrayCreate_v2, array, shape) { return in_context(array, 1); };
}

CUresult cuArray3DCreate_v2(CUarray* array, const CUDA_ARRAY3D_DESCRIPTOR* shape) {
  return TRACED(cuArray3DCreate_v2, array, shape) { return in_context(array, 1); };
}

CUresult cuMipmappedArrayCreate(CUmipmappedArray* array, const CUDA_ARRAY3D_DESCRIPTOR* shape, unsigned levels) {
  return TRACED(cuMipmappedArrayCreate, array, shape, levels) { return in_context(array, 1); };
}

CUresult cuArrayDestroy(CUarray array) {
  return TRACED(cuArrayDestroy, array) { return free_handle(array); };
}

CUresult cuMipmappedArrayDestroy(CUmipmappedArray array) {
  return TRACED(cuMipmappedArrayDestroy, array) { return free_handle(array); };
}

// Graphs

CUresult cuGraphCreate(CUgraph* /*graph*/, unsigned /*flags*/) { return CUDA_SUCCESS; }

CUresult cuGraphAddMemAllocNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* before, size_t count,
                                CUDA_MEM_ALLOC_NODE_PARAMS* parameters) {
  return TRACED(cuGraphAddMemAllocNode, node, graph, before, count, parameters) {
    return for_graph(&parameters->dptr, parameters->bytesize);
  };
}

CUresult cuGraphAddMemFreeNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* before, size_t count,
                               CUdeviceptr address) {
  return TRACED(cuGraphAddMemFreeNode, node, graph, before, count, address) { return machine.free(address); };
}

CUresult cuGraphAddNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* before, size_t count,
                        CUgraphNodeParams* parameters) {
  return TRACED(cuGraphAddNode, node, graph, before, count, parameters) { return add_node(*parameters); };
}

CUresult cuGraphAddNode_v2(CUgraphNode* node, CUgraph graph, const CUgraphNode* before, const CUgraphEdgeData* edges,
                           size_t count, CUgraphNodeParams* parameters) {
  return TRACED(cuGraphAddNode_v2, node, graph, before, edges, count, parameters) { return add_node(*parameters); };
}

CUresult cuMemGetAllocationGranularity(size_t* granularity, const CUmemAllocationProp* /*properties*/,
                                       CUmemAllocationGranularity_flags /*option*/) {
  *granularity = std::size_t{2} << 20U;
  return CUDA_SUCCESS;
}
}
// NOLINTEND(readability-identifier-naming)

// PyTorch 2.6 only looks them up.
DOES_NOTHING(cuMemExportToShareableHandle)
DOES_NOTHING(cuMemImportFromShareableHandle)
DOES_NOTHING(cuMemsetD32Async)
DOES_NOTHING(cuStreamWriteValue32)
