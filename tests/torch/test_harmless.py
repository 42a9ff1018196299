"""The profiler changes nothing about the job."""

import copy
import gc
import pickle
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import layermem
import pytest
import torch
from profiles import MIB, Rank, train
from torch import nn


def network():
    return nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 8))


class Hungry(nn.Module):
    """Takes `forward_bytes` in forward, and 16 MiB of scratch in backward."""

    forward_bytes = 0

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(_, x):
            return x.clone()

        @staticmethod
        def backward(_, gradient):
            if not torch.empty(16 * MIB, dtype=torch.uint8).numel() or gradient.isnan().any():
                raise ValueError("not a number")
            return gradient

    def forward(self, x):
        torch.empty(self.forward_bytes, dtype=torch.uint8)
        return self.Function.apply(x)


def test_backward_on_another_thread():
    model = nn.Sequential(nn.Linear(8, 8), Hungry())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    with layermem.profile(model, optimizer) as profile:
        thread = threading.Thread(target=model(torch.ones(8)).sum().backward)
        thread.start()
        thread.join()
    profile = Rank(profile)
    assert profile.host["peak_at"] == {"step": 1, "layer": "Sequential.1", "phase": "backward", "activity": "training"}
    assert profile["Sequential.1"]["at_peak"]["workspace"] == 16 * MIB


def test_a_failed_allocation_reaches_the_program_and_later_steps_are_right():
    model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), Hungry())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model[2].forward_bytes = 1 << 60
    with pytest.raises(RuntimeError) as bare:
        model(torch.ones(8))
    with layermem.profile(model, optimizer) as profile:
        with pytest.raises(RuntimeError) as profiled:
            model(torch.ones(8))
        model[2].forward_bytes = 0
        with pytest.raises(ValueError, match="not a number"):
            (model(torch.ones(8)) * torch.nan).sum().backward()
        assert Rank(profile).figures["open_call"] is None
        train(model, optimizer, torch.ones(8))
    assert (profiled.type, str(profiled.value)) == (bare.type, str(bare.value))
    profile = Rank(profile)
    assert [(f["layer"], f["bytes"]) for f in profile.figures["failures"]] == [("Sequential.2", 1 << 60)]
    assert (profile.steps, profile.calls("Sequential.0")) == (2, {"forward": 4, "backward": 2})


def test_threads_allocate_while_another_asks_for_reports():
    model, data = network(), torch.ones(64, 8)

    def work():
        for _ in range(300):
            torch.autograd.grad(model(data).sum(), list(model.parameters()))  # operators let go of the GIL
            torch.UntypedStorage(100)  # and this does not

    with layermem.profile(model) as profile:
        before = Rank(profile).host["live_bytes"]
        threads = [threading.Thread(target=work) for _ in range(3)]
        for thread in threads:
            thread.start()
        while any(thread.is_alive() for thread in threads):
            Rank(profile)
    assert Rank(profile).host["live_bytes"] == before
    assert Rank(profile).calls("Sequential.2") == {"forward": 900, "backward": 900}


def test_copies_and_pickles_of_a_profiled_model_are_their_own():
    model, data = network(), torch.ones(8)
    attributes, call = set(vars(model)), nn.Module._call_impl
    with layermem.profile(model) as profile:
        expected = model(data)
        copies = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
        assert (set(vars(model)), nn.Module._call_impl) == (attributes, call)
        assert b"layermem" not in pickle.dumps(model)
        nn.init.zeros_(model[2].weight)
        assert all(torch.equal(each(data), expected) for each in copies)
        assert torch.equal(torch.fx.symbolic_trace(copies[0])(data), expected)
    assert Rank(profile).calls("Sequential.0") == Rank(profile).calls("Sequential#3.0") == {"forward": 1}


def test_nothing_is_kept_alive_even_without_the_collector():
    with layermem.profile() as profile:
        before = Rank(profile).host["live_bytes"]
        model = network()
        optimizer = torch.optim.Adam(model.parameters())
        gc.collect()  # the first optimizer imports Dynamo, which leaves its callers' frames in cycles
        gc.disable()
        try:
            train(model, optimizer, torch.ones(8))
            references = [weakref.ref(each) for each in (model, model[0], optimizer)]
            del model, optimizer
            assert [reference() for reference in references] == [None] * 3
        finally:
            gc.enable()
    assert Rank(profile).host["live_bytes"] == before


def test_torch_profiler_runs_beside_it_and_sees_the_same():
    def allocations():
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as theirs:
            train(model, optimizer, torch.ones(8))
        return [(event.name, event.self_cpu_memory_usage) for event in theirs.events()]

    model = network()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    allocations()
    alone = allocations()
    with layermem.profile(model, optimizer) as profile:
        assert allocations() == alone
    assert Rank(profile).calls("Sequential.0") == {"forward": 2, "backward": 2}


def test_function_transforms_and_second_derivatives():
    def results():
        weights = dict(model.named_parameters())
        loss = lambda weights, x: torch.func.functional_call(model, weights, x).square().sum()  # noqa: E731
        per_sample = torch.func.vmap(torch.func.grad(loss), (None, 0))(weights, data)["0.weight"]
        (first,) = torch.autograd.grad(loss(weights, data), model[0].weight, create_graph=True)
        return per_sample, torch.autograd.grad(first.square().sum(), model[0].weight)[0]

    model, data = network(), torch.randn(3, 8)
    expected = results()
    with layermem.profile(model) as profile:
        assert all(map(torch.equal, results(), expected))
    assert Rank(profile)["Sequential.0"]["live"]["weight"] == 72 * 4


def test_a_search_for_models_leaves_other_threads_their_tuples_and_tensors():
    def load():
        while not done.is_set():
            loaded.append(len(tuple(time.sleep(0.001) or torch.ones(MIB) for _ in "ab")))

    done, loaded = threading.Event(), []
    with ThreadPoolExecutor(1) as pool, layermem.profile() as profile:
        before = Rank(profile).host["live_bytes"]
        loader = pool.submit(load)
        for _ in range(5):
            profile.report()
        done.set()
        loader.result()
    assert loaded
    assert (Rank(profile).host["live_bytes"], Rank(profile).peak) == (before, before + 8 * MIB)
