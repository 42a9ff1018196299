"""Owners and roles, against arithmetic."""

import copy

import layermem
import numpy
import pytest
import torch
from profiles import MIB, Rank, train
from torch import nn
from torch.utils.checkpoint import checkpoint

WEIGHT, OUTPUT = 96 * 96 * 4, 10 * 96 * 4


def linear():
    return nn.Linear(96, 96, bias=False)


def batch(**options):
    return torch.randn(10, 96, **options)


class Net(nn.Module):
    """Its forward is a function of itself and its input."""

    def __init__(self, forward, **children):
        super().__init__()
        self.function = forward
        for name, child in children.items():
            setattr(self, name, child)

    def forward(self, x):
        return self.function(self, x)


def profiled(model, data=None, steps=2, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.001)
    with layermem.profile(model, optimizer) as profile:
        train(model, optimizer, batch() if data is None else data, steps)
    return Rank(profile)


@pytest.mark.parametrize("kind", [{"foreach": False}, {"foreach": True}, {"fused": True}], ids=str)
def test_a_million_parameters_with_adam(kind):
    model = nn.Linear(1000, 1000, bias=False)
    profile = profiled(model, torch.randn(1, 1000), optimizer=torch.optim.Adam(model.parameters(), **kind))
    assert profile["Linear"]["live"] == {"weight": 4_000_000, "gradient": 4_000_000, "optimizer_state": 8_000_004}
    assert set(profile["(optimizer)"]["max"]) <= {"workspace"}
    assert (profile["(optimizer)"]["max_bytes"] >= 4_000_000) == ("fused" not in kind)


def test_a_parameter_in_no_module_has_its_own_row():
    weight = nn.Parameter(torch.ones(1000))
    optimizer = torch.optim.SGD([weight], lr=0.1, momentum=0.9)
    with layermem.profile() as profile:
        train(lambda x: weight * x, optimizer, 2)
    assert Rank(profile)["(weights)"]["live"] == {"weight": 4000, "gradient": 4000, "optimizer_state": 4000}


def test_scratch_is_workspace_and_the_output_an_activation():
    def forward(self, x):
        scratch = torch.empty(64 * MIB, dtype=torch.uint8)
        return scratch[: 4 * MIB].clone()

    model = Net(forward)
    with layermem.profile(model) as profile:
        model(None)
    net = Rank(profile)["Net"]
    assert net["at_peak"] == {"workspace": 64 * MIB, "activation": 4 * MIB}
    assert net["phases"]["forward"]["rise_bytes"] == 68 * MIB


def test_in_place_operations_take_no_new_bytes_and_leave_gradients_alone():
    def forward(self, x):
        h = self.a(x)
        h += x
        return self.b(self.relu(h))

    model, data = Net(forward, a=linear(), relu=nn.ReLU(inplace=True), b=linear()), batch()
    twin = copy.deepcopy(model)
    profile = profiled(model, data)
    train(twin, torch.optim.SGD(twin.parameters(), lr=0.001), data)
    assert torch.equal(model.a.weight.grad, twin.a.weight.grad)
    assert [profile[name]["max"].get("activation") for name in ("Net", "Net.a", "Net.relu")] == [None, OUTPUT, None]


def test_functional_operations_belong_to_the_module_around_them_in_both_passes():
    profile = profiled(Net(lambda self, x: nn.Tanh()(self.a(x)).exp(), a=linear()))
    assert profile["Net"]["max"]["activation"] == 2 * OUTPUT
    assert profile["Net"]["max"]["activation_gradient"] == OUTPUT
    assert set(profile.layers) == {"(outside)", "(optimizer)", "Net", "Net.a"}
    assert profile.calls("Net.a") == {"forward": 2, "backward": 2}


def test_a_module_called_many_times_has_one_weight_and_no_share_of_its_gradient_is_lost():
    profile = profiled(Net(lambda self, x: self.a(self.a(self.a(x))), a=linear()))
    most = profile["Net.a"]["max"]
    assert (most["weight"], most["activation"], profile.calls("Net.a")["forward"]) == (WEIGHT, 3 * OUTPUT, 6)
    assert most["gradient"] >= 2 * WEIGHT
    assert max(most.get("activation_gradient", 0), most.get("workspace", 0)) < WEIGHT


