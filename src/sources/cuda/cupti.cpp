// The subscription to CUPTI's callbacks. The driver's say what happens; cudart's only say who called.
#include "sources/cuda/library.hpp"
#include "sources/cuda/source.hpp"
#include "support/launcher.hpp"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <cupti_activity.h>
#include <cupti_runtime_cbid.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace layermem::gpu {
namespace {

/// CUPTI 13.2 overflows its stack where it cannot use the driver, so it must not be tried on an older one.
bool driver_suits_cuda_13() { return driver_version() >= 13000; }

/// One that matches the program's cudart comes first. Toolkits keep CUPTI off the loader's path.
std::vector<std::string> places_of_cupti() {
  if (std::string named = environment("LAYERMEM_CUPTI_LIBRARY"); !named.empty()) return {named};
  std::vector<std::string> directories, places;
  // The command that pip installs sets it for `doctor`. A job on PyTorch has loaded one of these.
  const std::string of_pip = environment("LAYERMEM_CUPTI_PLACES");
  for (const auto place : absl::StrSplit(of_pip, ':', absl::SkipEmpty()))
    directories.push_back(absl::StrCat(place, "/"));
  directories.emplace_back();
  if (const void* runtime = loaded_runtime().find("cudaMalloc")) {
    const std::string beside_runtime = beside(runtime, "");
    directories.insert(directories.end(), {beside_runtime, beside_runtime + "../../cuda_cupti/lib/"});
  }
  for (const std::string& toolkit :
       {environment("CUDA_HOME"), environment("CUDA_PATH"), std::string("/usr/local/cuda")}) {
    if (!toolkit.empty())
      directories.insert(directories.end(), {toolkit + "/extras/CUPTI/lib64/", toolkit + "/lib64/"});
  }
  std::vector names{"libcupti.so.12"};
  if (driver_suits_cuda_13()) names.insert(names.begin(), "libcupti.so.13");
  if (Library::loaded({"libcudart.so.12"})) std::ranges::reverse(names);
  for (const char* name : names) {
    for (const std::string& directory : directories) places.push_back(directory + name);
  }
  return places;
}

struct Cupti {
  Library library = Library::load(places_of_cupti());
  LAYERMEM_FUNCTION(subscribe, cuptiSubscribe);
  LAYERMEM_FUNCTION(enable, cuptiEnableCallback);
  LAYERMEM_FUNCTION(name_of, cuptiGetCallbackName);
  LAYERMEM_FUNCTION(device_of, cuptiGetDeviceId);
  LAYERMEM_FUNCTION(describe, cuptiGetResultString);
};

const Cupti& cupti() {
  static const Cupti functions;
  return functions;
}

void CUPTIAPI on_callback(void* /*unused*/, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) try {
  if (domain == CUPTI_CB_DOMAIN_RUNTIME_API) {
    const auto& call = *static_cast<const CUpti_CallbackData*>(data);
    runtime_parameters = call.callbackSite == CUPTI_API_ENTER ? call.functionParams : nullptr;
    return;
  }
  const Pause pause;
  const LockedSeen seen;
  if (!seen) return;
  if (domain == CUPTI_CB_DOMAIN_RESOURCE) on_resource(*seen, id, *static_cast<const CUpti_ResourceData*>(data));
  if (domain != CUPTI_CB_DOMAIN_DRIVER_API) return;
  const auto call = std::ranges::find(driver_calls(), id, &DriverCall::id);
  if (call != driver_calls().end()) call->handle(*seen, *static_cast<const CUpti_CallbackData*>(data));
} catch (const std::exception&) {
  layermem_notice("the host had no memory left to follow some of CUDA's calls");
}

/// From CUDA 13, CUPTI names the holder.
std::string holder_of_subscription([[maybe_unused]] CUpti_SubscriberHandle& subscriber,
                                   [[maybe_unused]] CUptiResult& result) {
  std::array<char, 128> name{};
#ifdef CUpti_SubscriberParams_STRUCT_SIZE
  const Library& library = cupti().library;
  if (LAYERMEM_FUNCTION(subscribe, cuptiSubscribe_v2)) {
    CUpti_SubscriberParams parameters{CUpti_SubscriberParams_STRUCT_SIZE, "layermem", name.data(), name.size() - 1};
    if (subscribe(&subscriber, on_callback, nullptr, &parameters) == CUPTI_SUCCESS) result = CUPTI_SUCCESS;
  }
#endif
  return name[0] == '\0' ? "another tool, such as Nsight or torch.profiler," : name.data();
}

/// If one is refused, the site of its blocks is inside a static cudart.
void enable_runtime_callbacks(CUpti_SubscriberHandle subscriber) {
  for (const CUpti_CallbackId id :
       {CUPTI_RUNTIME_TRACE_CBID_cudaMalloc_v3020, CUPTI_RUNTIME_TRACE_CBID_cudaMallocPitch_v3020,
        CUPTI_RUNTIME_TRACE_CBID_cudaMalloc3D_v3020, CUPTI_RUNTIME_TRACE_CBID_cudaMallocManaged_v6000,
        CUPTI_RUNTIME_TRACE_CBID_cudaMallocHost_v3020, CUPTI_RUNTIME_TRACE_CBID_cudaHostAlloc_v3020,
        CUPTI_RUNTIME_TRACE_CBID_cudaHostRegister_v4000, CUPTI_RUNTIME_TRACE_CBID_cudaMallocArray_v3020,
        CUPTI_RUNTIME_TRACE_CBID_cudaMalloc3DArray_v3020, CUPTI_RUNTIME_TRACE_CBID_cudaMallocMipmappedArray_v5000,
        CUPTI_RUNTIME_TRACE_CBID_cudaMallocAsync_v11020, CUPTI_RUNTIME_TRACE_CBID_cudaMallocAsync_ptsz_v11020,
        CUPTI_RUNTIME_TRACE_CBID_cudaMallocFromPoolAsync_v11020,
        CUPTI_RUNTIME_TRACE_CBID_cudaMallocFromPoolAsync_ptsz_v11020}) {
    cupti().enable(1, subscriber, CUPTI_CB_DOMAIN_RUNTIME_API, id);
  }
}

std::vector<std::string> enable_callbacks(CUpti_SubscriberHandle subscriber) {
  if (layermem_wants_sites() != 0) enable_runtime_callbacks(subscriber);
  std::vector<std::string> refused;
  for (const DriverCall& call : driver_calls()) {
    // A CUPTI that is older than a call comes with a toolkit that does not make it.
    const char* name = nullptr;
    if (cupti().name_of(CUPTI_CB_DOMAIN_DRIVER_API, call.id, &name) != CUPTI_SUCCESS || name == nullptr) continue;
    if (std::strcmp(name, call.name) != 0 ||
        cupti().enable(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, call.id) != CUPTI_SUCCESS) {
      refused.emplace_back(call.name);
    }
  }
  for (const auto& [id, name] : {std::pair(CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING, "the ends of contexts"),
                                 std::pair(CUPTI_CBID_RESOURCE_STREAM_CREATED, "new streams"),
                                 std::pair(CUPTI_CBID_RESOURCE_STREAM_DESTROY_STARTING, "the ends of streams")}) {
    if (cupti().enable(1, subscriber, CUPTI_CB_DOMAIN_RESOURCE, id) != CUPTI_SUCCESS) refused.emplace_back(name);
  }
  return refused;
}

}  // namespace

