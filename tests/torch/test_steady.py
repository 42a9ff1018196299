"""A steady step runs as little of layermem's Python for a large job as for a small one, and still sees each change."""

import os
import sys

import layermem
import torch
from profiles import Rank, train
from torch import nn

PACKAGE = os.path.dirname(layermem.__file__)


def lines_run_by(work):
    count = 0

    def trace(frame, event, _):
        nonlocal count
        count += event == "line"
        return trace if frame.f_code.co_filename.startswith(PACKAGE) else None

    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(None)
    return count


def lines_of_a_step(depth):
    model = nn.Sequential(*(layer for _ in range(depth) for layer in (nn.Linear(4, 4), nn.BatchNorm1d(4))))
    optimizer, batch = torch.optim.Adam(model.parameters()), torch.ones(2, 4)
    with layermem.profile(model, optimizer):
        train(model, optimizer, batch, steps=4)
        return lines_run_by(lambda: train(model, optimizer, batch, steps=1))


def test_the_python_of_a_step_does_not_grow_with_the_layers():
    assert 0 < lines_of_a_step(2) == lines_of_a_step(50)


def test_the_python_of_a_step_does_not_grow_with_the_modules_that_earlier_steps_made():
    model, heads = nn.Linear(4, 4), []
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def step():
        heads.append(nn.Linear(4, 4))
        heads[-1](model(torch.ones(2, 4))).sum().backward()
        optimizer.step()

    with layermem.profile() as profile:
        counts = [lines_run_by(step) for _ in range(200)]
    assert min(counts[190:]) == min(counts[50:60])
    assert Rank(profile)["Linear#201"]["live"]["weight"] == (4 * 4 + 4) * 4


def test_what_is_replaced_after_many_steps_gets_its_owner_and_role():
    model = nn.Sequential(nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False))
    optimizer, batch = torch.optim.Adam(model[2].parameters()), torch.ones(2, 4)
    with layermem.profile(model, optimizer) as profile:
        train(model, optimizer, batch, steps=5)
        model[0].weight.data = torch.ones(8, 4)
        model[1]._parameters["weight"] = nn.Parameter(torch.ones(4, 8))
        model[0].weight.grad = None
        optimizer.state[model[2].weight]["history"] = [torch.ones(100)]
        train(model, optimizer, batch, steps=1)
        live = [Rank(profile)[f"Sequential.{i}"]["live"] for i in range(3)]
    assert [each["weight"] for each in live] == [8 * 4 * 4, 4 * 8 * 4, 4 * 4 * 4]
    assert live[2]["optimizer_state"] == (2 * 4 * 4 + 1 + 100) * 4
