"""The planner's model of PyTorch's caching allocator, against the allocator itself.

Only on the stand-ins: a real driver keeps some of what it calls free, so its limit is not known to the byte.
"""

import json
import sys
from collections import Counter
from pathlib import Path

import pytest
from torch_runs import PROGRAMS, SECONDS, torch, under_pytorch

HEADER = Path(torch.__file__).parent / "include/c10/core/CachingDeviceAllocator.h"
pytestmark = pytest.mark.skipif(
    not HEADER.exists() or "registration_counter" not in HEADER.read_text(),
    reason="of equal free blocks, this PyTorch takes the one at the lowest address, which the driver chooses",
)


def play(machine, scene):
    machine.run(sys.executable, PROGRAMS / "allocator_scenes.py", scene, env=under_pytorch(machine), seconds=SECONDS)
    return json.loads(Path("facts.json").read_text())


def test_reserved_bytes_retries_and_failing_requests_are_pytorchs_on_200_workloads(stand_in):
    cases = play(stand_in, "workloads")
    assert [case for case in cases if case["model"] != case["real"]] == []
    predicted = [case for case in cases if case["kind"] == "predicted"]
    settings = Counter(case["settings"] for case in predicted)
    assert (len(settings), set(settings.values())) == (8, {200})
    for each in settings:
        outcomes = Counter(
            (case["real"][1] > 0, bool(case["real"][2])) for case in predicted if case["settings"] == each
        )
        assert min(outcomes[kind] for kind in ((False, False), (True, False), (True, True))) >= 10, each
    assert sum(bool(case["real"][2]) for case in cases if case["kind"] == "at the limit") >= 10


def test_plans_for_a_transformer_come_true(stand_in):
    facts = play(stand_in, "training")
    assert len(facts["reserved"]) == len(facts["fits"]) == 6
    for settings, step, predicted, real in facts["reserved"]:
        print(f"{settings}, {step}: predicted {predicted} B, real {real} B")
        assert predicted == pytest.approx(real, rel=0.02)  # not every block's size follows a line
    for settings, batch, runs, next_runs in facts["fits"]:
        assert (runs, next_runs) == (True, False), (settings, batch)

    pinned = facts["pinned"]
    assert pinned["sizes"] == list(range(10, pinned["answer"] + 1))
    assert "A smaller size may not fit: the allocator's cache is too fragmented at 9." in pinned["warnings"]

    for job, is_saved in (("fragmented", True), ("full", False)):
        ends = facts["ends"][job]
        assert ends == {"default": False, "expandable_segments:True": is_saved, "max_split_size_mb:32": is_saved}
        for settings, has_ended in ends.items():
            text = stand_in.run("layermem", "plan", job, "--allocator", settings, status=0 if has_ended else 1).stdout
            verdict = "That setting would have saved" if has_ended else "That setting would not have saved"
            assert (verdict in text) == (settings != "default")
        command = ["layermem", "advise", job, "--only=allocator", "--format=json"]
        answer = json.loads(stand_in.run(*command, status=0 if is_saved else 1).stdout)
        assert [each["title"] for each in answer["advice"]] == ["Set expandable_segments:True"] * is_saved
    assert "That setting would have saved the job" in stand_in.run("layermem", "advise", "fragmented").stdout