@pytest.mark.parametrize("tie", ["parameter", "data", "module"])
def test_a_tied_weight_stays_with_its_first_owner(tie):
    model = nn.Sequential(linear(), nn.Tanh(), linear())
    if tie == "module":
        model[2] = model[0]
    elif tie == "data":
        model[2].weight.data = model[0].weight.data
    else:
        model[2].weight = model[0].weight
    profile = profiled(model)
    assert profile.sums("max")["weight"] == profile["Sequential.0"]["live"]["weight"] == WEIGHT
    assert profile.sums("max")["activation_gradient"] < WEIGHT
    assert profile.tensors("Sequential.2")["weight"]["owner"] == "Sequential.0"


def test_frozen_layers_have_no_gradient_and_buffers_are_weights():
    profile = profiled(nn.Sequential(linear().requires_grad_(False), nn.BatchNorm1d(96)))
    assert profile["Sequential.0"]["live"] == {"weight": WEIGHT}
    assert profile["Sequential.1"]["live"] == {"weight": 4 * 96 * 4 + 8, "gradient": 2 * 96 * 4}


def test_accumulation_holds_two_gradients_in_one_step():
    model = linear()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with layermem.profile(model, optimizer) as profile:
        for _ in range(4):
            model(batch()).sum().backward()
        optimizer.step()
    assert (Rank(profile).steps, Rank(profile)["Linear"]["max"]["gradient"]) == (1, 2 * WEIGHT)


def test_sparse_gradients():
    profile = profiled(nn.Embedding(1000, 32, sparse=True), torch.arange(50))
    assert profile["Embedding"]["live"]["gradient"] == 50 * 32 * 4 + 50 * 8


@pytest.mark.parametrize("reentrant", [True, False])
def test_recomputation_is_a_phase(reentrant):
    def forward(self, x):
        return checkpoint(lambda x: self.b(self.a(x).tanh()), x, use_reentrant=reentrant).square()

    profile = profiled(Net(forward, a=linear(), b=linear()), batch(requires_grad=True))
    assert profile.calls("Net.a") == {"forward": 2, "recompute": 2, "backward": 2}
    assert profile["Net.a"]["phases"]["recompute"]["retained_bytes"] == OUTPUT
    assert profile["Net.b"]["live"] == {"weight": WEIGHT, "gradient": WEIGHT}
    assert profile["Net.a"]["live"] == {**profile["Net.b"]["live"], "activation_gradient": OUTPUT}  # the input's
    tanh = profile["Net" if reentrant else "Net.b"]["phases"]["recompute"]
    assert tanh["retained_bytes"] >= OUTPUT


