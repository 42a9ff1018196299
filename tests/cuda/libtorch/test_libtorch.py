"""Not in the pack for GPU nodes: this needs CMake and the build tree."""

import os
import shutil
import subprocess
from pathlib import Path

from machines import BUILD
from torch_runs import torch, under_pytorch


def cmake(*arguments):
    """The linker would take the libraries on LD_LIBRARY_PATH before PyTorch's own."""
    subprocess.run(["cmake", *arguments], check=True, env={**os.environ, "LD_LIBRARY_PATH": ""})


def test_a_libtorch_program_has_its_older_and_newer_tensors_counted(machine):
    from layermem._torch.build import _cuda_headers

    headers = ";".join(map(str, _cuda_headers()))
    places = [f"-DCMAKE_PREFIX_PATH={Path('installed').resolve()}", f"-DTORCH={Path(torch.__file__).parent}"]
    cmake("--install", BUILD, "--prefix", "installed")
    shutil.copytree(Path(__file__).parent, "project")
    cmake("-S", "project", "-B", "built", "-G", "Ninja", *places, f"-DCUDA_HEADERS={headers}")
    cmake("--build", "built", "-j2")
    profile = machine.profile("built/program", env=under_pytorch(machine))
    assert (profile.gpu["peak_bytes"], profile.layer("layer")["max_bytes"], profile.faults) == (1001 + 3001, 3001, {})
