"""`layermem plan` from batches of 4 and 8, against PyTorch's counters in a real run with a larger one."""

import json

import pytest
from torch_runs import Training

LARGER = {"transformer": 24, "resnet": 64}  # the stand-in has 4 GiB


def planned(machine, scene):
    """The plan's JSON, and the real run."""
    *small, real = (Training(machine, scene, batch=batch) for batch in (4, 8, LARGER[scene]))
    folders = [run.folder / "layermem-out" for run in small]
    question = ["layermem", "plan", *folders, f"--set=batch={LARGER[scene]}", "--space=cuda:0"]
    machine.run(*question)  # for whoever reads commands.log
    answer = json.loads(machine.run(*question, "--format=json").stdout)
    print(f"predicted: a peak of {answer['plan']['peak_bytes']} B, and a need of {answer['plan']['need_bytes']} B")
    print(f"real: peaks of {real.step_peaks()[1]} B, and {real.facts['capacity'] - real.facts['free']} B in all")
    return answer, real


def test_a_transformers_peak_and_its_layer_are_predicted(machine):
    answer, real = planned(machine, "transformer")
    assert answer["plan"]["peak_bytes"] == pytest.approx(real.most("requested_bytes"), rel=0.01)
    assert answer["ranks"][0]["spaces"]["cuda:0"]["peak_at"]["layer"] == real.profile.gpu["peak_at"]["layer"]


def test_a_transformers_need_is_right_within_the_default_margin(machine):
    answer, real = planned(machine, "transformer")
    assert answer["plan"]["need_bytes"] == pytest.approx(real.facts["capacity"] - real.facts["free"], rel=0.05)


def test_the_trials_of_cudnn_benchmark_are_not_extended(machine):
    pytest.importorskip("torchvision", reason="there is no torchvision")
    answer, real = planned(machine, "resnet")
    assert answer["plan"]["peak_bytes"] == pytest.approx(max(real.step_peaks()[1][1:]), rel=0.1)
