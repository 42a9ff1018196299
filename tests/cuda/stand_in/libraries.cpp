// Stand-ins for what the example uses of cuDNN and cuBLAS, to be preloaded. They compute nothing; like the real ones,
// they take memory of their own. A forward asks for 6 MiB of workspace, and a backward for 3 and 5.
#include "machine.hpp"

namespace {

constexpr std::size_t mib = std::size_t{1} << 20U;

int ask(std::size_t* bytes, std::size_t size) {
  *bytes = size;
  return 0;
}

}  // namespace

using Any = const void*;

// NOLINTBEGIN(readability-identifier-naming, readability-named-parameter)
extern "C" {
int cudnnCreate(CUdeviceptr* handle) { return cuMemAlloc(handle, mib); }
int cublasCreate_v2(CUdeviceptr* handle) { return cuMemAlloc(handle, 8 * mib); }
int cudnnGetConvolutionForwardWorkspaceSize(Any, Any, Any, Any, Any, int, size_t* bytes) { return ask(bytes, 6 * mib); }
int cudnnGetConvolutionBackwardFilterWorkspaceSize(Any, Any, Any, Any, Any, int, size_t* bytes) {
  return ask(bytes, 3 * mib);
}
int cudnnGetConvolutionBackwardDataWorkspaceSize(Any, Any, Any, Any, Any, int, size_t* bytes) {
  return ask(bytes, 5 * mib);
}
}
// NOLINTEND(readability-identifier-naming, readability-named-parameter)

DOES_NOTHING(cudnnConvolutionForward)
DOES_NOTHING(cudnnConvolutionBackwardFilter)
DOES_NOTHING(cudnnConvolutionBackwardData)
DOES_NOTHING(cudnnActivationForward)
DOES_NOTHING(cudnnActivationBackward)
DOES_NOTHING(cublasSgemm_v2)
DOES_NOTHING(cublasSaxpy_v2)
DOES_NOTHING(cublasSscal_v2)
DOES_NOTHING(cublasSnrm2_v2)
