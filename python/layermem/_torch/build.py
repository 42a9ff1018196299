"""Builds the native parts against the PyTorch that is imported, once, into a cache."""

import dataclasses
import fcntl
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from layermem._api import LIBRARY, PACKAGE
from layermem._error import Error, raise_if_the_jobs, warn

OLDEST_PYTORCH = (2, 6)
MOST_SECONDS_FOR_OTHER_RANK = 300
SOURCES = PACKAGE / "share/torch"
TORCH = Path(torch.__file__).parent


def _options() -> list[str]:
    abi = int(torch.compiled_with_cxx11_abi())
    return ["-std=c++20", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", f"-D_GLIBCXX_USE_CXX11_ABI={abi}"]


@dataclasses.dataclass(frozen=True)
class Part:
    title: str
    files: tuple[str, ...]
    libraries: tuple[str, ...]


_DDP = ("python_ddp.cpp",) if torch.distributed.is_available() else ()
_PYTHON = ("python.cpp", "python_cublas.cpp", "python_keepers.cpp", *_DDP)
MAIN = Part("the part for PyTorch", ("all.cpp", *_PYTHON), ("c10", "torch_cpu"))
PACKED = Part("the part for packed weights", ("python_packed.cpp",), ("c10", "torch_cpu"))
CUDA = Part("the CUDA part for PyTorch", ("cuda.cpp", "pinned.cpp"), ("c10", "c10_cuda", "torch_cpu", "torch_cuda"))


def _cuda_headers() -> list[Path]:
    """pip installs cudart's beside PyTorch. From CUDA 13 those lack crt/, which Triton has."""
    major = str(torch.version.cuda).split(".")[0]
    packages = [f"nvidia/cu{major}", "nvidia/cuda_runtime", "nvidia/cuda_nvcc", "triton/backends/nvidia"]
    places = [Path(site, package) for package in packages for site in (str(TORCH.parent), *sys.path)]
    places += [Path(os.environ[name]) for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)]
    places += [Path(sys.prefix, f"targets/{platform.machine()}-linux"), Path("/usr/local/cuda"), Path("/usr")]
    found = []
    for header in ("cuda_runtime_api.h", "crt/host_defines.h"):
        if (place := next((each for each in places if (each / "include" / header).exists()), None)) is None:
            raise Error(f"{CUDA.title} needs CUDA's {header}; name a toolkit for CUDA {major} in CUDA_HOME")
        found.append(place / "include")
    return [directory for directory in found if directory != Path("/usr/include")]


def cached_path(part: Part = MAIN) -> Path:
    """Machines that share a home directory share the cache, so the name holds all that must match."""
    sources = sorted([*SOURCES.rglob("*pp"), *(PACKAGE / "include").rglob("*.h*")])
    key = (torch.version.git_version, platform.machine(), platform.libc_ver(), _options(), part)
    digest = hashlib.sha256(repr(key).encode() + b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
    default = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "layermem")
    directory = os.path.expanduser(os.environ.get("LAYERMEM_CACHE_DIR") or default)
    return Path(directory, f"torch-{torch.__version__}-{digest}.so").absolute()


def _compiler() -> list[str]:
    advice = "install one for C++20 (apt install g++, dnf install gcc-c++ or conda install gxx), or name it in CXX"
    if named := shlex.split(os.environ.get("CXX", "")):
        if shutil.which(named[0]) is None:
            raise Error(f"CXX names the compiler {named[0]}, which is not there; {advice}")
        return named
    if found := next(filter(shutil.which, ("c++", "g++", "clang++")), None):
        return [found]
    raise Error(f"the part for PyTorch must be compiled once, and there is no C++ compiler; {advice}")


def _compile(part: Part, target: Path) -> None:
    command = [*_compiler(), *_options(), f"-I{PACKAGE / 'include'}", f"-I{SOURCES}"]
    cuda_headers = _cuda_headers() if part is CUDA else []
    for headers in (TORCH / "include", TORCH / "include/torch/csrc/api/include", *cuda_headers):
        command += ["-isystem", str(headers)]
    # One unit, because nearly all of the time goes into PyTorch's headers. The libraries are loaded before it is.
    command += ["-x", "c++", "-", "-x", "none"]
    command += [str(LIBRARY), f"-L{TORCH / 'lib'}", *(f"-l{name}" for name in part.libraries)]
    unit = "".join(f'#include "{name}"\n' for name in part.files)
    environment = {k: v for k, v in os.environ.items() if k != "LD_PRELOAD" and not k.startswith("LAYERMEM_")}
    warn(f"compiling {part.title} {torch.__version__}, which takes up to half a minute, once")
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        built = Path(scratch, target.name)
        result = subprocess.run(
            [*command, "-o", built], input=unit, env=environment, capture_output=True, text=True, errors="replace"
        )
        if result.returncode != 0 or not built.exists():
            log = target.with_suffix(".log")
            log.write_text(f"{shlex.join(command)}\n{result.stderr}")
            cause = next((line for line in result.stderr.splitlines() if "error" in line), "it gave no reason")
            raise Error(f"{command[0]} cannot build {part.title}: {cause}; see {log}, or name another in CXX")
        built.replace(target)


def _wait_for_other_ranks(lock: int) -> None:
    """Where there are no locks, or the rank that builds is stuck, each builds its own. The rename keeps that safe."""
    for _ in range(10 * MOST_SECONDS_FOR_OTHER_RANK):
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            raise_if_the_jobs(error)
            if not isinstance(error, BlockingIOError):
                break
        time.sleep(0.1)


def library(part: Part = MAIN, rebuild: bool = False) -> Path:
    if tuple(map(int, torch.__version__.split(".")[:2])) < OLDEST_PYTORCH:
        raise Error("PyTorch {} is too old; layermem needs {}.{} or later".format(torch.__version__, *OLDEST_PYTORCH))
    target = cached_path(part)
    if target.exists() and not rebuild:
        return target
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.with_suffix(".lock").open("a") as lock:
            _wait_for_other_ranks(lock.fileno())
            if rebuild or not target.exists():
                _compile(part, target)
    except OSError as error:
        raise_if_the_jobs(error)
        raise Error(f"{target.parent}: cannot build there: {error.strerror}; set LAYERMEM_CACHE_DIR") from error
    return target
