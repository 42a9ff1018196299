"""The search for keepers: what it finds at a failure, and that it leaves the job alone."""

import gc
import sys
import weakref

import layermem
import pytest
import torch
from layermem import _core, _paths
from profiles import MIB, Rank, train
from torch import nn


def kept_by(profile):
    found = Rank(profile).run["findings"]
    return [(each["kind"], each["cause"], each["kept_by"]) for each in found if each.get("kept_by")]


def test_the_largest_holders_at_a_failure():
    def job():
        model, outputs, corners, total = nn.Sequential(nn.Linear(256, 256), nn.Tanh()), [], [], 0
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)  # so that forwards are no steps
        for _ in range(16):
            outputs.append(torch.ones(MIB // 2))
            corners.append(torch.ones(MIB // 4)[:4])
            total = total + model(torch.ones(3072, 256)).sum()
        return optimizer, torch.empty(1 << 50)

    with pytest.raises(RuntimeError, match="allocate memory"), layermem.profile() as profile:
        job()
    found = [each for each in Rank(profile).run["findings"] if each["kind"] == "holder"]
    assert [(each["cause"], each["kept_by"], each["bytes"]) for each in found] == [
        ("graph", "total", 16 * 3 * MIB),
        ("container", "outputs", 32 * MIB),
        ("view", "corners", 16 * MIB),
    ]


def test_it_runs_none_of_the_programs_code():
    calls = []

    def spy(name):
        return lambda *_, **__: calls.append(name)

    hooks = {
        name: spy(name) for name in ("__iter__", "__len__", "__repr__", "__eq__", "__getitem__", "items", "values")
    }
    hooks |= {
        "__getattribute__": spy("attribute"),
        "__class__": property(spy("class")),
        "__dict__": property(spy("dict")),
    }
    nosy = type("NosyDict", (dict,), hooks)(rows=(rows := type("NosyList", (list,), hooks)()))
    append = list.append.__get__(rows)
    del rows
    model = nn.Linear(256, 256)
    with layermem.profile() as profile, torch.no_grad():
        for _ in range(12):
            append(model(torch.ones(64, 256)))
    assert calls == []
    assert kept_by(profile) in ([("leak", "container", "nosy['rows']")], [("leak", "container", "append")])
    del nosy


def test_it_frees_nothing_and_keeps_nothing():
    class Cycle:
        pass

    model, kept, local = nn.Linear(256, 256), [], torch.ones(4)
    alive = weakref.ref(local)
    gc.disable()
    try:
        garbage = Cycle()
        garbage.itself, waiting = garbage, weakref.ref(garbage)
        del garbage
        with layermem.profile() as profile, torch.no_grad():
            for _ in range(12):
                kept.append(model(torch.ones(64, 256)))
            first = weakref.ref(kept[0])
            del local, kept[0]
            assert (alive(), first()) == (None, None)
        assert waiting() is not None
        assert not gc.isenabled()
    finally:
        gc.enable()
    assert kept_by(profile) == [("leak", "container", "kept")]


def test_graphs_that_do_not_grow_are_not_blamed_for_a_list():
    model, kept = nn.Linear(256, 256), []
    with layermem.profile() as profile:
        torch.compile(lambda x: x.tanh().sum(), backend="eager")(torch.ones(4, requires_grad=True))
        first_loss = model(torch.ones(256)).sum()
        with torch.no_grad():
            for _ in range(12):
                kept.append(model(torch.ones(64, 256)))
    assert kept_by(profile) == [("leak", "container", "kept")]
    del first_loss


def test_it_stops_when_its_time_is_up():
    chain = torch.ones(1)
    for _ in range(100):
        chain = [chain, *([] for _ in range(200))]
    with _paths.collector_off():
        assert _core.paths([chain], 1, 1, (torch.Tensor,), 0.0, None) == ([], [])
        assert len(_core.paths([chain], 1, 1, (torch.Tensor,), 60.0, None)[0]) == 101


def test_a_keeper_that_is_a_global_or_a_classs_attribute(monkeypatch):
    log = type("Log", (), {"rows": [], "__module__": __name__})
    monkeypatch.setattr(sys.modules[__name__], "Log", log, raising=False)
    del log
    model = nn.Linear(256, 256)
    with layermem.profile() as profile, torch.no_grad():
        for _ in range(12):
            globals()["Log"].rows.append(model(torch.ones(64, 256)))
    assert kept_by(profile) == [("leak", "container", "Log.rows")]


def test_a_block_that_is_used_late_is_not_unused():
    with layermem.profile() as profile:
        model, table = nn.Linear(8, 8), torch.ones(2 * MIB)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(8):
            model(torch.ones(8)).sum().backward()
            optimizer.step()
        assert kept_by(profile) == [("unused", None, "table")]
        table.sum()
    assert kept_by(profile) == []


def test_a_batch_in_shared_memory_counts_for_exactly_as_long_as_it_lives():
    loader = torch.utils.data.DataLoader(torch.ones(3, MIB // 4), num_workers=1, multiprocessing_context="fork")
    with layermem.profile() as profile:
        batches = list(loader)
        del batches[1:]
        torch.ones(MIB)
    profile = Rank(profile)
    assert profile["(shared memory)"]["at_peak"] == profile["(shared memory)"]["live"] == {"other": MIB}
    assert profile["(shared memory)"]["max"] == {"other": 3 * MIB}


def test_it_leaves_a_functions_frame_and_its_locals_alone():
    def step(model, kept):
        settings = locals()
        batch = torch.ones(64, 256)
        kept.append(model(batch))
        return weakref.ref(batch), sorted(settings)

    model, kept = nn.Linear(256, 256), []
    with _paths.collector_off(), layermem.profile() as profile, torch.no_grad():
        results = [step(model, kept) for _ in range(12)]
        assert [(batch(), names) for batch, names in results] == [(None, ["kept", "model"])] * 12
    assert kept_by(profile) == [("leak", "container", "kept")]


@pytest.mark.parametrize("end", ["runs", "is used in the loss", "is replaced"])
def test_what_serves_later_is_not_unused(end):
    with layermem.profile() as profile:
        model, teacher, bank = nn.Linear(1024, 8), nn.Linear(1024, 2048), torch.ones(8, MIB // 4)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for step in range(1, 14):
            output = model(torch.ones(1024))
            if step == 9 and end == "runs":
                teacher(torch.ones(1024))
            if step >= 9 and end == "is used in the loss":
                output = output @ bank
            if step == 5 and end == "is replaced":
                bank = None
            output.sum().backward()
            optimizer.step()
    assert kept_by(profile) == [("unused", None, "bank" if end == "runs" else "teacher.weight")]


def test_a_forward_that_stacks_its_own_results_gathers_nothing():
    class Unrolled(nn.Sequential):
        def forward(self, x):
            return torch.stack([self[0](x) for _ in range(8)]).sum()

    model = Unrolled(nn.Linear(64, 64))
    with layermem.profile() as profile:
        train(model, torch.optim.SGD(model.parameters(), lr=0.1), torch.ones(4, 64))
        with torch.no_grad():
            model(torch.ones(4096, 64))
    assert "evaluation" not in [each["kind"] for each in Rank(profile).run["findings"]]
