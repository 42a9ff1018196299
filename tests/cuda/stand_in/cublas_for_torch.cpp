// What PyTorch's dense layers need of cuBLAS. It computes nothing; PyTorch itself allocates the workspace.
#include "machine.hpp"

using Any = const void*;

// NOLINTBEGIN(readability-identifier-naming, readability-named-parameter)
extern "C" {

/// PyTorch keeps a workspace for each handle, so they must differ.
int cublasCreate_v2(char** handle) {
  *handle = new char;
  return 0;
}

int cublasLtMatmulAlgoGetHeuristic(Any, Any, Any, Any, Any, Any, Any, int, Any, int* found) {
  *found = 1;
  return 0;
}
}
// NOLINTEND(readability-identifier-naming, readability-named-parameter)

DOES_NOTHING(cublasGemmEx)
DOES_NOTHING(cublasGemmStridedBatchedEx)
DOES_NOTHING(cublasGetMathMode)
DOES_NOTHING(cublasLtMatmul)
DOES_NOTHING(cublasSetMathMode)
DOES_NOTHING(cublasSetStream_v2)
DOES_NOTHING(cublasSetWorkspace_v2)
DOES_NOTHING(cublasSgemm_v2)
DOES_NOTHING(cublasSgemmStridedBatched)
