// A stand-in NVML with four GPUs, the third of which has a MIG instance. Its figures are the numbers in the files
// $STAND_IN_NVML/<index>/<figure>. One that has no file is not supported, and a negative one is that error.
// Free memory is the stand-in driver's, and so is the process's own if the variable is not set.
#include "monitors/nvml.hpp"

#include "machine.hpp"

#include <nvml.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <type_traits>
#include <utility>

// NOLINTBEGIN(readability-identifier-naming)
struct nvmlDevice_st {
  std::string directory, uuid;
};

namespace {

namespace ours = layermem::nvml;

constexpr unsigned gpus = 4;
const std::string stem = "5717d100-0000-0000-0000-0000000000";
nvmlDevice_st devices[] = {{"0", "GPU-" + stem + "00"},
                           {"1", "GPU-" + stem + "01"},
                           {"2", "GPU-" + stem + "02"},
                           {"3", "GPU-" + stem + "03"},
                           {"mig", "MIG-" + stem + "f2"}};

template <class Number>
nvmlReturn_t read(const std::string& directory, const char* figure, Number* value) {
  const char* root = std::getenv("STAND_IN_NVML");
  long long number = 0;
  if (root == nullptr || !(std::ifstream(root + ("/" + directory + "/") + figure) >> number)) {
    return NVML_ERROR_NOT_SUPPORTED;
  }
  if (number < 0) return static_cast<nvmlReturn_t>(-number);
  *value = static_cast<Number>(number);
  return NVML_SUCCESS;
}

nvmlReturn_t give(auto* output, auto value) {
  *output = value;
  return NVML_SUCCESS;
}

nvmlReturn_t give_text(char* output, unsigned size, const std::string& text) {
  if (size <= text.size()) return NVML_ERROR_INSUFFICIENT_SIZE;
  std::snprintf(output, size, "%s", text.c_str());
  return NVML_SUCCESS;
}

std::size_t charged(nvmlDevice_t device) {
  const std::lock_guard lock(stand_in::machine.mutex);
  const auto index = device - devices;
  return index < stand_in::devices ? stand_in::context_bytes + stand_in::machine.charged[index] : 0;
}

// layermem's declarations must be passed as the real header's are.
template <class Ours, class Real>
constexpr bool passes_as() {
  if constexpr (std::is_pointer_v<Ours> != std::is_pointer_v<Real>) {
    return false;
  } else if constexpr (std::is_same_v<Ours, ours::Device>) {
    return std::is_same_v<Real, nvmlDevice_t>;
  } else if constexpr (std::is_pointer_v<Ours>) {
    return passes_as<std::remove_pointer_t<Ours>, std::remove_pointer_t<Real>>();
  } else {
    return std::is_same_v<Ours, Real> || (!std::is_integral_v<Real> && sizeof(Ours) == sizeof(Real));
  }
}

template <class... Ours, class... Real>
constexpr bool is_declared_as(ours::Function<Ours...> function, nvmlReturn_t (*)(Real...), std::string_view name) {
  return name == function.name && (passes_as<Ours, Real>() && ...);
}

#define SAME(function, real) static_assert(is_declared_as(ours::function, real, #real))
SAME(init, nvmlInit_v2);
SAME(driver_version, nvmlSystemGetDriverVersion);
SAME(device_count, nvmlDeviceGetCount_v2);
SAME(device_at, nvmlDeviceGetHandleByIndex_v2);
SAME(device_with_uuid, nvmlDeviceGetHandleByUUID);
SAME(uuid, nvmlDeviceGetUUID);
SAME(utilization, nvmlDeviceGetUtilizationRates);
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"  // older drivers lack its successor
SAME(temperature, nvmlDeviceGetTemperature);
SAME(fan_speed, nvmlDeviceGetFanSpeed);
SAME(milliwatts, nvmlDeviceGetPowerUsage);
SAME(millijoules, nvmlDeviceGetTotalEnergyConsumption);
SAME(processes, nvmlDeviceGetComputeRunningProcesses_v3);
static_assert(ours::success == NVML_SUCCESS && ours::not_supported == NVML_ERROR_NOT_SUPPORTED &&
              ours::no_permission == NVML_ERROR_NO_PERMISSION && ours::gpu_sensor == NVML_TEMPERATURE_GPU &&
              ours::value_not_available == static_cast<unsigned long long>(NVML_VALUE_NOT_AVAILABLE));
static_assert(offsetof(ours::Utilization, memory) == offsetof(nvmlUtilization_t, memory) &&
              offsetof(ours::Process, bytes) == offsetof(nvmlProcessInfo_t, usedGpuMemory));

}  // namespace

