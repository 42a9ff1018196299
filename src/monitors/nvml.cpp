#include "monitors/nvml.hpp"

#include "support/libraries.hpp"

#include <layermem/monitor.h>

#include <array>
#include <map>

namespace layermem::nvml {
namespace {

void* library = nullptr;

std::string try_to_load() {
  library = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
  clear_loader_error();
  if (library == nullptr) return "there is no NVML: libnvidia-ml.so.1 cannot be loaded";
  if (const Result result = init(); result != success) return "NVML does not start: error " + std::to_string(result);
  if (std::array<char, 80> version{}; driver_version(version.data(), version.size() - 1) == success) {
    layermem_set_version("nvidia_driver", version.data());
  }
  return "";
}

}  // namespace

/// Only under the monitors' lock.
void* find(const char* name) {
  static auto& found = *new std::map<const char*, void*>;
  const auto [entry, is_new] = found.try_emplace(name);
  if (is_new) {
    entry->second = dlsym(library, name);
    clear_loader_error();
  }
  return entry->second;
}

const std::string& load() {
  static const std::string& problem = *new std::string(try_to_load());
  return problem;
}

std::string problem_of(Result result) {
  if (result == success) return "";
  if (result == not_supported) return "NVML does not support it on this GPU";
  if (result == no_permission) return "NVML does not permit this user to read it";
  return "NVML gives error " + std::to_string(result);
}

}  // namespace layermem::nvml
