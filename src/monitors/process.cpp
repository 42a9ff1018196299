#include "monitors/process.hpp"

#include "support/own_io.hpp"
#include "support/proc.hpp"

#include <layermem/monitor.h>

#include <algorithm>

namespace layermem::monitors {
namespace {

// The kernel's count of bytes written to storage is left out, because it has layermem's mapped journal in it.
constexpr std::array names{"io.read", "io.write", "io.storage_read"}, keys{"rchar:", "wchar:", "read_bytes:"};

}  // namespace

ProcessIo::ProcessIo() {
  for (std::size_t i = 0; i < names.size(); ++i) counts_.at(i).metric = layermem_counter(names.at(i), "bytes", 0);
  sample();
}

void ProcessIo::sample() {
  const std::array<std::uint64_t, 3> own{own_bytes_read, own_bytes_written, 0};
  const KernelFile file("/proc/self/io");
  for (std::size_t i = 0; i < keys.size(); ++i) {
    auto& [metric, last] = counts_.at(i);
    const std::optional<std::uint64_t> all = file.number_of(keys.at(i));
    if (!all) {
      layermem_unavailable(metric, "/proc/self/io cannot be read");
      continue;
    }
    // A forked child inherits layermem's count and not the kernel's, so only differences mean anything.
    const std::uint64_t jobs = *all - own.at(i);
    const auto news = std::max<std::int64_t>(0, static_cast<std::int64_t>(jobs - last.value_or(jobs)));
    last = last.value_or(jobs) + news;
    layermem_measure(metric, static_cast<double>(news));
  }
}

}  // namespace layermem::monitors