nvmlReturn_t nvmlInit_v2() {
  int unused = 0;
  const nvmlReturn_t result = read(".", "init", &unused);
  return result == NVML_ERROR_NOT_SUPPORTED ? NVML_SUCCESS : result;
}

nvmlReturn_t nvmlSystemGetDriverVersion(char* version, unsigned length) { return give_text(version, length, "580.1"); }
nvmlReturn_t nvmlDeviceGetCount_v2(unsigned* deviceCount) { return give(deviceCount, gpus); }

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t* device) {
  return index < gpus ? give(device, &devices[index]) : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetHandleByUUID(const char* uuid, nvmlDevice_t* device) {
  for (nvmlDevice_st& each : devices) {
    if (each.uuid == uuid) return give(device, &each);
  }
  return NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char* uuid, unsigned length) {
  return give_text(uuid, length, device->uuid);
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t* utilization) {
  read(device->directory, "memory", &utilization->memory);
  return read(device->directory, "utilization", &utilization->gpu);
}

nvmlReturn_t nvmlDeviceGetTemperature(nvmlDevice_t device, nvmlTemperatureSensors_t /*sensor*/, unsigned* temp) {
  return read(device->directory, "temperature", temp);
}

nvmlReturn_t nvmlDeviceGetFanSpeed(nvmlDevice_t device, unsigned* speed) {
  return read(device->directory, "fan", speed);
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned* power) {
  return read(device->directory, "milliwatts", power);
}

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long* energy) {
  stand_in::take_reading("energy");
  return read(device->directory, "millijoules", energy);
}

/// Another process, and then this one, under the id in `pid` if there is one.
nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned* infoCount,
                                                     nvmlProcessInfo_t* infos) {
  if (std::exchange(*infoCount, 2) < 2) return NVML_ERROR_INSUFFICIENT_SIZE;
  stand_in::take_reading("processes");
  infos[0] = {.pid = 0, .usedGpuMemory = 12345};
  infos[1] = {.pid = static_cast<unsigned>(getpid())};
  read(device->directory, "pid", &infos[1].pid);
  if (std::getenv("STAND_IN_NVML") == nullptr) return give(&infos[1].usedGpuMemory, charged(device));
  return read(device->directory, "used", &infos[1].usedGpuMemory);
}

/// Only the tests call this.
nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t* memory) {
  return give(memory, nvmlMemory_t{stand_in::capacity, stand_in::capacity - charged(device), charged(device)});
}

// Only Zeus calls these.
nvmlReturn_t nvmlInitWithFlags(unsigned /*flags*/) { return nvmlInit_v2(); }
nvmlReturn_t nvmlShutdown() { return NVML_SUCCESS; }
const char* nvmlErrorString(nvmlReturn_t /*result*/) { return "an error of the stand-in"; }
nvmlReturn_t nvmlDeviceGetC2cModeInfoV(nvmlDevice_t /*device*/, nvmlC2cModeInfo_v1_t* /*info*/) {
  return NVML_ERROR_NOT_SUPPORTED;
}
nvmlReturn_t nvmlDeviceGetArchitecture(nvmlDevice_t /*device*/, nvmlDeviceArchitecture_t* arch) {
  return give(arch, NVML_DEVICE_ARCH_HOPPER);
}
// NOLINTEND(readability-identifier-naming)
