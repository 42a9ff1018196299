"""What scripts/wheel has put in dist/. scripts/test names the conda environments that these use."""

import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLS, SCIPY = (Path(os.environ[f"LAYERMEM_TEST_{name}"]) for name in ("CONDA", "SCIPY"))
(WHEEL,), (ARCHIVE,) = ROOT.glob("dist/layermem-*.whl"), ROOT.glob("dist/layermem-*.tar.gz")
OLD_GLIBC = TOOLS / "x86_64-conda-linux-gnu/sysroot/lib64"
PROGRAM = """#include <gnu/libc-version.h>
#include <layermem/layermem.h>
#include <stdio.h>
#include <stdlib.h>
void* volatile kept;
int main(void) {
  layermem_call call = layermem_enter(layermem_layer("fc", ""), LAYERMEM_FORWARD);
  kept = malloc(3 << 20);
  layermem_exit(call);
  return puts(gnu_get_libc_version()) < 0;
}"""


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*command, **variables):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=os.environ | variables)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_wheel_needs_no_more_than_manylinux_2_28():
    assert WHEEL.name.endswith("-abi3-manylinux_2_28_x86_64.whl")
    audit = json.loads(run(TOOLS / "bin/auditwheel", "show", "--json", WHEEL))
    assert audit["external_libs"] == {}
    assert int(audit["overall_tag"].split("_")[2]) <= 28


def test_condas_python_gets_its_own_libstdcxx_after_reading_a_profile():
    python = SCIPY / "bin/python"
    run(python, "-m", "pip", "install", "--no-index", "--target", "site", WHEEL)
    profile = ROOT / "tests/fixtures/format-3-finished.lmem"
    code = f"import layermem; layermem.load('{profile}'); import scipy.signal; print(open('/proc/self/maps').read())"
    runtimes = {word for word in run(python, "-c", code, PYTHONPATH="site").split() if "libstdc++" in word}
    assert {Path(each).parent for each in runtimes} == {(SCIPY / "lib").resolve()}


def test_the_archive_records_and_reports_on_glibc_2_28():
    run("tar", "xzf", ARCHIVE, "--strip-components=1")
    Path("main.c").write_text(PROGRAM)
    run(TOOLS / "bin/x86_64-conda-linux-gnu-gcc", "main.c", "-Iinclude", "-Llib", "-llayermem", "-o", "main")
    for program in ("main", "bin/layermem"):
        run(TOOLS / "bin/patchelf", "--set-interpreter", OLD_GLIBC / "ld-linux-x86-64.so.2", program)
    Path("system").mkdir()
    for name in ("libgcc_s.so.1", "libz.so.1"):  # every system has these, and this one's need a newer glibc
        Path("system", name).symlink_to(TOOLS / "lib" / name)
    old = {"LD_LIBRARY_PATH": f"{OLD_GLIBC}:system:lib"}
    assert run("bin/layermem", "run", "--malloc", "--", "./main", **old) == "2.28\n"
    (rank,) = json.loads(run("bin/layermem", "report", "--format", "json", **old))["ranks"]
    assert {layer["name"]: layer["max_bytes"] for layer in rank["spaces"]["host"]["layers"]}["fc"] == 3 << 20
