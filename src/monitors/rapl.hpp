// The energy of CPU packages and their DRAM, from the kernel's powercap tree.
#pragma once

#include "monitors/meter.hpp"

#include <vector>

namespace layermem::monitors {

/// What cannot be read has a meter that says why.
std::vector<Meter> rapl_meters();

}  // namespace layermem::monitors
