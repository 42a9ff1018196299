/* A library with a copy of NVTX of its own. */
#include <nvtx3/nvToolsExt.h>

void push_in_plug_in(const char* domain, const char* name) {
  const nvtxEventAttributes_t event = {
      .version = NVTX_VERSION, .size = sizeof event, .messageType = NVTX_MESSAGE_TYPE_ASCII, .message.ascii = name};
  nvtxDomainRangePushEx(*domain == '\0' ? NULL : nvtxDomainCreateA(domain), &event);
}