layermem_space space_of(CUcontext context) {
  std::uint32_t device = 0;
  cupti().device_of(context, &device);
  return LAYERMEM_CUDA(device);
}

/// It lasts as long as the process: the blocks that it has seen must also be seen to end.
Subscription subscribe() {
  const Cupti& api = cupti();
  if (!api.subscribe || !api.enable || !api.name_of || !api.device_of || !api.describe) {
    const std::string named = environment("LAYERMEM_CUPTI_LIBRARY");
    if (!named.empty()) return {false, "LAYERMEM_CUPTI_LIBRARY, " + named + ", cannot be loaded as CUPTI"};
    const char* wanted = driver_suits_cuda_13() ? "libcupti.so.13 or .12" : "libcupti.so.12, which suits this driver,";
    return {false, absl::StrCat(wanted, " was not found; name it in LAYERMEM_CUPTI_LIBRARY")};
  }
  CUpti_SubscriberHandle subscriber = nullptr;
  CUptiResult result = api.subscribe(&subscriber, on_callback, nullptr);
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
    const std::string holder = holder_of_subscription(subscriber, result);
    if (result != CUPTI_SUCCESS) return {false, holder + " has CUPTI's one subscription"};
  }
  if (result != CUPTI_SUCCESS) {
    const char* cause = "an unknown error";
    api.describe(result, &cause);
    return {false, absl::StrCat("CUPTI refused to start, with ", cause)};
  }
  const std::vector<std::string> refused = enable_callbacks(subscriber);
  if (refused.size() >= driver_calls().size()) return {false, "CUPTI refused to report the driver's calls"};
  return {true, refused.empty() ? "" : "CUPTI refused to report " + absl::StrJoin(refused, ", ")};
}

}  // namespace layermem::gpu
