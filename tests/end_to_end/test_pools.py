"""A framework's pool over malloc: silent, wrapped or off."""

import pytest
from running import MIB, host, layers, report, run

EACH_LAYER = {"weight": MIB, "optimizer_state": 2 * MIB, "activation": 4 * MIB, "workspace": 8 * MIB}


def profile(way):
    run("layermem", "run", "--malloc", "--min-block", "512KiB", "--", "pooled_training", way)
    return report()


def pool_warnings(result):
    return [warning for warning in result["warnings"] if "pool" in warning]


@pytest.mark.parametrize("way", ["unpooled", "wrapped"])
def test_each_layer_has_the_bytes_that_it_asked_for(way):
    result = profile(way)
    for name in ("fc1", "fc2", "fc3"):
        assert {role: size for role, size in layers(result)[name]["max"].items() if size} == EACH_LAYER
    assert host(result)["peak_bytes"] == (3 * (1 + 2 + 4) + 8) * MIB
    assert result["warnings"] == []
    assert not any(result["ranks"][0]["quality"].values())


def test_what_a_wrapped_pool_keeps_is_cached():
    space = host(profile("wrapped"))
    assert (space["live_bytes"], space["cached_bytes"]) == (21 * MIB, 8 * MIB)


@pytest.mark.parametrize(
    ("way", "sign"),
    [
        ("silent", f"take {3 * 4 + 8}.0 MiB in step 1, keep it, and then stop"),
        ("arena", f"never allocate, and {64 - 3 * (1 + 2)}.0 MiB has no role"),
    ],
)
def test_the_report_says_that_a_silent_pool_makes_roles_unreliable_and_what_to_do(way, sign):
    [warning] = pool_warnings(profile(way))
    for words in (sign, "roles are unreliable", "layermem::Pool"):
        assert words in warning
        assert words in " ".join(run("layermem", "report").stdout.split())


def test_layers_that_leak_are_not_taken_for_a_pool():
    assert pool_warnings(profile("leaking")) == []
