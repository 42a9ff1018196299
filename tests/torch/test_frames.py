"""The one wheel reads the frames of every Python that it supports."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import layermem
import pytest
from profiles import PROGRAMS, run


def find_python(version):
    """A launcher such as pyenv's may be on PATH without the Python behind it."""
    places = [str(Path(sys.executable).parent), *os.get_exec_path()]
    found = filter(None, (shutil.which(f"python{version}", path=place) for place in places))
    return next((each for each in found if subprocess.run([each, "-V"], capture_output=True).returncode == 0), None)


@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12", "3.13", "3.14"])
def test_lines_equal_pythons_own(version):
    if (python := find_python(version)) is None:
        pytest.skip(f"python{version} is not on PATH; scripts/test installs it if there is micromamba")
    Path("layermem").symlink_to(Path(layermem.__file__).parent)
    variables = {"PYTHONPATH": str(Path.cwd()), "PYTHONDONTWRITEBYTECODE": "1"}
    assert run(python, PROGRAMS / "frames.py", env=variables).stdout == f"checked {version}\n"
