"""Measures each call that layermem makes to NVML, and cudaMemGetInfo, on an idle GPU and on a busy one."""

import ctypes
import statistics
import time
from collections.abc import Callable
from ctypes import byref

import torch

Call = Callable[[], int]  # it returns the library's status
REPEATS = 30


def nvml_calls() -> dict[str, Call]:
    """Those of src/monitors/nvml.hpp. The first six are made at the start of a run, and the others as it goes."""
    nvml, device, other = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    uuid, output = f"GPU-{torch.cuda.get_device_properties(0).uuid}".encode(), (ctypes.c_uint64 * 1024)()
    return {
        "nvmlInit_v2": nvml.nvmlInit_v2,
        "nvmlSystemGetDriverVersion": lambda: nvml.nvmlSystemGetDriverVersion(output, 80),
        "nvmlDeviceGetCount_v2": lambda: nvml.nvmlDeviceGetCount_v2(output),
        "nvmlDeviceGetHandleByIndex_v2": lambda: nvml.nvmlDeviceGetHandleByIndex_v2(0, byref(other)),
        "nvmlDeviceGetHandleByUUID": lambda: nvml.nvmlDeviceGetHandleByUUID(uuid, byref(device)),
        "nvmlDeviceGetUUID": lambda: nvml.nvmlDeviceGetUUID(device, output, 96),
        "nvmlDeviceGetUtilizationRates": lambda: nvml.nvmlDeviceGetUtilizationRates(device, output),
        "nvmlDeviceGetTemperature": lambda: nvml.nvmlDeviceGetTemperature(device, 0, output),
        "nvmlDeviceGetFanSpeed": lambda: nvml.nvmlDeviceGetFanSpeed(device, output),
        "nvmlDeviceGetPowerUsage": lambda: nvml.nvmlDeviceGetPowerUsage(device, output),
        "nvmlDeviceGetTotalEnergyConsumption": lambda: nvml.nvmlDeviceGetTotalEnergyConsumption(device, output),
        "nvmlDeviceGetComputeRunningProcesses_v3": lambda: nvml.nvmlDeviceGetComputeRunningProcesses_v3(
            device, byref(ctypes.c_uint(256)), output
        ),
    }


def get_memory_info() -> int:
    torch.cuda.cudart().cudaMemGetInfo(0)  # it raises on an error
    return 0


def microseconds(call: Call, before: Callable[[], object]) -> list[float]:
    times = []
    for _ in range(REPEATS):
        before()
        start = time.perf_counter()
        call()
        times.append(1e6 * (time.perf_counter() - start))
        torch.cuda.synchronize()
    return times


def print_call_times() -> None:
    matrix = torch.randn(4096, 4096, device="cuda")

    def queue_work() -> None:
        for _ in range(4):  # about 10 ms on an H100
            matrix @ matrix

    print(f"\n{torch.cuda.get_device_name()}; µs for a call from Python, of {REPEATS} calls\n")
    print("| Call | First | Idle: median | Highest | Busy: median | Highest | Status |\n|---|--:|--:|--:|--:|--:|--:|")
    for name, call in {"cudaMemGetInfo": get_memory_info, **nvml_calls()}.items():
        first, *idle = microseconds(call, lambda: time.sleep(0.002))
        busy = microseconds(call, queue_work)
        figures = [first, statistics.median(idle), max(idle), statistics.median(busy), max(busy)]
        print(f"| {name} | {' | '.join(f'{each:.0f}' for each in figures)} | {call()} |", flush=True)
