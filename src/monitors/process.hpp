// What the process reads and writes.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

namespace layermem::monitors {

class ProcessIo {
 public:
  ProcessIo();
  void sample();

 private:
  struct Count {
    std::uint32_t metric = 0;
    std::optional<std::uint64_t> last;
  };
  std::array<Count, 3> counts_;
};

}  // namespace layermem::monitors
