// A tool that NVTX loads through NVTX_INJECTION64_PATH. It logs the ranges.
#include "machine.hpp"

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

namespace {

int push(const char* name) {
  stand_in::log(std::string("push ") + name);
  return 0;
}

int pop() {
  stand_in::log("pop");
  return 0;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t table_of) {
  NvtxFunctionTable functions = nullptr;
  unsigned size = 0;
  static_cast<const NvtxExportTableCallbacks*>(table_of(NVTX_ETID_CALLBACKS))
      ->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &functions, &size);
  *functions[NVTX_CBID_CORE_RangePushA] = reinterpret_cast<NvtxFunctionPointer>(push);
  *functions[NVTX_CBID_CORE_RangePop] = reinterpret_cast<NvtxFunctionPointer>(pop);
  return 1;
}
