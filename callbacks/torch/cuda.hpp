// What joins the part for CUDA to the rest, which may be another library.
#pragma once

#include <layermem/layermem.h>

namespace layermem::libtorch {
/// A null address is a failed request.
using ReportBlock = void (*)(layermem_space space, const void* address, size_t bytes);

/// Reports PyTorch's cache of pinned memory to one recording.
class PinnedCache {
 public:
  PinnedCache();
  void read();

 private:
  void resize(int64_t bytes);

  int64_t reported_ = 0, peak_ = 0;
};
}  // namespace layermem::libtorch

/// Reports what the caching allocator holds, and from now on passes each new block to `report`. Null ends that.
extern "C" LAYERMEM_API void layermem_torch_follow_cuda(layermem::libtorch::ReportBlock report);
