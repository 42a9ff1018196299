"""The malloc source in real programs, on glibc's allocator and on jemalloc."""

import ctypes.util
import re
import sys
from pathlib import Path

import pytest
from running import BUILD, MIB, host, layers, mpirun, report, run, without_sanitizers

pytestmark = without_sanitizers("the sanitizer has its own malloc")
PROFILER = ["layermem", "run", "--malloc", "--min-block", "0", "--"]


@pytest.fixture(autouse=True, params=["glibc", "jemalloc"])
def allocator(request, monkeypatch):
    if request.param == "jemalloc":
        library = ctypes.util.find_library("jemalloc")
        assert library, "scripts/test installs jemalloc"
        monkeypatch.setenv("LD_PRELOAD", library)
    monkeypatch.setenv("LAYERMEM_JOURNAL_EVENTS", "1024")


def sound_report():
    result = report()
    for rank in result["ranks"]:
        assert (rank["state"], rank["quality"]["missed_frees"], rank["quality"]["dropped_events"]) == ("finished", 0, 0)
    return result


def test_every_kind_of_request_counts_as_asked_for():
    counted = int(run(*PROFILER, "plain", 5).stdout)
    assert host(sound_report())["peak_bytes"] == counted


@pytest.mark.parametrize("scene", ["fork", "exec"])
def test_loaders_forked_amid_threads_are_no_ranks_and_add_no_bytes(scene):
    run(*PROFILER, "hazards", scene)
    result = sound_report()
    assert len(list(Path().rglob("*.lmem"))) == 1
    assert "loader" not in layers(result)
    assert layers(result)["parent"]["live"] == {"activation": 100 * MIB}
    assert host(result)["peak_bytes"] < 101 * MIB


def test_plug_ins_load_and_unload_amid_threads():
    run(*PROFILER, "hazards", "plug_in", BUILD / "lib/libplug_in.so")
    layer = layers(sound_report())["plug_in"]
    assert layer["max_bytes"] >= 70_000
    assert sum(layer["live"].values()) < 70_000


def test_threads_and_statics_allocate_as_they_begin_and_end():
    run(*PROFILER, "hazards", "threads")
    result = sound_report()
    assert layers(result)["thread"]["phases"]["forward"]["calls"] == 300
    assert 12_000 <= layers(result)["thread"]["max_bytes"] < 13_000
    assert layers(result)["thread"]["live"] == {}
    assert layers(result)["(outside)"]["max_bytes"] >= 60_000


def test_python_with_threads_subprocesses_and_a_pool():
    script = """
import ctypes, decimal, multiprocessing, subprocess, threading
held = bytearray(64 << 20)
threads = [threading.Thread(target=lambda: [bytes(5000) for _ in range(2000)]) for _ in range(2)]
[thread.start() for thread in threads]
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(sum(pool.map(abs, range(-9, 0))), subprocess.getoutput("echo sub"))
"""
    assert run(*PROFILER, sys.executable, "-c", script).stdout == "45 sub\n"
    result = sound_report()
    assert len(result["ranks"]) == 1
    assert 64 * MIB < host(result)["peak_bytes"] < 128 * MIB


def test_open_mpi_trains_to_the_same_numbers():
    job = ["distconv", "--grid", "2x1x1", "--size", "32", "--steps", "2"]
    bare, profiled = (re.findall(r"loss \S+", run(*mpirun(2), *prefix, *job).stdout) for prefix in ([], PROFILER))
    assert (profiled, len(bare)) == (bare, 2)
    assert [rank["steps"] for rank in sound_report()["ranks"]] == [2, 2]
