#include "recorder/openmp.hpp"

#include "recorder/mutex.hpp"
#include "support/libraries.hpp"

#include <dlfcn.h>
#include <link.h>

#include <string>
#include <vector>

namespace layermem::recorder {
namespace {

constinit std::atomic<unsigned long long> loads_seen = 0;

struct Search {
  unsigned long long loads = loads_seen;
  std::vector<std::string> paths;
};

int visit_library(dl_phdr_info* library, std::size_t /*size*/, void* data) noexcept {
  Search& search = *static_cast<Search*>(data);
  if (library->dlpi_adds == loads_seen) return 1;
  search.loads = library->dlpi_adds;
  const std::string_view path = library->dlpi_name;
  const std::string_view name = path.substr(path.rfind('/') + 1);
  // Python wheels rename their copies, so only the start of the name is known.
  if (name.starts_with("libgomp") || name.starts_with("libomp") || name.starts_with("libiomp")) {
    try {
      search.paths.emplace_back(path);
    } catch (const std::bad_alloc&) {
      return 1;
    }
  }
  return 0;
}

void add_runtime(int (*thread_number)()) {
  for (auto& runtime : openmp_runtimes) {
    int (*known)() = nullptr;
    if (runtime.compare_exchange_strong(known, thread_number) || known == thread_number) return;
  }
}

}  // namespace

void find_openmp_runtimes() {
  // Another thread may be parked in here, with the loader's lock.
  static constinit layermem_mutex searching{};
  const Guard guard(searching);
  if (!guard) return;
  Search search;
  dl_iterate_phdr(visit_library, &search);
  if (!search.paths.empty()) {
    // dlopen would free the loader's last error message, which is the job's block, unseen.
    const std::uint32_t inside = std::exchange(this_thread.inside, 0);
    clear_loader_error();
    this_thread.inside = inside;
  }
  for (const std::string& path : search.paths) {
    // The handle is kept, so that the function stays loaded.
    void* library = dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    void* function = library == nullptr ? nullptr : dlsym(library, "omp_get_thread_num");
    if (function != nullptr) add_runtime(reinterpret_cast<int (*)()>(function));
  }
  loads_seen = search.loads;
}

}  // namespace layermem::recorder
