"""Builds the native part against the PyTorch that is imported, once, into a cache."""

import contextlib
import fcntl
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import torch

from layermem._api import LIBRARY, PACKAGE
from layermem._error import Error, warn

OLDEST_PYTORCH = (2, 6)
SOURCES = PACKAGE / "share/torch"
TORCH = Path(torch.__file__).parent


def _options() -> list[str]:
    abi = int(torch.compiled_with_cxx11_abi())
    return ["-std=c++20", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", f"-D_GLIBCXX_USE_CXX11_ABI={abi}"]


def _files() -> list[str]:
    return ["all.cpp", "python.cpp", *(["python_ddp.cpp"] if torch.distributed.is_available() else [])]


def cached_path() -> Path:
    """Machines that share a home directory share the cache, so the name holds all that must match."""
    sources = sorted([*SOURCES.rglob("*pp"), *(PACKAGE / "include").rglob("*.h*")])
    key = (torch.version.git_version, platform.machine(), platform.libc_ver(), _options(), _files())
    digest = hashlib.sha256(repr(key).encode() + b"".join(path.read_bytes() for path in sources)).hexdigest()[:16]
    default = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "layermem")
    return Path(os.environ.get("LAYERMEM_CACHE_DIR") or default, f"torch-{torch.__version__}-{digest}.so").absolute()


def _compiler() -> list[str]:
    advice = "install one for C++20 (apt install g++, dnf install gcc-c++ or conda install gxx), or name it in CXX"
    if named := shlex.split(os.environ.get("CXX", "")):
        if shutil.which(named[0]) is None:
            raise Error(f"CXX names the compiler {named[0]}, which is not there; {advice}")
        return named
    if found := next(filter(shutil.which, ("c++", "g++", "clang++")), None):
        return [found]
    raise Error(f"the part for PyTorch must be compiled once, and there is no C++ compiler; {advice}")


def _compile(target: Path) -> None:
    command = [*_compiler(), *_options(), f"-I{PACKAGE / 'include'}", f"-I{SOURCES}"]
    command += ["-isystem", str(TORCH / "include"), "-isystem", str(TORCH / "include/torch/csrc/api/include")]
    # One unit, because nearly all of the time goes into PyTorch's headers. The libraries are loaded before it is.
    command += ["-x", "c++", "-", "-x", "none", str(LIBRARY), f"-L{TORCH / 'lib'}", "-lc10", "-ltorch_cpu"]
    unit = "".join(f'#include "{name}"\n' for name in _files())
    environment = {k: v for k, v in os.environ.items() if k != "LD_PRELOAD" and not k.startswith("LAYERMEM_")}
    warn(f"compiling the part for PyTorch {torch.__version__}, which takes about half a minute, once")
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        built = Path(scratch, target.name)
        result = subprocess.run(
            [*command, "-o", built], input=unit, env=environment, capture_output=True, text=True, errors="replace"
        )
        if result.returncode != 0 or not built.exists():
            log = target.with_suffix(".log")
            log.write_text(f"{shlex.join(command)}\n{result.stderr}")
            cause = next((line for line in result.stderr.splitlines() if "error" in line), "it gave no reason")
            raise Error(f"{command[0]} cannot build the part for PyTorch: {cause}; see {log}, or name another in CXX")
        built.replace(target)


def library(rebuild: bool = False) -> Path:
    if tuple(map(int, torch.__version__.split(".")[:2])) < OLDEST_PYTORCH:
        raise Error("PyTorch {} is too old; layermem needs {}.{} or later".format(torch.__version__, *OLDEST_PYTORCH))
    target = cached_path()
    if target.exists() and not rebuild:
        return target
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.with_suffix(".lock").open("a") as lock:
            # Where there are no locks each rank builds its own, and the rename keeps that safe.
            with contextlib.suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
            if rebuild or not target.exists():
                _compile(target)
    except OSError as error:
        raise Error(f"{target.parent}: cannot build there: {error.strerror}; set LAYERMEM_CACHE_DIR") from error
    return target
