// A stand-in for CUPTI's callback API, on the stand-in driver. The names of callbacks come from the real library, which
// STAND_IN_REAL_CUPTI names. STAND_IN_CUPTI may be `taken`, `broken`, or the name of a callback to refuse.
#include "machine.hpp"

#include <dlfcn.h>

#include <atomic>
#include <cstdio>

namespace {

std::string mode() {
  const char* value = std::getenv("STAND_IN_CUPTI");
  return value == nullptr ? "" : value;
}

std::atomic<bool> enabled[CUPTI_CB_DOMAIN_SIZE][1024], subscribed;

template <class Function>
Function real(const char* name) {
  static void* const library = dlopen(std::getenv("STAND_IN_REAL_CUPTI"), RTLD_LAZY);
  if (library == nullptr) stand_in::fail("the real CUPTI cannot be loaded");
  return reinterpret_cast<Function>(dlsym(library, name));
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* subscriber, CUpti_CallbackFunc callback, void* user) {
  if (mode() == "broken") return CUPTI_ERROR_INSUFFICIENT_PRIVILEGES;
  if (mode() == "taken" || subscribed.exchange(true)) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  stand_in::log("subscribed");
  stand_in::tracer = [=](CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
    if (!enabled[domain][id]) return;
    stand_in::log("fired " + std::to_string(domain) + " " + std::to_string(id));
    callback(user, domain, id, data);
  };
  *subscriber = reinterpret_cast<CUpti_SubscriberHandle>(&subscribed);
  return CUPTI_SUCCESS;
}

#ifdef CUpti_SubscriberParams_STRUCT_SIZE
CUptiResult cuptiSubscribe_v2(CUpti_SubscriberHandle* subscriber, CUpti_CallbackFunc callback, void* user,
                              CUpti_SubscriberParams* parameters) {
  std::snprintf(parameters->oldSubscriberName, parameters->oldSubscriberSize, "Another Profiler");
  return cuptiSubscribe(subscriber, callback, user);
}
#endif

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char** name) {
  return real<decltype(&cuptiGetCallbackName)>("cuptiGetCallbackName")(domain, id, name);
}

CUptiResult cuptiGetResultString(CUptiResult result, const char** text) {
  return real<decltype(&cuptiGetResultString)>("cuptiGetResultString")(result, text);
}

CUptiResult cuptiEnableCallback(uint32_t enable, CUpti_SubscriberHandle subscriber, CUpti_CallbackDomain domain,
                                CUpti_CallbackId id) {
  const char* name = "resource";
  if (domain == CUPTI_CB_DOMAIN_DRIVER_API) cuptiGetCallbackName(domain, id, &name);
  if (subscriber == nullptr || mode() == name) return CUPTI_ERROR_INVALID_PARAMETER;
  stand_in::log("enabled " + std::to_string(domain) + " " + std::to_string(id) + " " + name);
  enabled[domain][id] = enable != 0;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetDeviceId(CUcontext context, uint32_t* device) {
  if (context == nullptr) context = stand_in::current_context();
  if (context == nullptr) return CUPTI_ERROR_INVALID_DEVICE;
  *device = context->device;
  return CUPTI_SUCCESS;
}
}
// NOLINTEND(readability-identifier-naming)
