// driver_scenes SCENE: the driver's allocations whose lifetimes are not plain. Marks show what is live on the way.
#include "driver.hpp"

#include <map>
#include <string>
#include <thread>
#include <vector>

#undef cuGraphAddNode
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" CUresult cuGraphAddNode(CUgraphNode*, CUgraph, const CUgraphNode*, size_t, CUgraphNodeParams*);

// Every driver has it, though CUDA 13 declares only a later form.
extern "C" CUresult cuCtxCreate_v2(CUcontext*, unsigned, CUdevice);  // NOLINT(readability-*)

namespace {

using layermem::mark;

CUcontext primary;

CUdeviceptr in_order(std::size_t bytes, CUstream stream) {
  CUdeviceptr address = 0;
  CHECK(cuMemAllocAsync(&address, bytes, stream));
  return address;
}

/// Another thread gets the address before the call that frees it has returned. It needs the stand-in.
void reuse() {
  static const CUdeviceptr address = (in_layer("first"), plain(8 * mib));
  stand_in(
      "stand_in_before_exit", +[] {
        std::thread([] {
          CHECK(cuCtxSetCurrent(primary));
          const auto call = in_layer("second");
          CHECK(plain(2 * mib) != address);
        }).join();
      });
  CHECK(cuMemFree(address));
}

void threads() {
  std::vector<std::jthread> workers;
  for (std::size_t number = 1; number <= 4; ++number) {
    workers.emplace_back([number] {
      CHECK(cuCtxSetCurrent(primary));
      const auto call = in_layer(("thread" + std::to_string(number)).c_str());
      for (int i = 0; i < 200; ++i) CHECK(cuMemFree(plain(number * mib)));
    });
  }
}

void nccl() {
  const CUdeviceptr address = reserved(4 * mib);
  CUmemGenericAllocationHandle handle = (in_layer("nccl"), physical(4 * mib));
  CHECK(cuMemMap(address, 4 * mib, 0, handle, 0));
  mark("mapped");
  CHECK(cuMemRetainAllocationHandle(&handle, reinterpret_cast<void*>(address)));
  CHECK(cuMemRelease(handle));
  mark("released once");
  CHECK(cuMemUnmap(address, 4 * mib));
  mark("unmapped");
  CHECK(cuMemRelease(handle));
  mark("released twice");
}

/// One handle is mapped twice, and another once. All three mappings end in one call.
void mappings() {
  const CUdeviceptr address = reserved(8 * mib);
  const auto call = in_layer("user");
  const CUmemGenericAllocationHandle twice = physical(2 * mib), once = physical(4 * mib);
  CHECK(cuMemMap(address, 2 * mib, 0, twice, 0));
  CHECK(cuMemMap(address + 2 * mib, 2 * mib, 0, twice, 0));
  CHECK(cuMemMap(address + 4 * mib, 4 * mib, 0, once, 0));
  layermem::declare(reinterpret_cast<void*>(address + 4 * mib), 4 * mib, layermem::Layer("user"),
                    layermem::Role::weight, layermem::cuda(0));
  CHECK(cuMemRelease(twice));
  CHECK(cuMemRelease(once));
  mark("released");
  CHECK(cuMemUnmap(address, 8 * mib));
  mark("unmapped");
}

/// 2 MiB on the captured stream, 4 MiB on one that joins it, and a real 8 MiB on one that does not.
void capture(bool into_graph) {
  CUstream origin = into_graph ? CU_STREAM_PER_THREAD : new_stream(), joined = new_stream(), apart = new_stream();
  CUevent event = nullptr;
  CUgraph graph = nullptr;
  CHECK(cuEventCreate(&event, 0));
  CHECK(cuGraphCreate(&graph, 0));
  CHECK(into_graph ? cuStreamBeginCaptureToGraph(origin, graph, nullptr, nullptr, 0, CU_STREAM_CAPTURE_MODE_RELAXED)
                   : cuStreamBeginCapture(origin, CU_STREAM_CAPTURE_MODE_RELAXED));
  const CUdeviceptr first = in_order(2 * mib, origin);
  CHECK(cuEventRecord(event, origin));
  CHECK(cuStreamWaitEvent(joined, event, 0));
  CHECK(cuMemFreeAsync(in_order(4 * mib, joined), joined));
  CHECK(cuEventRecordWithFlags(event, joined, 0));
  CHECK(cuStreamWaitEvent(origin, event, 0));
  CHECK(cuMemFreeAsync(first, origin));
  in_order(8 * mib, apart);
  layermem::end_step();
  CHECK(cuStreamEndCapture(origin, &graph));
  mark("captured");
  in_order(16 * mib, joined);
  mark("after");
  CHECK(cuStreamDestroy(apart));
}

/// 2 and 4 MiB together, and then 4 and 8.
void nodes() {
  const CUmemPoolProps pool{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  CUgraph graph = nullptr;
  CUgraphNode nodes[5] = {};
  CUDA_MEM_ALLOC_NODE_PARAMS first{.poolProps = pool, .bytesize = 2 * mib};
  CUgraphNodeParams second{.type = CU_GRAPH_NODE_TYPE_MEM_ALLOC};
  second.alloc = {.poolProps = pool, .bytesize = 4 * mib};
  CUgraphNodeParams third = second, free{.type = CU_GRAPH_NODE_TYPE_MEM_FREE};
  third.alloc.bytesize = 8 * mib;
  CHECK(cuGraphCreate(&graph, 0));
  CHECK(cuGraphAddMemAllocNode(&nodes[0], graph, nullptr, 0, &first));
  CHECK(cuGraphAddNode(&nodes[1], graph, &nodes[0], 1, &second));
  CHECK(cuGraphAddMemFreeNode(&nodes[2], graph, &nodes[1], 1, first.dptr));
  CHECK(cuGraphAddNode_v2(&nodes[3], graph, &nodes[2], nullptr, 1, &third));
  free.free.dptr = third.alloc.dptr;
  CHECK(cuGraphAddNode_v2(&nodes[4], graph, &nodes[3], nullptr, 1, &free));
}

void contexts() {
  plain(2 * mib);
  CUcontext own = nullptr;
  CUdeviceptr managed = 0;
  void* pinned = nullptr;
  CHECK(cuCtxCreate_v2(&own, 0, 0));
  plain(4 * mib);
  physical(8 * mib);
  in_order(16 * mib, nullptr);
  CHECK(cuMemAllocManaged(&managed, mib, CU_MEM_ATTACH_GLOBAL));
  CHECK(cuMemAllocHost(&pinned, mib));
  CHECK(cuCtxDestroy(own));
  mark("destroyed");
  use_device(0);
  CHECK(cuDevicePrimaryCtxRelease(0));
  mark("released by one of two");
  CHECK(cuDevicePrimaryCtxRelease(0));
  mark("released by both");
  use_device(0);
  plain(32 * mib);
  CHECK(cuDevicePrimaryCtxReset(0));
  mark("reset");
}

/// A stream allocates on its own device, whichever is current.
void devices() {
  use_device(1);
  CUstream stream = new_stream();
  const auto call = in_layer("user");
  plain(4 * mib);
  use_device(0);
  plain(2 * mib);
  in_order(8 * mib, stream);
}

/// A framework's pool has 256 MiB, with a tensor of 16 MiB. A library takes 64 MiB for itself.
void beside_pool() {
  print_device_memory();
  const auto* segment = reinterpret_cast<const char*>((in_layer("first"), plain(256 * mib)));
  layermem_on_segment_alloc(LAYERMEM_CUDA(0), segment, 256 * mib);
  const auto call = in_layer("user");
  layermem_on_alloc(LAYERMEM_CUDA(0), segment + mib, 16 * mib);
  plain(64 * mib);
}

void driver_pool() {
  in_order(4 * mib, nullptr);
  CHECK(cuMemFreeAsync(in_order(32 * mib, nullptr), nullptr));
}

void phases() {
  const layermem::Layer layer("net.conv");
  {
    const layermem::Call outer(layermem::Layer("net"), layermem::Phase::forward);
    const layermem::Call call(layer, layermem::Phase::forward);
    plain(8 * mib);
  }
  const CUdeviceptr passing = plain(32 * mib);
  const layermem::Call call(layer, layermem::Phase::backward);
  CHECK(cuMemFree(passing));
}

}  // namespace

int main(int /*count*/, char** arguments) {
  const std::map<std::string, void (*)()> scenes{
      {"reuse", reuse},
      {"threads", threads},
      {"nccl", nccl},
      {"mappings", mappings},
      {"capture", [] { capture(false); }},
      {"capture_into_graph", [] { capture(true); }},
      {"nodes", nodes},
      {"contexts", contexts},
      {"devices", devices},
      {"beside_pool", beside_pool},
      {"driver_pool", driver_pool},
      {"phases", phases},
  };
  const std::string scene = arguments[1];
  CUdeviceptr early = 0;
  if (scene == "late") early = (use_device(0), plain(8 * mib));
  const layermem::Recording recording;
  if (scene == "late") {
    plain(2 * mib);
    mark("before the free");
    CHECK(cuMemFree(early));
  } else if (scene != "no_context") {
    primary = use_device(0);
    scenes.at(scene)();
  } else {
    CHECK(cuInit(0));
  }
  layermem::end_step();
}
