"""CUB's own caching allocator, wrapped and not."""

import pytest
from machines import MIB

with_and_without_cupti = pytest.mark.parametrize("cupti", ["1", "0"])


def profile_of(machine, scene, cupti):
    profile = machine.profile("cub_pool", scene, env={"LAYERMEM_CUPTI": cupti})
    assert profile.faults == {}
    by_cub = sum(map(int, profile.output.split()))
    assert profile.gpu["live_bytes"] + profile.gpu["cached_bytes"] == by_cub
    assert "unreliable" not in profile.text
    return profile


@with_and_without_cupti
def test_layers_have_what_they_asked_for_and_the_bins_are_reserved(machine, cupti):
    profile = profile_of(machine, "steps", cupti)
    for name in ("fc1", "fc2"):
        assert profile.layer(name)["max"] == {"activation": 3 * MIB, "workspace": 7 * MIB}
    assert (profile.gpu["peak_bytes"], profile.gpu["reserved_peak_bytes"]) == ((3 + 3 + 7) * MIB, (4 + 4 + 8) * MIB)


@with_and_without_cupti
@pytest.mark.parametrize(
    ("scene", "live", "cached", "most"),
    [("overflow", 0, 16, 16 + 16 + 17), ("emptied", 5, 3, 16), ("failure", 0, 0, 16)],
)
def test_what_cub_gives_back_is_no_longer_reserved(machine, cupti, scene, live, cached, most):
    profile = profile_of(machine, scene, cupti)
    figures = [profile.gpu[f"{name}_bytes"] / MIB for name in ("live", "cached", "reserved_peak")]
    assert figures == [live, cached, most]
    assert {failure["bytes"] for failure in profile.rank["failures"]} == ({MIB * MIB} if scene == "failure" else set())


def test_threads_that_share_the_pool_leave_no_block(machine):
    assert profile_of(machine, "threads", "1").gpu["live_bytes"] == 0


def test_the_report_warns_of_the_unwrapped_pool(machine):
    text = " ".join(machine.profile("cub_pool", "silent").text.split())
    assert "cuda:0: layers take 16.0 MiB in step 1, keep it, and then stop allocating" in text
