import contextlib

import layermem
import pytest
import torch
from profiles import Rank, train
from torch import nn
from torch._dynamo.utils import counters


class Net(nn.Module):
    def __init__(self, breaks=False):
        super().__init__()
        self.a, self.b, self.breaks = nn.Linear(8, 32), nn.Linear(32, 8), breaks

    def forward(self, x):
        with layermem.region("mine"):
            x = self.a(x).relu()
        if self.breaks:
            torch._dynamo.graph_break()
        return self.b(x)


def graphs(how, attach):
    """What Dynamo compiles over four steps, with a profile over the last `attach` of them."""
    torch._dynamo.reset()
    counters.clear()
    seen = []

    def backend(graph, _):
        seen.append(graph.code)
        return graph.forward

    model = Net(breaks=how == "break")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    step = train
    if how == "method":
        model.compile(backend=backend, fullgraph=True)
    elif how == "step":
        step = torch.compile(train, backend=backend)
    else:
        model = torch.compile(model, backend=backend, fullgraph=how == "whole")
    profile = layermem.profile(model, optimizer)
    with contextlib.ExitStack() as stack:
        for left in (4, 3, 2, 1):
            if left == attach:
                stack.enter_context(profile)
            step(model, optimizer, torch.ones(4, 8), 1)
    step(model, optimizer, torch.ones(4, 8), 1)
    return (seen, sum(counters["graph_break"].values())), profile


@pytest.mark.parametrize("how", ["whole", "break", "method", "step"])
@pytest.mark.parametrize("attach", [4, 2], ids=["before", "after"])
def test_the_same_graphs_as_without(how, attach):
    expected, _ = graphs(how, attach=0)
    seen, profile = graphs(how, attach)
    assert expected[0]
    assert seen == expected
    profile = Rank(profile, notices=1)
    assert "cannot be told apart" in profile.figures["notices"][0]
    assert profile.steps == attach
    assert profile["Net.a"]["live"] == {"weight": 288 * 4, "gradient": 288 * 4, "optimizer_state": 288 * 4}
    if how != "step":
        assert profile["Net"]["type"] == "Net (compiled)"
        assert profile["Net"]["max"]["activation"] >= 4 * 40 * 4


def test_a_compiled_functions_own_operations_have_a_row():
    torch._dynamo.reset()
    model = nn.Linear(8, 32, bias=False)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with layermem.profile() as profile:
        train(torch.compile(lambda x: model(x).tanh()), optimizer, torch.ones(100, 8))
    profile = Rank(profile)
    assert profile["(compiled)"]["max"]["activation"] == 100 * 32 * 4
    assert profile["Linear"]["live"] == {"weight": 1024, "gradient": 1024}


def test_a_model_that_only_a_compiled_function_calls_has_its_weights():
    torch._dynamo.reset()
    model = nn.Linear(8, 32, bias=False)
    with layermem.profile() as profile, torch.no_grad():
        torch.compile(lambda x: model(x).tanh(), backend="eager")(torch.ones(100, 8))
    assert Rank(profile, notices=1)["Linear"]["at_peak"]["weight"] == 1024
