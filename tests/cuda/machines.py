"""Where the CUDA tests run their programs: on the stand-ins, on a real GPU, or on the real libraries with no driver."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("LAYERMEM_TEST_BUILD", ROOT / "build/release"))
STAND_INS = BUILD / "stand_in"
CUPTI = next((path.name for path in STAND_INS.glob("cupti/libcupti.so.*")), "libcupti.so.13")
MIB = 1 << 20
CONTEXT = 300 * MIB  # what the stand-in charges for one


def nvidia_directories():
    """Of a toolkit, or of NVIDIA's Python packages."""
    roots = [Path(root) for root in (os.environ.get("CUDA_HOME"), "/usr/local/cuda", *sys.path) if root]
    return [
        str(path)
        for root in roots
        for name in ("lib64", "extras/CUPTI/lib64", "nvidia/*/lib")
        for path in root.glob(name)
    ]


@functools.cache
def naming_cupti():
    """A real CUPTI that names callbacks without a real driver. That of CUDA 13.2 crashes instead."""
    code = """import ctypes, sys
sys.exit(ctypes.CDLL(sys.argv[1]).cuptiGetCallbackName(1, 1, ctypes.byref(ctypes.c_char_p())))"""
    env = {**os.environ, "LD_LIBRARY_PATH": str(STAND_INS / "driver")}
    for path in (os.environ.get("STAND_IN_REAL_CUPTI"), *(f"{place}/{CUPTI}" for place in nvidia_directories())):
        if path and subprocess.run([sys.executable, "-c", code, path], capture_output=True, env=env).returncode == 0:
            return path
    return None


@functools.cache
def real_devices():
    """None without a driver."""
    code = """import ctypes
driver, count = ctypes.CDLL('libcuda.so.1'), ctypes.c_int()
driver.cuInit(0), driver.cuDeviceGetCount(ctypes.byref(count)), print(count.value)"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    return int(result.stdout) if result.returncode == 0 else None


class Machine:
    def __init__(self, stand_ins=()):
        self.is_real = not stand_ins
        places = [
            *(str(STAND_INS / name) for name in stand_ins),
            os.environ.get("LD_LIBRARY_PATH"),
            *nvidia_directories(),
        ]
        self.env = {
            "LD_LIBRARY_PATH": ":".join(filter(None, places)),
            "STAND_IN_LOG": str(Path("log").absolute()),
            "STAND_IN_REAL_CUPTI": naming_cupti() or "",
        }

    def run(self, *command, status=0, env=None):
        result = subprocess.run(
            [str(word) for word in command],
            capture_output=True,
            text=True,
            timeout=600,
            env={**os.environ, **self.env, **(env or {})},
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def profile(self, *command, **options):
        return Profile(self, self.run(*command, **options).stdout)

    def log(self):
        return Path("log").read_text().splitlines() if Path("log").exists() else []


class Profile:
    """The one rank's figures, after checking the sums that must hold in every profile."""

    def __init__(self, machine, output):
        self.output = output
        self.text = machine.run("layermem", "report").stdout
        (self.rank,) = json.loads(machine.run("layermem", "report", "--format", "json").stdout)["ranks"]
        self.spaces, self.notices = self.rank["spaces"], self.rank["notices"]
        self.faults = {name: count for name, count in self.rank["quality"].items() if count}
        for space in self.spaces.values():
            for figure, total in (("at_peak", "peak_bytes"), ("live", "live_bytes")):
                assert sum(sum(layer[figure].values()) for layer in space["layers"]) == (space[total] or 0)

    @property
    def gpu(self):
        return self.spaces["cuda:0"]

    def layer(self, name, space="cuda:0"):
        return next(layer for layer in self.spaces[space]["layers"] if layer["name"] == name)

    def marks(self, space="cuda:0"):
        return {mark["name"]: mark["live_bytes"] for mark in self.spaces[space]["marks"]}
