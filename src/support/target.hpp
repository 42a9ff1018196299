// The name of a run's hardware.
#pragma once

#include <map>
#include <string>

namespace layermem {

/// The GPU's model, else the CPU's, without the words that tell no two apart: `h100-80gb`, `epyc-7763`.
std::string target_of(const std::map<std::string, std::string>& hardware);

/// From the start of /proc/cpuinfo. Empty if that names none.
std::string cpu_model(std::string_view cpuinfo);

}  // namespace layermem
