"""CUDA graphs, private pools, PyTorch's cap and pinned memory, against PyTorch's own figures."""

import json
import pickle
import sys
from pathlib import Path

import pytest
from machines import MIB, Profile
from torch_runs import LAYERMEM, PROGRAMS, SECONDS, peak_with_private_pools, under_pytorch

SNAPSHOT = Path("snapshot.pickle")
WEIGHT, OUTPUT, WARM_UPS, REPLAYS = MIB, 16 * MIB, 2, 10
LAYERS = [f"Sequential.{index}" for index in range(4)]
EXPANDABLE = "expandable_segments:True"


def run(machine, scene, *command, setting=""):
    env = {"PYTORCH_CUDA_ALLOC_CONF": setting, **under_pytorch(machine)}
    machine.run(*command, sys.executable, PROGRAMS / "graph_scenes.py", scene, env=env, seconds=SECONDS)


def play(machine, scene, *options, setting=""):
    run(machine, scene, *LAYERMEM, "run", *options, "--", setting=setting)
    profile = Profile(machine, "")
    assert profile.faults == {}
    return profile, json.loads(Path("facts.json").read_text())


def private_bytes():
    segments = pickle.loads(SNAPSHOT.read_bytes())["segments"]
    return sum(each["total_size"] for each in segments if any(each["segment_pool_id"]))


def step_peaks(profile):
    return [step["peak_bytes"] for step in profile.gpu["series"]]


@pytest.mark.parametrize(("options", "setting"), [((), ""), (("--cupti",), EXPANDABLE)], ids=["default", "expandable"])
def test_a_graphs_pool_is_held_by_the_layers_of_its_capture(machine, options, setting):
    profile, _ = play(machine, "whole_step", *options, setting=setting)
    pool = private_bytes()
    assert profile.rank["steps"] == WARM_UPS + REPLAYS
    assert profile.gpu["allocator"]["private_pool_bytes"] == pool > 4 * OUTPUT
    assert min(step_peaks(profile)[WARM_UPS:]) >= pool + 4 * WEIGHT + OUTPUT
    if not setting:
        assert profile.gpu["peak_bytes"] == peak_with_private_pools(SNAPSHOT)
        assert profile.gpu["peak_bytes"] == Profile(machine, "", SNAPSHOT).gpu["peak_bytes"]
    assert [profile.layer(name)["live"]["gradient"] for name in LAYERS] == [WEIGHT] * 4

    failure = profile.rank["failures"][-1]
    held = {holder["layer"]: holder["bytes"] for holder in failure["holders"]}
    assert (failure["cause"], failure["private_pool_bytes"]) == ("full", pool)
    assert failure["cached_bytes"] < 32 * MIB
    assert sum(held[name] for name in LAYERS) >= 4 * (2 * WEIGHT + OUTPUT)
    assert "Private pools, of CUDA graphs" in " ".join(profile.text.split())


def test_replays_end_steps_unless_something_else_does(machine):
    run(machine, "steps")
    # A graphed callable's own warm-up has no update, and comes before its optimizer. So it counts as inference.
    expected = dict.fromkeys(["inference", "graphed_callable", "eager_update", "two_graphs"], WARM_UPS + REPLAYS)
    expected["older_graph"] = REPLAYS
    assert {way: Profile(machine, "", way).rank["steps"] for way in expected} == expected


def test_graph_trees_keep_their_peaks_and_gradients_and_restoring_allocates_nothing(machine):
    profile, facts = play(machine, "trees")
    peaks = step_peaks(profile)
    assert (profile.rank["steps"], facts["restored"] > 0) == (8, True)
    assert min(peaks[1:]) >= 6 * OUTPUT + 4 * WEIGHT  # the batch, four outputs, and one that is being made
    assert profile.gpu["peak_bytes"] == peak_with_private_pools(SNAPSHOT)
    assert profile.gpu["peak_bytes"] == Profile(machine, "", SNAPSHOT).gpu["peak_bytes"]
    assert all(profile.layer(name)["live"]["gradient"] >= WEIGHT for name in LAYERS)
    assert [entry for entry in profile.gpu["blocks_live"] if entry["operator"] is None and entry["site"]] == []


def test_a_mem_pool_is_held_until_it_is_released(machine):
    profile, _ = play(machine, "mem_pool")
    assert profile.marks() == {"freed": 32 * MIB, "released": 0}
    assert profile.layer("pooled")["at_peak"] == {"workspace": 31 * MIB}
    assert profile.layer("(private pools)")["at_peak"] == {"other": MIB}
    assert profile.gpu["peak_at"]["layer"] == "pooled"


def test_a_segment_that_fails_to_grow_raises_no_peak(machine):
    profile, facts = play(machine, "failed_growth", "--cupti", setting=EXPANDABLE)
    assert profile.gpu["peak_bytes"] == facts["stats"][0]["requested_bytes.all.peak"] == 101 * MIB
    assert profile.gpu["reserved_peak_bytes"] == facts["stats"][0]["reserved_bytes.all.peak"]
    assert min(failure["bytes"] for failure in profile.rank["failures"]) > facts["free_at_failure"] - machine.slack


def test_pytorchs_cap_is_a_limit(machine):
    profile, facts = play(machine, "capped")
    (failure,) = profile.rank["failures"]
    limit = failure["limit"]
    assert (failure["cause"], limit["kind"], limit["bytes"]) == ("full", "allocator", facts["cap"])
    assert limit["used_bytes"] == facts["stats"][0]["reserved_bytes.all.current"]
    assert profile.gpu["limit_bytes"] == facts["cap"]
    assert "Of the allocator's cap of" in machine.run("layermem", "report", "layermem-out").stdout


def test_a_failure_has_the_devices_free_bytes_of_that_instant(machine):
    profile, facts = play(machine, "taken_by_another")
    limit = profile.rank["failures"][-1]["limit"]
    assert limit["bytes"] - limit["used_bytes"] == pytest.approx(facts["free_at_failure"], abs=machine.slack)


def test_a_pinned_tensor_takes_the_next_power_of_two_even_if_no_tensor_is_on_a_gpu(machine):
    code = f"import torch; torch.empty({257 * MIB}, dtype=torch.uint8, pin_memory=True)"
    command = [*LAYERMEM, "run", "--", sys.executable, "-c", code]
    profile = machine.profile(*command, env=under_pytorch(machine), seconds=SECONDS)
    assert profile.layer("(pinned cache)", "pinned")["at_peak"] == {"other": 512 * MIB}
    assert profile.spaces["pinned"]["peak_bytes"] == 512 * MIB
