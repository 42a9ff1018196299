"""Jobs that run out of memory, or leak."""

import sys

import layermem
import pytest
import torch
from profiles import MIB, Rank, run
from torch import nn

JOB = """
import contextlib, os, sys, layermem, torch
class Hungry(torch.nn.Module):
    calls = 0
    def forward(self, x):
        self.calls += 1
        if self.calls == 3 and "kill" in sys.argv:
            os.kill(os.getpid(), 9)
        return x + torch.empty(1 << 50 if self.calls == 3 else 1, dtype=torch.uint8)
model = torch.nn.Sequential(torch.nn.Linear(512, 512, bias=False), Hungry())
optimizer = torch.optim.SGD(model.parameters(), lr=0.1) if "whole" in sys.argv else None
with layermem.profile() if "with" in sys.argv else contextlib.nullcontext():
    for _ in range(5):
        loss = (model[1](model[0](torch.ones(512))) if "parts" in sys.argv else model(torch.ones(512))).sum()
        if optimizer:
            loss.backward()
            optimizer.step()
"""


@pytest.mark.parametrize(
    "way", [["run", "whole"], ["with", "whole"], ["run", "parts"], ["run", "inference"], ["run", "whole", "--malloc"]]
)
def test_an_error_that_ends_the_program_is_out_of_memory(way):
    profiler = ["layermem", "run", *way[2:], "--"] if "run" in way else []
    said = run(*profiler, sys.executable, "-c", JOB, *way, status=1).stderr
    rank = Rank().figures
    (failure,) = rank["failures"]
    assert (rank["state"], rank["open_call"]["step"], failure["bytes"]) == ("out_of_memory", 3, 1 << 50)
    assert [holder["live"]["weight"] for holder in failure["holders"] if "weight" in holder["live"]] == [MIB]
    assert ("ran out of memory in step 3, forward of" in said) == bool(profiler)


def test_a_killed_job_keeps_its_layers_and_roles():
    said = run("layermem", "run", "--", sys.executable, "-c", JOB, "whole", "kill", status=-9).stderr
    assert "died in step 3, forward of Sequential.1: ended by SIGKILL" in said
    assert Rank()["Sequential.0"]["live"].items() >= {"weight": MIB, "gradient": MIB}.items()


def leaks(profile):
    return {
        (f["layer"], f["role"]): f["bytes_per_step"]
        for f in Rank(profile).run["findings"]
        if f["kind"] == "leak" and f["layer"]
    }


@pytest.mark.parametrize("keeps", [True, False])
def test_an_output_whose_graph_never_runs_backward_is_a_leak_and_varying_batches_are_none(keeps):
    model = nn.Sequential(nn.Linear(64, 256), nn.Tanh(), nn.Linear(256, 1))
    optimizer, probe, kept = torch.optim.Adam(model.parameters()), torch.ones(128, 64), []
    with layermem.profile(model, optimizer) as profile:
        for batch in torch.randint(1, 500, (40,)).tolist():
            optimizer.zero_grad()
            output = model(torch.ones(batch, 64))
            output.sum().backward()
            kept = [*kept, model(probe)] if keeps else []
            optimizer.step()
    # Tanh saves its output.
    found = leaks(profile)
    assert found.keys() <= {("Sequential.1", "activation"), ("Sequential", "activation")}
    assert list(found.values()) == ([pytest.approx(128 * 256 * 4, abs=1024)] if keeps else [])  # and 512 B of output
