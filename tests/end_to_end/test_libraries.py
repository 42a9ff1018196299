"""What a job loads, and programs that were built for another release."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from running import BUILD, ROOT, mpirun, run, without_sanitizers

pytestmark = without_sanitizers("they link plain programs to the libraries")
RELEASE = "a761708"
LIBRARIES = {"LD_LIBRARY_PATH": str(BUILD / "lib")}
RIGHT = "8 step Linear 4096 4096 4096 workspace fc\n"


def build_program(include, *linked_to):
    """The library between them names no liblayermem unless it is given one, so it asks for no version."""
    source = ROOT / "tests/package/released.cpp"
    run("c++", "-std=c++17", "-fPIC", "-shared", f"-I{include}", source, *linked_to, "-o", "libprogram.so")
    Path("main.c").write_text("int print_report(void);\nint main(void) { return print_report(); }\n")
    libraries = ["./libprogram.so", "-Wl,--no-as-needed,--allow-shlib-undefined", f"-L{BUILD}/lib", "-llayermem"]
    run("cc", "main.c", *libraries, "-o", "program")


def test_a_job_that_only_records_loads_under_a_megabyte_of_code():
    loads = run("layermem", "run", "--malloc", "--", "scripted", "start", "step", env={"LD_DEBUG": "files"}).stderr
    started = {Path(line.split()[-1]).name for line in loads.splitlines() if "calling init: " in line}
    ours = sorted(name for name in started if name.startswith("liblayermem"))
    assert set(ours) - {"liblayermem_cuda.so.0"} == {"liblayermem.so.0", "liblayermem_malloc.so.0"}
    sizes = run("size", *(BUILD / "lib" / name for name in ours)).stdout.splitlines()[1:]
    assert sum(int(line.split()[0]) for line in sizes) < 1_000_000


def test_a_program_that_was_built_against_the_last_release_reads_its_report():
    headers = subprocess.run(["git", "-C", ROOT, "archive", RELEASE, "include"], capture_output=True)
    if headers.returncode != 0:
        pytest.skip(f"this checkout's history lacks {RELEASE}")
    subprocess.run(["tar", "x"], input=headers.stdout, check=True)
    build_program("include")
    assert run("./program", env=LIBRARIES).stdout == RIGHT
    # It changes its directory before its report.
    assert run("./program", env={"LD_LIBRARY_PATH": os.path.relpath(BUILD / "lib")}).stdout == RIGHT


def test_a_program_that_was_built_for_other_structs_does_not_load():
    Path("other").mkdir()
    names = run("nm", "-Dj", "--defined-only", "--without-symbol-versions", BUILD / "lib/liblayermem.so").stdout
    Path("other.c").write_text("".join(f"void {name}(void) {{}}\n" for name in names.split() if "Report" in name))
    Path("other.map").write_text("LAYERMEM_STRUCTS_0 { *; };")
    options = ["-shared", "-fPIC", "-Wl,-soname,liblayermem.so.0,--version-script,other.map"]
    run("cc", *options, "other.c", "-o", "other/liblayermem.so.0")
    build_program(ROOT / "include", "other/liblayermem.so.0")
    assert "version `LAYERMEM_STRUCTS_0' not found" in run("./program", env=LIBRARIES, status=1).stderr
    assert not Path("out").exists()


def test_without_the_report_library_a_job_still_records_and_is_told_why_it_has_no_report():
    Path("lib").mkdir()
    shutil.copy(BUILD / "lib/liblayermem.so.0", "lib")
    build_program(ROOT / "include")
    said = run("./program", env={"LD_LIBRARY_PATH": "lib"}, status=3).stdout
    assert said.startswith("no report can be made in this process: ")
    assert "liblayermem_report.so.0" in said
    assert "Peak 4.0 KiB" in run("layermem", "report", "out").stdout


def test_a_rank_without_the_report_library_leaves_no_other_waiting():
    Path("lib").mkdir()
    shutil.copy(BUILD / "lib/liblayermem.so.0", "lib")
    ranks = [*mpirun(1), "pipeline", "text", ":", "-n", 1, "env", "LD_PRELOAD=lib/liblayermem.so.0", "pipeline", "text"]
    said = run(*ranks, status=1).stderr
    assert "no report can be made in this process" in said
    assert "another rank could not make its report" in said
