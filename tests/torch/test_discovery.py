"""Names and steps, found with no help."""

import copy

import layermem
import pytest
import torch
from profiles import Rank, train
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper


def test_the_first_optimizer_to_step_ends_each_step_and_a_second_root_gets_a_number():
    with layermem.profile() as profile:
        small, large = nn.Linear(4, 10, bias=False), nn.Linear(4, 20, bias=False)
        optimizers = [torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9) for model in (small, large)]
        for _ in range(3):
            train(large, optimizers[1], torch.ones(4), steps=1)
            train(small, optimizers[0], torch.ones(4), steps=2)
    profile = Rank(profile)
    assert profile.steps == 3
    assert [profile[name]["live"]["optimizer_state"] for name in ("Linear", "Linear#2")] == [320, 160]


def test_with_no_optimizer_each_forward_is_a_step_but_not_that_of_a_loss():
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU())
    with layermem.profile() as profile, torch.inference_mode():
        for _ in range(5):
            nn.MSELoss()(model(torch.ones(4)), torch.ones(4))
    assert (Rank(profile).steps, Rank(profile).calls("MSELoss")) == (5, {"forward": 5})


def test_an_optimizer_that_was_not_given_still_ends_the_steps():
    model = nn.Linear(4, 4)
    optimizer = torch.optim.Adam(model.parameters())
    with layermem.profile(model) as training:
        train(model, optimizer, torch.ones(4), steps=3)
    with layermem.profile(model) as evaluation, torch.no_grad():
        model(torch.ones(4)), model(torch.ones(4))
    assert (Rank(training).steps, Rank(evaluation).steps) == (3, 2)
    assert Rank(evaluation)["Linear"]["at_peak"]["optimizer_state"] == 2 * 20 * 4 + 8


def test_step_turns_detection_off():
    model = nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with layermem.profile(model, optimizer) as profile:
        profile.step()
        train(model, optimizer, torch.ones(4), steps=5)
        profile.step()
    assert Rank(profile).steps == 2


def test_models_that_are_never_called_are_named_too():
    class Pair(nn.Module):
        def __init__(self):
            super().__init__()
            self.flatten, self.encoder, self.unused = nn.Flatten(), nn.Linear(4, 4), nn.Linear(9, 1)

    with layermem.profile() as profile:
        pair = Pair()
        average = copy.deepcopy(pair)
        pair.encoder(pair.flatten(torch.ones(1, 2, 2)))
    weights = {name: layer["at_peak"].get("weight") for name, layer in Rank(profile).layers.items() if "Pair" in name}
    assert average.unused.weight.nbytes + 4 == 40
    assert weights == {
        "Pair.flatten": None,
        "Pair.encoder": 80,
        "Pair.unused": 40,
        "Pair#2.encoder": 80,
        "Pair#2.unused": 40,
    }


def test_wrappers_change_no_name():
    model = nn.DataParallel(nn.Sequential(checkpoint_wrapper(nn.Sequential(nn.Linear(4, 4), nn.Tanh()))))
    with layermem.profile() as profile:
        model(torch.ones(4)).sum().backward()
    profile = Rank(profile)
    assert set(profile.layers) == {"(outside)", "Sequential", "Sequential.0", "Sequential.0.0", "Sequential.0.1"}
    assert profile.calls("Sequential.0.0") == {"forward": 1, "recompute": 1, "backward": 1}
    assert profile.calls("Sequential.0")["forward"] == 1


def test_a_second_profile_has_its_own_models_and_the_first_keeps_its_report():
    profiles = []
    for first in (nn.Linear(4, 4), nn.LayerNorm(4)):
        model = nn.Sequential(first)
        with layermem.profile(model, output="prof") as profile:
            model(torch.ones(4))
        profiles.append(profile)
    seen = [(Rank(p)["Sequential.0"]["type"], Rank(p)["Sequential.0"]["live"]["weight"]) for p in profiles]
    assert seen == [("Linear", 80), ("LayerNorm", 32)]
    assert layermem.load("prof") == profiles[1].report() != profiles[0].report()


def test_calling_forward_itself_gives_a_step_for_each_batch():
    model = nn.Sequential(nn.Linear(4, 4), nn.GELU(), nn.Linear(4, 4))
    with layermem.profile() as profile, torch.no_grad():
        for _ in range(3):
            model.forward(torch.ones(4))
    assert Rank(profile).steps == 3


def test_another_optimizer_takes_over_from_one_that_rests():
    model = nn.Linear(4, 4)
    warm_up, main = (torch.optim.SGD(model.parameters(), lr=0.1) for _ in "ab")
    with layermem.profile() as profile:
        train(model, warm_up, torch.ones(4), steps=2)
        train(model, main, torch.ones(4), steps=16 + 10)
    assert Rank(profile).steps == 2 + 1 + 10


def test_a_late_copy_is_named_at_the_peak():
    model = nn.Linear(100, 100, bias=False)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with layermem.profile() as profile:
        train(model, optimizer, torch.ones(100))
        teacher = copy.deepcopy(model)
        train(model, optimizer, torch.ones(100))
    assert Rank(profile)["Linear#2"]["at_peak"]["weight"] == teacher.weight.nbytes


@pytest.mark.parametrize("tracer", ["export", "jit"])
def test_tracing_works_and_changes_no_name(tracer):
    trace = torch.export.export if tracer == "export" else getattr(getattr(torch, "jit", None), "trace", None)
    if trace is None:
        pytest.skip("this PyTorch has no torch.jit.trace")
    with layermem.profile() as profile:
        model = nn.Sequential(nn.Linear(4, 4))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        trace(model, (torch.ones(4),))
        train(model, optimizer, torch.ones(4))
    assert (Rank(profile).steps, Rank(profile)["Sequential.0"]["live"]) == (2, {"weight": 80, "gradient": 80})
