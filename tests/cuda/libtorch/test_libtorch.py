"""Not in the pack for GPU nodes: this needs CMake and the build tree."""

from pathlib import Path

from machines import BUILD
from test_torch import torch, under_pytorch


def test_a_libtorch_program_has_its_older_and_newer_tensors_counted(machine):
    from layermem._torch.build import _cuda_headers

    headers = ";".join(map(str, _cuda_headers()))
    places = [f"-DCMAKE_PREFIX_PATH={Path('installed').resolve()}", f"-DTORCH={Path(torch.__file__).parent}"]
    machine.run("cmake", "--install", BUILD, "--prefix", "installed")
    machine.run(
        "cmake", "-S", Path(__file__).parent, "-B", "built", "-G", "Ninja", *places, f"-DCUDA_HEADERS={headers}"
    )
    machine.run("cmake", "--build", "built", "-j2")
    profile = machine.profile("built/program", env=under_pytorch(machine))
    assert (profile.gpu["peak_bytes"], profile.layer("layer")["max_bytes"], profile.faults) == (1001 + 3001, 3001, {})
