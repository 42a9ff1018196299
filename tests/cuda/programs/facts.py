"""What PyTorch, cudart and NVML say of a scene, for the tests to compare layermem with."""

import contextlib
import ctypes
import json
import os
import time
from pathlib import Path

import torch

MIB = 1 << 20
facts = {}
is_real = "STAND_IN_LOG" not in os.environ
if not is_real:  # there is no stand-in for cuDNN, so PyTorch uses its own kernels
    torch.backends.cudnn.enabled = False
    torch.backends.cuda.enable_cudnn_sdp(False)


def read_nvml():
    """The device's free bytes, and this process's bytes. NVML does not list a process that is in a container."""
    nvml, device, count = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p(), ctypes.c_uint(256)
    memory = (ctypes.c_uint64 * 3)()  # total, free, used
    processes = (ctypes.c_uint64 * 3 * count.value)()  # each has a 32-bit id, its bytes, and its MIG instance
    uuid = f"GPU-{torch.cuda.get_device_properties(0).uuid}".encode()
    error = nvml.nvmlInit_v2() or nvml.nvmlDeviceGetHandleByUUID(uuid, ctypes.byref(device))
    if error := error or nvml.nvmlDeviceGetMemoryInfo(device, memory):
        raise OSError(f"NVML gives error {error}")
    nvml.nvmlDeviceGetComputeRunningProcesses_v3(device, ctypes.byref(count), processes)
    own = next((size for pid, size, _ in processes if pid & 0xFFFFFFFF == os.getpid()), None)
    return {"free": memory[1], "process": own}


@contextlib.contextmanager
def recorded():
    """Leaves facts.json and PyTorch's own snapshot.pickle, even if the scene raises."""
    has_history = torch.cuda.get_allocator_backend() == "native"
    if has_history:
        # Naming C++ frames is slow. And in PyTorch 2.11, taking a free's stack loses an exception that is unwinding.
        torch.cuda.memory._record_memory_history(stacks="python", context="alloc")
    try:
        yield
    finally:
        if has_history:
            torch.cuda.memory._dump_snapshot("snapshot.pickle")
        facts["stats"] = [torch.cuda.memory_stats(device) for device in range(torch.cuda.device_count())]
        facts["free"], facts["capacity"] = torch.cuda.mem_get_info(0)
        try:
            facts["nvml"] = read_nvml()
        except OSError as error:  # which fails only the tests that need NVML
            facts["nvml_error"] = str(error)
        Path("facts.json").write_text(json.dumps(facts))
        time.sleep(0.1)  # layermem reads NVML no more often, and its last reading must be a new one
