"""Where the CUDA tests run their programs: on the stand-ins, on a real GPU, or on the real libraries with no driver."""

import functools
import json
import os
import shlex
import sys
import time
from pathlib import Path
from subprocess import PIPE

from processes import run_limited

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("LAYERMEM_TEST_BUILD", ROOT / "build/release"))
STAND_INS = BUILD / "stand_in"
CUPTI = next((path.name for path in STAND_INS.glob("cupti/libcupti.so.*")), "libcupti.so.13")
MIB = 1 << 20
CONTEXT = 300 * MIB  # what the stand-in charges for one
EVERY_STAND_IN = ["driver", "cupti", "nvml", "runtime"]


class ProgramError(Exception):
    """Not an AssertionError, so that no expected failure hides a crash."""


def ask_python(code, *arguments, env=None):
    return run_limited([sys.executable, "-c", code, *arguments], 60, stdout=PIPE, stderr=PIPE, env=env)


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
        if path and ask_python(code, path, env=env).returncode == 0:
            return path
    return None


@functools.cache
def real_devices():
    """None without a driver."""
    code = """import ctypes
driver, count = ctypes.CDLL('libcuda.so.1'), ctypes.c_int()
driver.cuInit(0), driver.cuDeviceGetCount(ctypes.byref(count)), print(count.value)"""
    result = ask_python(code)
    return int(result.stdout) if result.returncode == 0 else None


class Machine:
    def __init__(self, stand_ins=()):
        self.is_real = not stand_ins
        # How far two readings of the device's own figure may differ: a real driver loads kernels as they are needed.
        self.slack = 8 * MIB if self.is_real else 0
        places = [
            *(str(STAND_INS / name) for name in stand_ins),
            os.environ.get("LD_LIBRARY_PATH"),
            *nvidia_directories(),
        ]
        self.env = {"LD_LIBRARY_PATH": ":".join(filter(None, places)), "PYTHONFAULTHANDLER": "1"}
        if stand_ins:
            self.env |= {"STAND_IN_LOG": str(Path("log").absolute()), "STAND_IN_REAL_CUPTI": naming_cupti() or ""}

    def pytorch_env(self):
        """What to add to `env` for a program on PyTorch, which loads NVIDIA's libraries by their paths."""
        if self.is_real:  # on the search path, the parts of a toolkit's cuDNN would be mixed with those of PyTorch's
            return {"LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", "")}
        runtime, cupti = STAND_INS / "preloaded/libruntime.so.0", STAND_INS / "cupti" / CUPTI
        return {"LD_PRELOAD": str(runtime), "LAYERMEM_CUPTI_LIBRARY": str(cupti)}

    def run(self, *command, status=0, env=None, seconds=30, folder="."):
        """Adds what the program printed to commands.log. The stand-ins get longer, since their tests share cores."""
        seconds, start = seconds * (1 if self.is_real else 5), time.monotonic()
        env = {**os.environ, **self.env, **(env or {})}
        result = run_limited(command, seconds, stdout=PIPE, stderr=PIPE, env=env, cwd=folder)
        ending = "killed at its time limit" if result.returncode is None else f"status {result.returncode}"
        account = f"$ {shlex.join(result.args)}\n{result.stdout}{result.stderr}"
        account += f"[{ending}, after {time.monotonic() - start:.1f} s]\n"
        with Path(folder, "commands.log").open("a") as log:
            log.write(f"# {os.environ.get('PYTEST_CURRENT_TEST')}\n{account}\n")
        if result.returncode != status:
            raise ProgramError(account)
        return result

    def profile(self, *command, **options):
        return Profile(self, self.run(*command, **options).stdout)

    def log(self):
        return Path("log").read_text().splitlines() if Path("log").exists() else []


class Profile:
    """The one rank's figures, after checking the sums that must hold in every profile."""

    def __init__(self, machine, output, path="layermem-out"):
        self.output = output
        self.text = machine.run("layermem", "report", "--full", path, env={"COLUMNS": "120"}).stdout
        (self.rank,) = json.loads(machine.run("layermem", "report", path, "--format", "json").stdout)["ranks"]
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
