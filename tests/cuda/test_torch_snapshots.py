"""The snapshots of PyTorch's real allocator, against its own counters and a recording of the same run."""

import json
import sys
from pathlib import Path

import pytest
from machines import Profile
from torch_runs import LAYERMEM, PROGRAMS, SECONDS, under_pytorch

WEIGHTS = 2 * 4 * 1000


@pytest.mark.parametrize("setting", ["", "expandable_segments:True"], ids=["fixed", "expandable"])
def test_a_recorded_run_and_its_own_snapshots_agree(machine, setting):
    import layermem

    env = {"PYTORCH_CUDA_ALLOC_CONF": setting, **under_pytorch(machine)}
    machine.run(*LAYERMEM, "run", "--", sys.executable, PROGRAMS / "snapshot_scenes.py", env=env, seconds=SECONDS)
    facts = json.loads(Path("facts.json").read_text())
    live, stats = Profile(machine, ""), facts["stats"][0]
    training, whole, wrapped = (
        Profile(machine, "", Path(f"{name}.pickle")) for name in ("training", "whole", "wrapped")
    )

    assert whole.gpu["peak_bytes"] == live.gpu["peak_bytes"] == stats["requested_bytes.all.peak"]
    assert whole.gpu["reserved_peak_bytes"] == live.gpu["reserved_peak_bytes"] == stats["reserved_bytes.all.peak"]
    assert json.loads(layermem.load("whole.pickle").render("json"))["ranks"] == [whole.rank]

    def peaks(profile):
        return [step["peak_bytes"] for step in profile.gpu["series"][:3]]

    def roles(profile):
        names = ("weight", "gradient", "optimizer_state")
        return [sum(layer["live"].get(role, 0) for layer in profile.gpu["layers"]) for role in names]

    assert (training.rank["steps"], peaks(training)) == (3, peaks(live))
    assert roles(training) == roles(live) == [WEIGHTS, WEIGHTS, 2 * WEIGHTS]
    assert [layer["name"] for layer in training.gpu["layers"] if layer["name"].startswith("snapshot_scenes")] == [
        "snapshot_scenes",
        "snapshot_scenes.line28",
        "snapshot_scenes.line29",
    ]

    (failure,) = wrapped.rank["failures"]
    assert (wrapped.rank["state"], wrapped.gpu["live_bytes"]) == ("out_of_memory", facts["live"])
    assert facts["refused"] <= failure["bytes"] < facts["refused"] + 512
    assert [each.faults for each in (training, whole, wrapped)] == [{}, {}, {}]
