"""Building the native part on first use."""

import fcntl
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from layermem._torch import build
from profiles import Rank, run

SCRIPT = "import torch; print(torch.nn.Linear(8, 8)(torch.ones(8)).shape)"


@pytest.fixture
def compiler(monkeypatch, tmp_path):
    """Counts its runs for the host, and slowly copies what the real one made. The cache is empty."""
    path = tmp_path / "slow c++"
    for_cuda = (
        f'[[ $* == *-lc10_cuda* ]] && exec cp {build.library(build.CUDA)} "${{!#}}"' if torch.version.cuda else ""
    )
    slowly = f'echo >> {tmp_path}/runs\necho > "${{!#}}"\nsleep 3\ncp {build.library()} "${{!#}}"'
    path.write_text(f"#!/bin/bash\n{for_cuda}\n{slowly}")
    path.chmod(0o755)
    monkeypatch.setenv("CXX", f"'{path}'")
    monkeypatch.setenv("LAYERMEM_CACHE_DIR", str(tmp_path / "cache"))
    return lambda: Path("runs").read_text().count("\n")


def test_ranks_that_start_at_once_build_it_once(compiler):
    commands = [["layermem", "run", "-o", f"prof{rank}", "--", "python", "-c", SCRIPT] for rank in range(3)]
    assert [process.wait() for process in list(map(subprocess.Popen, commands))] == [0] * 3
    assert [Rank(f"prof{rank}").steps for rank in range(3)] == [1] * 3
    assert compiler() == 1


def test_doctor_builds_it_ahead_of_time_and_again_if_it_is_damaged(compiler):
    assert f"works on the host: {build.cached_path()}" in run("layermem", "doctor").stdout
    assert "compiling" not in run("layermem", "run", "--", "python", "-c", SCRIPT).stderr
    build.cached_path().write_bytes(b"")
    run("layermem", "doctor")
    assert compiler() == 2


def test_with_no_compiler_it_says_what_to_install_and_the_job_goes_on():
    bare = {"PATH": str(Path(sys.executable).parent), "CXX": "", "LAYERMEM_CACHE_DIR": "cache"}
    assert "apt install g++" in run("layermem", "doctor", env=bare, status=2).stdout
    result = run("layermem", "run", "--", "python", "-c", SCRIPT, env=bare)
    assert result.stdout == "torch.Size([8])\n"
    assert "apt install g++" in result.stderr
    assert Rank(notices=1).host["sources"] == []


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"CXX": "nowhere++"}, "CXX names the compiler nowhere++, which is not there"),
        ({"CXX": "c++ --no-such-option"}, "cannot build the part for PyTorch: c++: error: unrecognized"),
        ({"LAYERMEM_CACHE_DIR": "/dev/null/cache"}, "/dev/null/cache: cannot build there: Not a directory"),
    ],
)
def test_a_build_that_fails_names_its_cause(variables, message):
    assert message in run("layermem", "doctor", env={"LAYERMEM_CACHE_DIR": "cache", **variables}, status=2).stdout


def test_a_rank_builds_its_own_if_the_one_that_builds_is_stuck(compiler, monkeypatch):
    monkeypatch.setattr(build, "MOST_SECONDS_FOR_OTHER_RANK", 1)
    build.cached_path().parent.mkdir()
    with build.cached_path().with_suffix(".lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert build.library().exists()
        assert compiler() == 1


def test_no_library_of_the_wheel_keeps_a_program_from_its_own_libstdcxx():
    """With a RUNPATH, the loader does not look where conda's Python says."""
    libraries = [*build.PACKAGE.glob("_core*.so"), *build.PACKAGE.glob("lib/*.so*")]
    assert len(libraries) >= 4
    assert [path.name for path in libraries if "RUNPATH" in run("readelf", "--dynamic", path).stdout] == []


def test_a_free_threaded_python_gets_a_notice_and_the_job_goes_on():
    result = run("layermem", "run", "--", "python", "-c", f"import sys; sys.abiflags = 't'; {SCRIPT}")
    assert result.stdout == "torch.Size([8])\n"
    assert "free-threaded" in result.stderr
    assert "free-threaded" in Rank(notices=1).figures["notices"][0]


def test_a_colon_in_the_installed_path_is_named():
    shutil.copytree(build.PACKAGE, "a:b/layermem")
    assert "a path with a colon" in run("python", "-m", "layermem", "run", "true", cwd="a:b").stderr
