// What else of NVML PyTorch needs for expandable segments. It tells nothing.
#include "machine.hpp"

DOES_NOTHING(nvmlDeviceGetComputeRunningProcesses)
DOES_NOTHING(nvmlDeviceGetGpuFabricInfoV)
DOES_NOTHING(nvmlDeviceGetHandleByPciBusId_v2)
DOES_NOTHING(nvmlDeviceGetNvLinkRemoteDeviceType)
DOES_NOTHING(nvmlDeviceGetNvLinkRemotePciInfo_v2)
DOES_NOTHING(nvmlSystemGetCudaDriverVersion_v2)