@pytest.mark.parametrize("frozen", [False, True])
def test_autocasts_copy_of_a_weight_is_a_weight_and_that_of_an_input_of_its_size_is_not(frozen):
    model = nn.Sequential(linear().requires_grad_(not frozen))
    with layermem.profile(model) as profile, torch.autocast("cpu"):
        output = model(torch.randn(96, 96, requires_grad=True) + 1)
    assert output.dtype == torch.bfloat16
    most = Rank(profile)["Sequential.0"]["max"]
    assert (most["weight"], most["activation"]) == (WEIGHT * 3 // 2, WEIGHT // 2 if frozen else WEIGHT)


def test_outputs_are_described_at_their_largest_also_in_dictionaries():
    model = Net(lambda self, x: {"logits": self.a(x), "extra": (x.half(), None)}, a=linear())
    with layermem.profile(model) as profile:
        for rows in (2, 7, 3):
            model(torch.randn(rows, 96))["logits"].sum().backward()
    profile = Rank(profile)
    described = {name: (t["dtype"], t["local_shape"], t["owner"]) for name, t in profile.tensors("Net").items()}
    assert described == {"out.logits": ("float32", [7, 96], "Net.a"), "out.extra[0]": ("float16", [7, 96], None)}
    assert profile.tensors("Net.a")["out"]["bytes"] == 7 * 96 * 4
    assert profile.calls("Net.a")["backward"] == 3


def test_an_old_tensor_is_counted_and_so_are_its_resizing_and_its_free():
    old, grown = torch.ones(MIB), torch.ones(1)
    with layermem.profile() as profile:
        before = Rank(profile).host["live_bytes"]
        del old
        grown.resize_(1000)
    assert before >= 4 * MIB
    assert Rank(profile).host["live_bytes"] == before - 4 * MIB + 3996


def test_a_deep_copy_is_counted():
    state = torch.ones(MIB)
    with layermem.profile() as profile:
        before = Rank(profile).host["live_bytes"]
        kept = copy.deepcopy(state)
    assert Rank(profile).host["live_bytes"] - before == kept.nbytes


def test_weights_in_borrowed_memory_count_until_they_are_freed():
    model = nn.Sequential(linear(), linear().share_memory())
    model[0].weight = nn.Parameter(torch.from_numpy(numpy.ones((96, 96), "float32")))
    with layermem.profile(model) as profile:
        assert Rank(profile).sums("live")["weight"] == 2 * WEIGHT
        assert model[1].weight.is_shared()
        model.half()
    assert Rank(profile).sums("live")["weight"] == WEIGHT


def test_a_model_may_change_under_the_profiler():
    model = nn.Sequential(nn.LazyLinear(96, bias=False), linear())
    with layermem.profile(model) as profile, torch.no_grad():
        model(batch())
        model[1] = nn.Linear(96, 48, bias=False)
        model.append(nn.LayerNorm(48, bias=False))
        torch.utils.swap_tensors(model[2].weight, nn.Parameter(torch.ones(48)))
        model.double()(batch().double())
    live = {name: layer["live"].get("weight") for name, layer in Rank(profile).layers.items() if "." in name}
    assert live == {"Sequential.0": 2 * WEIGHT, "Sequential.1": WEIGHT, "Sequential.2": 48 * 8}


def test_a_closure_is_no_part_of_the_optimizer():
    model = linear()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    kept = []

    def closure():
        kept.append(torch.ones(MIB))
        model(batch()).sum().backward()

    with layermem.profile(model, optimizer) as profile:
        optimizer.step(closure)
        optimizer.step(closure=closure)
    assert (Rank(profile).steps, Rank(profile)["(optimizer)"]["live"]) == (2, {})
    assert Rank(profile)["(outside)"]["live"]["other"] >= 8 * MIB


def test_a_region_owns_its_operations_in_both_passes():
    @layermem.region("loss.square")
    def square(x):
        return x.square()

    model = linear()
    with layermem.profile(model) as profile:
        with layermem.region("data", phase="setup"):
            data = batch()
        with layermem.region("loss"):
            loss = square(model(data)).sum()
        loss.backward()
    profile = Rank(profile)
    assert profile["data"]["live"] == {"other": OUTPUT}
    assert profile["loss.square"]["max"]["activation_gradient"] == OUTPUT
    assert profile["Linear"]["max"]["activation"] == OUTPUT


def test_the_tensors_of_a_functional_call_are_no_weights():
    model = nn.Sequential(linear())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    with layermem.profile() as profile:
        train(lambda x: torch.func.functional_call(model, {"0.weight": model[0].weight * 2}, x), optimizer, batch())
    profile = Rank(profile)
    assert profile.sums("max")["weight"] == profile["Sequential.0"]["max"]["optimizer_state"] == WEIGHT


def test_a_wrapping_optimizer_has_state_too():
    class Lookahead(torch.optim.Optimizer):
        def __init__(self):
            self.state = {model.weight: {"slow": model.weight.detach().clone()}}

    model = linear()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with layermem.profile() as profile:
        wrapper = Lookahead()
        train(model, optimizer, batch())
    assert Rank(profile)["Linear"]["at_peak"]["optimizer_state"] == wrapper.state[model.weight]["slow"].nbytes


def test_a_compressed_sparse_buffer_has_its_three_parts():
    model = linear()
    rows, columns = torch.arange(11), torch.arange(10)
    model.register_buffer("graph", torch.sparse_csr_tensor(rows, columns, torch.ones(10)))
    assert profiled(model)["Linear"]["live"]["weight"] == WEIGHT + 11 * 8 + 10 * 8 + 10 * 4
