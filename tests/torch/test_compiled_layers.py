"""Each layer's width is its own, so the size of a block says which layer made it."""

import gc
import inspect
import json
from pathlib import Path

import layermem
import pytest
import torch
from profiles import PROGRAMS, Rank, run, torchrun, train
from programs.blocks import BATCH, Block, Net
from torch.utils.checkpoint import checkpoint

BACKENDS = pytest.mark.parametrize("backend", ["aot_eager", "inductor"])


@pytest.fixture(autouse=True)
def _no_graphs():
    torch._dynamo.reset()
    gc.collect()


def held(profile, figure, role):
    return {name: layer[figure][role] for name, layer in profile.layers.items() if role in layer[figure]}


def saved(batch=BATCH, root="Net"):
    """Tanh keeps its result, and each product its input."""
    sizes = {"act": batch * 512 * 4, "down": batch * 64 * 4}
    return {f"{root}.{block}.{name}": size for block in ("first", "second") for name, size in sizes.items()}


def check(model, forward, batch=BATCH):
    with layermem.profile() as profile:
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        train(forward, optimizer, torch.ones(BATCH, 64), 1)
        gc.collect()  # PyTorch 2.11's first compile leaves its frames, with their tensors, in a cycle
        optimizer.zero_grad()
        output = forward(torch.ones(batch, 64))
        assert held(Rank(profile), "live", "activation") == saved(batch)
        output.sum().backward()
        optimizer.step()
    profile = Rank(profile)
    linears = [f"Net.{block}.{name}" for block in ("first", "second") for name in ("up", "down")]
    assert held(profile, "live", "gradient") == dict.fromkeys(linears, 64 * 512 * 4)
    for block in ("first", "second"):
        assert profile[f"Net.{block}.down"]["max"]["activation_gradient"] == batch * 512 * 4
    assert profile.steps == 2
    assert "Checkpoints are in use" not in str(profile.report)
    return profile


@BACKENDS
def test_a_whole_model(backend):
    model = Net()
    profile = check(model, torch.compile(model, backend=backend, fullgraph=True))
    assert profile["Net"]["type"] == "Net (compiled)"
    lines, first = inspect.getsourcelines(Block.forward)
    line = first + next(i for i, text in enumerate(lines) if "self.act" in text)
    (block,) = [each for each in profile.host["blocks_at_peak"] if each["layer"] == "Net.first.act"]
    assert block["site"] == {"file": str(PROGRAMS / "blocks.py"), "line": line, "function": "forward"}
    assert (block["operator"], block["shape"], block["dtype"]) == ("aten::tanh", [BATCH, 512], "float32")


@BACKENDS
def test_one_graph_serves_each_block(backend):
    model = Net()
    for block in model.children():
        block.compile(backend=backend)
    torch._dynamo.utils.counters.clear()
    check(model, model)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] <= 2  # only the second's input has a gradient


@BACKENDS
def test_a_function(backend):
    model = Net()
    check(model, torch.compile(lambda x: model(x), backend=backend, fullgraph=True))


def test_a_function_that_is_given_one_block_and_then_another():
    model = Net(call=torch.compile(lambda block, x: block(x), backend="aot_eager"))
    check(model, lambda x: model(x.requires_grad_()))


@BACKENDS
def test_graph_breaks(backend):
    model = Net(breaks=True)
    check(model, torch.compile(model, backend=backend))


@BACKENDS
def test_dynamic_shapes(backend):
    model = Net()
    check(model, torch.compile(model, backend=backend, dynamic=True), batch=300)


@BACKENDS
@pytest.mark.parametrize("inside", [True, False], ids=["checkpoints inside", "checkpoints around"])
def test_what_a_checkpoint_recomputes_is_its_layers_activation(backend, inside):
    model = Net(call=lambda block, x: checkpoint(block, x, use_reentrant=False, preserve_rng_state=False))
    for module in [model] if inside else model.children():
        module.compile(backend=backend)
    with layermem.profile() as profile:
        output = model(torch.ones(BATCH, 64, requires_grad=True))
        assert held(Rank(profile), "live", "activation") == {k: v for k, v in saved().items() if "down" in k}
        output.sum().backward()
    for block in ("first", "second"):
        assert Rank(profile)[f"Net.{block}.act"]["phases"]["recompute"]["retained_bytes"] == BATCH * 512 * 4


def test_under_ddp_and_fsdp2():
    run(*torchrun(2), PROGRAMS / "blocks.py")
    for how, share in (("replicated", 1), ("sharded", 2)):
        for rank in (0, 1):
            layers = json.loads(Path(f"{how}-{rank}.json").read_text())
            assert {
                each["name"]: each["live"]["activation"] for each in layers if "activation" in each["live"]
            } == saved()
            assert list(held(Rank(how, rank), "live", "gradient").values()) == [64 * 512 * 4 // share] * 4


def test_a_second_model_of_the_class_in_a_second_recording():
    first, second = Net(), Net()
    forward = torch.compile(lambda model, x: model(x), backend="aot_eager")
    with layermem.profile():
        forward(first, torch.ones(BATCH, 64))
    forward(first, torch.ones(BATCH, 64))
    with layermem.profile([first, second]) as profile:
        output = forward(second, torch.ones(BATCH, 64))
    assert held(Rank(profile), "live", "activation") == saved(root="Net#2")
    assert output.requires_grad


def test_inductors_copy_of_a_weight_is_that_weight():
    model = Block()
    with layermem.profile() as profile, torch.autocast("cpu"):
        output = torch.compile(model)(torch.ones(BATCH, 64, requires_grad=True))
    assert held(Rank(profile), "live", "weight") == {"Block.up": 64 * 512 * 6, "Block.down": 64 * 512 * 6}
    assert output.dtype == torch.bfloat16


@pytest.mark.parametrize("what", ["model", "parts"])
def test_calls_of_a_function_end_the_steps_of_a_job_without_an_optimizer(what):
    model = Net()
    forward = torch.compile(model.forward if what == "parts" else lambda x: model(x), backend="aot_eager")
    with layermem.profile() as profile, torch.no_grad():
        for batch in (8, 8, 16, 32):
            forward(torch.ones(batch, 64))
    assert Rank(profile).steps == 4


def one_row(model, compiled):
    with layermem.profile() as profile:
        output = compiled(torch.ones(BATCH, 64))
    profile = Rank(profile, notices=1)
    assert "cannot be told apart" in profile.figures["notices"][0]
    assert held(profile, "live", "activation") == {"Block": BATCH * (512 + 64) * 4}
    assert profile["Block.up"]["live"] == {"weight": 64 * 512 * 4}
    assert torch.allclose(output, model(torch.ones(BATCH, 64)), atol=1e-5)


def test_a_graph_that_is_older_than_the_recording_is_one_row():
    compiled = torch.compile(model := Block())
    compiled(torch.ones(BATCH, 64))
    one_row(model, compiled)


def test_a_cpp_wrapper_is_one_row():
    one_row(model := Block(), torch.compile(model, options={"cpp_wrapper": True}))


def test_without_a_hook_of_pytorchs_there_is_one_row(monkeypatch):
    from torch._dynamo.output_graph import OutputGraph

    original = OutputGraph.call_user_compiler
    monkeypatch.delattr(OutputGraph, "call_user_compiler")
    monkeypatch.setattr(OutputGraph, "__getattr__", lambda this, name: _only(name, original, this), raising=False)
    one_row(model := Block(), torch.compile(model))


def _only(name, method, this):
    if name != "call_user_compiler":
        raise AttributeError(name)
    return method.__get__(this)
