"""The sites of native blocks: the library and function that called the allocator."""

import ctypes
import json
import os
import random
import re
import shutil
import signal
import struct
from pathlib import Path

import pytest
from running import BUILD, KIB, ROOT, host, layers, mpirun, report, run, without_sanitizers

UNIT = 65536
PROGRAM = str((BUILD / "bin/callers").resolve())
SOURCE = (ROOT / "tests/programs/callers.cpp").read_text()
WAYS = re.findall(r"^WAY\((\w+),", SOURCE, re.MULTILINE)
# NAME is private, and lies just after an exported function.
LIBRARY = """#include <stdlib.h>
void* volatile kept;
void before(void) {}
static void NAME(size_t bytes) { kept = malloc(bytes); }
void make(size_t bytes) { NAME(bytes); kept = malloc(bytes + 1); }
"""


def play(*scene, options=(), **more):
    return run("timeout", "--signal=KILL", 60, "layermem", "run", "--malloc", *options, "--", "callers", *scene, **more)


def sites(*arguments):
    """Of the live blocks, by the size of one."""
    result = report(*arguments)
    assert result["ranks"][0]["quality"]["dropped_events"] == 0
    return {entry["bytes"] // entry["count"]: entry["site"] for entry in host(result)["blocks_live"]}


def site(function, file=PROGRAM):
    return {"file": str(Path(file).absolute()), "line": None, "function": function}


def build_library(path, name="helper", *options):
    run("cc", "-shared", "-fPIC", f"-DNAME={name}", "-Wl,--build-id", *options, "-xc", "-", "-o", path, input=LIBRARY)


@pytest.mark.parametrize("events", ["1024", ""])
@pytest.mark.parametrize(("scene", "status"), [("ways", 0), ("killed", -signal.SIGKILL)])
def test_every_way_to_ask_names_its_caller(scene, status, events):
    run("layermem", "run", "--malloc", "--", "callers", scene, status=status, env={"LAYERMEM_JOURNAL_EVENTS": events})
    found = sites()
    assert len(WAYS) == 21
    assert [found[UNIT * number] for number in range(1, 22)] == [site(f"ways::{way}") for way in WAYS]


def test_no_sites_leaves_them_out():
    play("ways", options=["--no-sites"])
    assert set(sites().values()) == {None}


def test_a_failed_request_names_its_caller():
    play("fail")
    failed = {(each["bytes"] - (1 << 48)) // UNIT: each["site"] for each in report()["ranks"][0]["failures"]}
    ways = ["malloc", "posix_memalign", "new_nothrow", "mmap"]
    assert failed == {number: site(f"ways::by_{way}") for number, way in enumerate(ways, 1)}


def test_calls_from_one_function_are_one_entry():
    play("places")
    space = host(report())

    def entries(name):
        return [
            (each["bytes"], each["count"]) for each in space[name] if each["site"] == site("ways::from_three_places")
        ]

    assert entries("blocks_at_peak") == entries("blocks_live") == [(2 * UNIT, 2), (UNIT + 1, 1)]
    assert entries("sites_at_peak") == [(3 * UNIT + 1, 3)]
    sizes = [each["bytes"] for each in space["blocks_at_peak"]]
    assert (sum(sizes), sizes) == (space["peak_bytes"], sorted(sizes, reverse=True))


def test_each_recording_of_a_process_has_its_sites():
    play("again", "first", "second")
    assert sites("first")[UNIT] == sites("second")[UNIT] == site("ways::by_malloc")


@without_sanitizers("the sanitizer takes the loader's lock itself")
def test_a_new_site_does_not_wait_for_the_loader():
    play("loader")
    counts = {each["site"]["function"]: each["count"] for each in host(report())["blocks_live"]}
    assert counts["ways::by_malloc"] == counts["ways::by_mmap"] == 4


@without_sanitizers("the handler is registered before the sanitizer starts")
def test_a_fork_handler_may_meet_a_new_site():
    play("fork")
    assert sites()[UNIT] == site("ways::by_malloc")


@pytest.mark.parametrize("options", [[], ["--min-block", "32KiB"]])
def test_a_library_at_the_address_of_an_unloaded_one_has_its_own_name(options):
    build_library("liba.so", "first")
    build_library("libb.so", "other")
    addresses = play("load", "./liba.so", "./libb.so", "./liba.so", options=options).stdout.split()
    if len(set(addresses)) != 1:
        pytest.skip("the loader did not use the address again")
    found = sites()
    first, other = site("first", "liba.so"), site("other", "libb.so")
    assert [found[UNIT], found[2 * UNIT], found[3 * UNIT]] == [first, other, first]


def test_a_stripped_library_names_only_what_it_exports():
    build_library("lib a.so", "helper", "-s")
    play("load", "./lib a.so")
    found = sites()
    assert (found[UNIT], found[UNIT + 1]) == (site(None, "lib a.so"), site("make", "lib a.so"))


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_a_rebuilt_library_loses_only_the_function(build_id):
    build_library("liba.so", "helper", f"-Wl,--build-id={build_id}")
    play("load", "./liba.so")
    assert sites()[UNIT] == site("helper", "liba.so")
    build_library("liba.so", "rebuilt", f"-Wl,--build-id={build_id}", "-Dbefore=ahead")
    assert sites()[UNIT] == site(None, "liba.so")


def test_diff_compares_a_rebuilt_library_as_a_whole():
    for name, options in (("before", []), ("after", ["-Dbefore=ahead"])):
        build_library("liba.so", "helper", "-Wl,--build-id=sha1", *options)
        play("load", "./liba.so")
        Path("layermem-out").rename(name)
    result = json.loads(run("layermem", "diff", "before", "after", "--format=json").stdout)
    assert "liba.so" not in json.dumps(result["spaces"]["host"]["lines"])
    assert ["liba.so is compared as a whole" in note for note in result["notes"]] == [True]


@pytest.mark.parametrize(
    "replace", [lambda path: None, os.mkfifo, os.mkdir, Path.touch, lambda path: path.symlink_to("/dev/zero")]
)
def test_so_does_one_that_is_gone_or_is_no_library_now(replace):
    build_library("liba.so")
    play("load", "./liba.so")
    Path("liba.so").unlink()
    replace(Path("liba.so"))
    assert sites()[UNIT] == site(None, "liba.so")


def test_a_library_that_is_replaced_as_it_runs_keeps_its_path_and_gets_no_wrong_name():
    Path("swap.h").write_text('__attribute__((constructor)) static void swap(void) { rename("new.so", "liba.so"); }')
    for path, name in (("liba.so", "helper"), ("new.so", "newest")):
        build_library(path, name, "-Wl,--build-id=none", "-include", "stdio.h", "-include", "swap.h")
    play("load", "./liba.so")
    assert sites()[UNIT] == site(None, "liba.so")


def test_ranks_share_their_lookups():
    build_library("liba.so")
    run(*mpirun(3), "layermem", "run", "--malloc", "--", "callers", "load", "./liba.so")
    libc, opens_and_closes = ctypes.CDLL(None), 0x30
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as events:
        if libc.inotify_add_watch(events.fileno(), b"liba.so", opens_and_closes) < 0:
            pytest.skip("no file can be watched here")
        result = report()
        assert len(events.read()) == 2 * 16
    for rank in range(3):
        assert site("helper", "liba.so") in [each["site"] for each in host(result, rank)["blocks_live"]]


def test_a_damaged_library_does_not_stop_the_report():
    build_library("sound.so")
    sound = Path("sound.so").read_bytes()
    (table,), (sections,) = struct.unpack_from("Q", sound, 40), struct.unpack_from("H", sound, 60)
    # Each field of the header after its first 16 bytes, and each section's type, place, size and link.
    fields = [*range(16, 64, 2), *(table + 64 * i + at for i in range(sections) for at in (4, 24, 32, 40))]
    choose = random.Random(1).choice
    damaged = [sound[:size] for size in (3, 63, table, len(sound) - 1)]
    damaged += [sound[:at] + choose([b"\xff\xff", b"\1\0", b"\0\0"]) + sound[at + 2 :] for at in fields]
    for first in range(0, len(damaged), 50):  # so that a list has room for them all
        contents = {f"./lib{first + number}.so": each for number, each in enumerate(damaged[first : first + 50])}
        play("load", *(shutil.copy("sound.so", name) for name in contents), options=["-o", f"out{first}"])
        for name, content in contents.items():
            Path(name).write_bytes(content)
        found = {each["file"] for size, each in sites(f"out{first}").items() if size % UNIT == 0}
        assert found == {str(Path(name).absolute()) for name in contents}


@without_sanitizers("the sanitizer stands between the C library and its caller")
def test_a_private_function_is_named_from_the_debug_file():
    run("layermem", "run", "--malloc", "--", "callers", "directory")
    (found,) = (each for size, each in sites().items() if size > 30_000)
    build_id = re.search(r"Build ID: (..)(\w+)", run("readelf", "-n", found["file"]).stdout)
    if not Path(f"/usr/lib/debug/.build-id/{build_id[1]}/{build_id[2]}.debug").exists():
        pytest.skip("the C library's debug file is not installed")
    assert (Path(found["file"]).name, found["function"]) == ("libc.so.6", "__alloc_dir")


@without_sanitizers("the sanitizer takes Open MPI's calls")
def test_what_lies_outside_the_examples_layers_is_onednns_and_open_mpis():
    run(*mpirun(2), "layermem", "run", "--malloc", "--", "distconv", "--size", 16, "--steps", 1, "--report", "none")
    result = report()
    outside = [each for each in host(result)["blocks_at_peak"] if each["layer"] == "(outside)"]
    onednn, open_mpi = (
        sum(each["bytes"] for each in outside if re.match(libraries, Path(each["site"]["file"]).name))
        for libraries in ("libdnnl", "libmpi|libopen-|libpmix|libhwloc|mca_")
    )
    assert min(onednn, open_mpi) > 100 * KIB
    assert onednn + open_mpi > 0.9 * sum(layers(result)["(outside)"]["at_peak"].values())


def test_a_framework_in_c_gives_sites_of_its_own():
    run("own_sites")
    given, other = host(report())["blocks_at_peak"]
    assert given["site"] == {"file": "ops/conv.c", "line": 42, "function": "conv"}
    assert given["own_site"] == {"file": "model.cfg", "line": 7, "function": "encoder"}
    assert (given["operator"], given["shape"], given["dtype"], given["bytes"]) == ("conv2d", [2, 128], "float32", 1024)
    assert (other["site"], other["own_site"], other["operator"], other["bytes"]) == (None, None, None, 512)


def test_sites_in_cpp_nest_and_come_before_the_caller_on_their_own_thread():
    play("own")
    found = sites()
    for size, name in ((UNIT, "inner"), (3 * UNIT, "outer")):
        line = SOURCE[: SOURCE.index(f"CodeSite {name}")].count("\n") + 1
        assert (found[size]["line"], found[size]["function"]) == (line, "with_own_sites")
        assert found[size]["file"].endswith("tests/programs/callers.cpp")
    assert found[2 * UNIT] == found[4 * UNIT] == site("ways::by_malloc")
    assert [each["bytes"] for each in host(report())["blocks_live"] if each["operator"] == "concat"] == [3 * UNIT]
