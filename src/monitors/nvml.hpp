// As much of NVML as the monitors call. It is declared here, so that building layermem needs no header of NVIDIA's; the
// stand-in of the tests checks it against the real one.
#pragma once

#include <string>

namespace layermem::nvml {

using Result = int;
inline constexpr Result success = 0, not_supported = 3, no_permission = 4;
inline constexpr unsigned long long value_not_available = ~0ULL;
inline constexpr int gpu_sensor = 0;

using Device = struct OpaqueDevice*;

struct Utilization {
  unsigned gpu = 0, memory = 0;
};

struct Process {
  unsigned pid = 0;
  unsigned long long bytes = 0;
  unsigned gpu_instance = 0, compute_instance = 0;
};

/// Finds a function in the loaded library. Null if it has none.
void* find(const char* name);

/// One that the library lacks is not supported.
template <class... Arguments>
struct Function {
  const char* name;

  Result operator()(Arguments... arguments) const {
    const auto function = reinterpret_cast<Result (*)(Arguments...)>(find(name));
    return function == nullptr ? not_supported : function(arguments...);
  }
};

inline constexpr Function<> init{"nvmlInit_v2"};
inline constexpr Function<char*, unsigned> driver_version{"nvmlSystemGetDriverVersion"};
inline constexpr Function<unsigned*> device_count{"nvmlDeviceGetCount_v2"};
inline constexpr Function<unsigned, Device*> device_at{"nvmlDeviceGetHandleByIndex_v2"};
inline constexpr Function<const char*, Device*> device_with_uuid{"nvmlDeviceGetHandleByUUID"};
inline constexpr Function<Device, char*, unsigned> uuid{"nvmlDeviceGetUUID"};
inline constexpr Function<Device, Utilization*> utilization{"nvmlDeviceGetUtilizationRates"};
inline constexpr Function<Device, int, unsigned*> temperature{"nvmlDeviceGetTemperature"};
inline constexpr Function<Device, unsigned*> fan_speed{"nvmlDeviceGetFanSpeed"};
inline constexpr Function<Device, unsigned*> milliwatts{"nvmlDeviceGetPowerUsage"};
inline constexpr Function<Device, unsigned long long*> millijoules{"nvmlDeviceGetTotalEnergyConsumption"};
inline constexpr Function<Device, unsigned*, Process*> processes{"nvmlDeviceGetComputeRunningProcesses_v3"};

/// Loads and initialises it, once. Returns why it cannot be used, if it cannot.
const std::string& load();

/// Empty for success.
std::string problem_of(Result result);

}  // namespace layermem::nvml
