import re

import pytest
from running import BUILD, KIB, MIB, host, layers, report, run, without_sanitizers

STDOUT_BUFFER = 4096  # the one allocation of `plain` that it does not count; it comes after the peak


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_peak_equals_the_programs_own_count(seed):
    counted = int(run("layermem", "run", "--malloc", "--min-block", "0", "--", "plain", seed).stdout)
    result = report()
    assert host(result)["peak_bytes"] == counted
    assert host(result)["live_bytes"] == STDOUT_BUFFER
    quality = result["ranks"][0]["quality"]
    assert (quality["unknown_frees"], quality["missed_frees"], quality["dropped_events"]) == (0, 0, 0)


@without_sanitizers("Valgrind cannot run a sanitized program")
def test_the_peak_equals_valgrinds():
    summary = run("valgrind", "--tool=dhat", "plain", 4).stderr
    peak = int(re.search(r"At t-gmax: ([\d,]+) bytes", summary)[1].replace(",", ""))
    run("layermem", "run", "--malloc", "--min-block", "0", "--", "plain", 4)
    assert host(report())["peak_bytes"] == peak


def test_every_way_of_taking_memory_is_charged_to_its_layer_once():
    run("layermem", "run", "--malloc", "--", "host_calls")
    result = report()
    five_thousand = [
        "malloc",
        "calloc",
        "reallocarray",
        "memalign",
        "valloc",
        "posix_memalign",
        "failed_realloc",
        "new",
    ]
    expected = {
        **{name: {"activation": 5000} for name in five_thousand},
        "huge": {"activation": 64 * MIB},
        "realloc": {"workspace": 2000, "activation": 5000},
        "aligned_alloc": {"activation": 5120},
        "small": {},
        "least": {"activation": 1024},
        "aligned_new": {"workspace": 5000},
        "nothrow_new": {},
        "mmap": {"activation": MIB},
        "munmap": {"activation": 768 * KIB, "workspace": 256 * KIB},
        "mremap": {"activation": 3 * MIB, "workspace": MIB},
        "failed_mremap": {"activation": MIB},
        "reserve_then_commit": {"activation": 2 * MIB},
        "map_fixed": {"activation": 768 * KIB, "workspace": 256 * KIB},
        "file": {},
        "pmr": {"workspace": MIB},
        "pool": {"activation": 3 * MIB},
        "report": {},
        "openmp": {"activation": 3 * MIB},
        "plain_thread": {},
    }
    measured = {name: layer["max"] for name, layer in layers(result).items()}
    assert measured.pop("(outside)")["other"] >= 7 * MIB
    assert measured == expected
    assert (host(result)["reserved_peak_bytes"], host(result)["cached_bytes"]) == (8 * MIB, 5 * MIB)
    rank = result["ranks"][0]
    assert not any(rank["quality"].values())
    assert [(failure["layer"], failure["bytes"]) for failure in rank["failures"]] == [
        ("failed_realloc", 1 << 60),
        ("nothrow_new", 1 << 60),
    ]


@pytest.mark.parametrize(("typed", "least", "followed"), [("0", 0, 1023), ("1010", 1010, 1023), ("2 KiB", 2048, 0)])
def test_min_block_decides_by_the_size_requested(typed, least, followed):
    run("layermem", "run", "--malloc", "--min-block", typed, "--", "host_calls")
    result = report()
    assert host(result)["min_block_bytes"] == least
    assert layers(result)["small"]["max_bytes"] == followed
    assert layers(result)["report"]["max_bytes"] == 0
    assert result["ranks"][0]["quality"]["unknown_frees"] == 0


@without_sanitizers("the sanitizer's malloc is linked first")
def test_the_source_works_by_linking_and_can_be_switched_off():
    run("linked", "on")
    result = report("on")
    assert (host(result)["sources"], host(result)["peak_bytes"]) == (["malloc"], 3000)
    assert layers(result)["fc"]["max"] == {"workspace": 3000}
    assert result["ranks"][0]["quality"]["unknown_frees"] == 1
    run("linked", "off", env={"LAYERMEM_MALLOC": "0"})
    assert host(report("off"))["sources"] == []


@without_sanitizers("the sanitizer's malloc is linked first")
def test_a_malloc_that_comes_first_is_named():
    result = run("linked", env={"LD_PRELOAD": "libc.so.6"})
    assert "another malloc comes before" in result.stderr
    assert host(report())["sources"] == []


@without_sanitizers("the sanitizer has its own malloc")
def test_another_allocator_needs_no_malloc_usable_size():
    run("layermem", "run", "--malloc", "--", "linked", env={"LD_PRELOAD": str(BUILD / "lib/libbump_malloc.so")})
    assert layers(report())["fc"]["max"] == {"workspace": 3000}
