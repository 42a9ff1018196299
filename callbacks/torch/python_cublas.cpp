// Reads PyTorch's tables of the workspaces that it keeps for cuBLAS and cuBLASLt.
#include "parts.hpp"

#include <map>
#include <shared_mutex>

namespace layermem::libtorch {
namespace {

/// at::cuda::WorkspaceMapWithMutex, whose header needs those of four of NVIDIA's libraries. cublas.py checks that the
/// two agree. Later releases have a size after the pointer, which moves nothing that is read here.
struct Workspaces {
  std::map<std::tuple<void*, void*>, c10::DataPtr> by_handle_and_stream;
  std::shared_mutex mutex;
};

}  // namespace
}  // namespace layermem::libtorch

/// Two numbers for each: its space and its address. Returns how many it has written, which is none if the table is
/// busy.
extern "C" LAYERMEM_API std::size_t layermem_torch_list_workspaces(void* table, std::uint64_t* facts,
                                                                   std::size_t capacity) {
  auto& workspaces = *static_cast<layermem::libtorch::Workspaces*>(table);
  const std::shared_lock lock(workspaces.mutex, std::try_to_lock);
  if (!lock) return 0;
  std::size_t count = 0;
  for (const auto& [key, data] : workspaces.by_handle_and_stream) {
    if (data.get() == nullptr || count + 2 > capacity) continue;
    facts[count++] = layermem::cuda(data.device().index());
    facts[count++] = reinterpret_cast<std::uintptr_t>(data.get());
  }
  return count;
}
