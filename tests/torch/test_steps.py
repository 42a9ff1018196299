"""Where steps end when optimizers are many, step inside backward, or are followed by `profile.step()`."""

import layermem
import pytest
import torch
from profiles import Rank, train
from torch import nn
from torch.utils.checkpoint import checkpoint

BATCH = torch.ones(4, 8)


@pytest.fixture
def after_gradient():
    """Adds a hook until the test ends. Python's collector cannot free a cycle through one."""
    handles = []
    yield lambda parameter, hook: handles.append(parameter.register_post_accumulate_grad_hook(hook))
    for handle in handles:
        handle.remove()


def deep(layers, kind=nn.Sequential):
    return kind(*[nn.Linear(8, 8, bias=False) for _ in range(layers)])


@pytest.mark.parametrize("between", ["nothing", "an evaluation", "a second model's update"])
def test_a_step_by_hand_after_the_optimizers_is_the_same_step(between):
    models = [deep(2), deep(1)]
    optimizers = [torch.optim.SGD(model.parameters(), 0.1) for model in models]
    with layermem.profile(models, optimizers) as profile:
        for _ in range(3):
            for model, optimizer in zip(models, optimizers[: 2 if "second" in between else 1], strict=False):
                model(BATCH).sum().backward()
                optimizer.step()
            if between == "an evaluation":
                models[0](BATCH)
            profile.step()
    assert Rank(profile).steps == 3


def test_a_step_by_hand_after_a_forward_with_no_optimizer_is_the_same_step():
    model = deep(2)
    with layermem.profile(model) as profile, torch.no_grad():
        for _ in range(3):
            model(BATCH)
            profile.step()
    assert Rank(profile).steps == 3


class Checkpointed(nn.Sequential):
    def forward(self, x):
        for layer in self:
            x = checkpoint(layer, x.requires_grad_(), use_reentrant=True)
        return x


@pytest.mark.parametrize("kind", [nn.Sequential, Checkpointed])
@pytest.mark.parametrize(("inside", "after"), [(20, 0), (48, 0), (0, 48), (3, 1)])
def test_an_optimizer_for_each_parameter_makes_one_step_inside_backward_or_after_it(
    after_gradient, kind, inside, after
):
    model = deep(inside + after, kind)
    optimizers = {parameter: torch.optim.Adam([parameter], foreach=False) for parameter in model.parameters()}

    def update(parameter):
        optimizers[parameter].step()
        optimizers[parameter].zero_grad()

    for parameter in list(optimizers)[:inside]:
        after_gradient(parameter, update)
    with layermem.profile() as profile:
        for _ in range(3):
            model(BATCH.clone()).sum().backward()
            for parameter in list(optimizers)[inside:]:
                update(parameter)
    assert Rank(profile).steps == 3


def test_steps_that_were_detected_before_the_first_by_hand_are_named():
    model = deep(1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with layermem.profile(model, optimizer) as profile:
        train(model, optimizer, BATCH, steps=4)
        profile.step()
    assert Rank(profile, notices=1).figures["notices"][0].startswith("4 steps were detected")


def test_updates_inside_backward_take_over_from_a_warm_ups_optimizer(after_gradient):
    model = deep(1)
    first, second = (torch.optim.SGD(model.parameters(), 0.1) for _ in range(2))
    with layermem.profile() as profile:
        train(model, first, BATCH, steps=1)
        after_gradient(model[0].weight, lambda _: second.step())
        for _ in range(5):
            model(BATCH).sum().backward()
    assert Rank(profile).steps == 6


def test_a_step_whose_updates_are_inside_backward_ends_with_that_backward(after_gradient):
    model = deep(3)
    for parameter in model.parameters():
        optimizer = torch.optim.SGD([parameter], 0.1)
        after_gradient(parameter, lambda _, optimizer=optimizer: optimizer.step())
    with layermem.profile() as profile:
        model(BATCH).sum().backward()
        rank = Rank(profile)
    assert (rank.steps, rank.host["peak_at"]["step"], rank.figures["open_call"]) == (1, 1, None)
