"""What-ifs and advice, against real runs with the code that they print. docs/reference/advice.md has the errors."""

import functools
import gc
import itertools
import json
import re
from pathlib import Path

import layermem
import pytest
import torch
from profiles import PROGRAMS, Rank, run, torchrun
from programs import models

RUNS = itertools.count()


def recorded(build, advice=(), autocast=False, make=torch.optim.AdamW, micro_batches=1, after_backward=None, **options):
    """Two steps, after the code of each entry of `advice`. Returns the directory."""
    gc.collect()
    torch.manual_seed(0)
    model, loss = build()
    names = {"model": model, "optimizer": make(model.parameters())}
    for entry in advice:
        exec(entry["how"], names)
    output = f"run{next(RUNS)}"
    with layermem.profile(model, output=output, **options):
        for _ in range(2):
            names["optimizer"].zero_grad()
            for _ in range(micro_batches):
                with torch.autocast("cpu", enabled=autocast):
                    value = loss()
                value.backward()
                del value
            if after_backward:
                after_backward(model)
            names["optimizer"].step()
    names.clear()
    return output


def error_of(plan, build, **how):
    real = Rank(recorded(build, plan.advice, **how)).peak
    error = plan.peak_bytes / real - 1
    titles = "; ".join(entry["title"] for entry in plan.advice)
    print(f"{titles}: {plan.to_dict()['plan']['peak_before_bytes']} to {real} B, error {error:+.3%}")
    return abs(error)


def six_blocks(prefix):
    return [[f"{prefix}.{each}"] for each in ("*", "0", "5", "{0-2}", "{1,3,4}")]


LLAMA = [*six_blocks("LlamaForCausalLM.model.layers")[:4], ["LlamaForCausalLM.model.layers.*.mlp"]]
GPT2 = [*six_blocks("GPT2LMHeadModel.transformer.h")[1:], ["GPT2LMHeadModel.transformer.h.*.attn"]]
RESNET = [
    ["Narrow.layer*.*"],
    ["Narrow.layer*"],
    ["Narrow.layer1.*"],
    ["Narrow.layer4.2"],
    ["Narrow.layer2", "Narrow.layer3.{0,2,4}"],
]


@pytest.mark.parametrize(
    ("build", "sets", "how"),
    [
        (models.llama, LLAMA, {}),
        (models.llama, LLAMA, {"autocast": True}),
        (models.llama, LLAMA[:1], {"micro_batches": 2}),
        (models.gpt2, GPT2, {}),
        (functools.partial(models.llama, use_cache=True), LLAMA[:1], {}),
        (models.resnet50, RESNET, {}),
        (models.unet, six_blocks("UNet.blocks"), {}),
    ],
)
def test_checkpoints_are_within_half_a_percent(build, sets, how):
    base = recorded(build, **how)
    errors = [error_of(layermem.plan(base, checkpoint=patterns), build, **how) for patterns in sets]
    assert max(errors) < 0.005


@pytest.mark.parametrize(
    ("build", "how"),
    [
        (functools.partial(models.llama, 8000), {}),
        (functools.partial(models.llama, 8000), {"autocast": True}),
        (functools.partial(models.gpt2, 8000), {}),
    ],
)
def test_a_chunked_loss_is_within_two_percent(build, how, monkeypatch):
    if how:  # with oneDNN, bfloat16's memory depends on the CPU; docs/reference/advice.md has that error
        monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    base = recorded(build, **how)
    assert "loss" in [finding["kind"] for finding in Rank(base).run["findings"]]
    errors = [error_of(layermem.plan(base, chunk_loss=chunks), build, **how) for chunks in (2, 16)]
    assert max(errors) < 0.02


@pytest.mark.parametrize("build", [models.mixtral, models.wrapped_t5, models.with_lora, models.densenet])
def test_the_advised_code_changes_no_result(build):
    def results(advice):
        torch.manual_seed(0)
        model, loss = build()
        for entry in advice:
            exec(entry["how"], {"model": model})
        (value := loss()).backward()
        with torch.no_grad():
            return value, loss(), [parameter.grad for parameter in model.parameters()]

    plan = layermem.advise(recorded(build), fit=1, margin="0", only=["checkpoint", "chunk_loss"])
    assert plan.advice
    torch.testing.assert_close(results(plan.advice), results([]))
    assert -0.005 < plan.peak_bytes / Rank(recorded(build, plan.advice)).peak - 1 < 0.02  # high where a cache goes off


def test_a_step_in_backward_follows_a_scheduler_and_keeps_the_state():
    def weights(advice):
        torch.manual_seed(0)
        model, loss = wide()
        optimizer = torch.optim.AdamW(model.parameters())
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
        names = {"optimizer": optimizer}
        for step in range(3):
            optimizer.zero_grad()
            for entry in advice if step == 1 else ():
                exec(entry["how"], names)
            loss().backward()
            optimizer.step()
            scheduler.step()
        names.clear()  # Python's collector cannot free a cycle through a parameter's hook
        return list(model.parameters())

    base = recorded(wide)
    assert [entry["title"] for entry in layermem.advise(base).advice] == ["Use fused AdamW"]
    torch.testing.assert_close(weights(layermem.plan(base, optimizer_step="in-backward").advice), weights([]))


def test_a_job_that_dies_in_step_2_gets_the_peak_that_it_would_have_had():
    def dying():
        model, loss = models.llama()
        calls = itertools.count()
        return model, lambda: loss() + (torch.empty(1 << 60, dtype=torch.uint8) if next(calls) else 0)

    with pytest.raises(RuntimeError, match="allocate"):
        recorded(dying)
    gc.collect()
    plan = layermem.advise(f"run{next(RUNS) - 1}", fit="1GiB", only="checkpoint")
    assert not plan.fits
    assert "in a step that cannot be replayed" in str(plan)
    assert error_of(plan, models.llama) < 0.005


def wide():
    return models.llama(2000, 128, (1, 16))


def in_two_groups(parameters):
    parameters = list(parameters)
    return torch.optim.AdamW([{"params": parameters[:20]}, {"params": parameters[20:], "weight_decay": 0}])


@pytest.mark.parametrize(
    ("make", "kinds"),
    [
        (functools.partial(torch.optim.AdamW, foreach=True), ["single", "fused", "in-backward"]),
        (functools.partial(torch.optim.Adam, weight_decay=0.1), ["foreach", "fused", "in-backward"]),
        (functools.partial(torch.optim.SGD, momentum=0.9, weight_decay=0.1, foreach=True), ["single", "in-backward"]),
        (in_two_groups, ["foreach"]),
    ],
)
def test_other_optimizer_steps_are_within_half_a_percent(make, kinds):
    base = recorded(wide, make=make)
    assert Rank(base).host["peak_at"]["phase"] == "optimizer"
    errors = [error_of(layermem.plan(base, optimizer_step=kind), wide, make=make) for kind in kinds]
    assert max(errors) < 0.005


def test_parameters_are_updated_in_the_optimizers_order():
    """Adam keeps one parameter's quotient while it updates the next, so two large ones in a row need more."""

    def build():
        model = torch.nn.Sequential(
            *(torch.nn.Linear(*sizes, bias=False) for sizes in [(512, 256), (256, 4), (4, 32768)])
        )
        return model, lambda: model(torch.ones(1, 512)).sum()

    def make(parameters):
        first, small, last = parameters
        return torch.optim.AdamW([small, first, last], foreach=True)

    assert error_of(layermem.plan(recorded(build, make=make), optimizer_step="single"), build, make=make) < 0.005


def test_what_ifs_combine_with_each_other_and_with_a_larger_batch():
    def build(batch):
        return lambda: models.llama(4000, tokens=(batch, 64))

    runs = [recorded(build(batch), tags={"batch": batch}) for batch in (2, 4)]
    plan = layermem.plan(runs, set={"batch": 16}, checkpoint="*.model.layers.*", chunk_loss=8, optimizer_step="fused")
    assert plan.advice[-1]["peak_bytes"] == plan.peak_bytes
    assert error_of(plan, build(16)) < 0.005
    advised = layermem.advise(runs, set={"batch": 16}, fit=2 * plan.peak_bytes, peak_only=True)
    assert advised.fits
    assert Rank(recorded(build(16), advised.advice)).peak <= 2 * plan.peak_bytes


@pytest.mark.parametrize(
    "build",
    [
        functools.partial(models.llama, 2000),
        functools.partial(models.gpt2, use_cache=True),
        models.resnet50,
        models.unet,
    ],
)
def test_the_code_that_advise_prints_meets_three_budgets(build):
    base = recorded(build)
    most, least = Rank(base).peak, layermem.advise(base, fit=1, margin="0", peak_only=True)
    assert not least.fits
    assert "No set of changes fits" in str(least)
    for share in (0.1, 0.5, 0.9):
        budget = int(least.peak_bytes + share * (most - least.peak_bytes))
        plan = layermem.advise(base, fit=budget, margin="0.5%", peak_only=True)
        assert plan.fits
        assert min(entry["saves_bytes"] for entry in plan.advice) > 0
        assert Rank(recorded(build, plan.advice)).peak <= budget


@pytest.mark.parametrize(("build", "blocks"), [(models.unet, "UNet.blocks"), (models.llama, "*.model.layers")])
def test_no_set_of_six_blocks_is_cheaper_than_the_advised(build, blocks):
    base = recorded(build)
    sets = [",".join(chosen) for count in range(1, 7) for chosen in itertools.combinations("012345", count)]
    tried = [layermem.plan(base, checkpoint=f"{blocks}.{{{each}}}").advice[0] for each in sets]
    for budget in sorted({entry["peak_bytes"] for entry in tried if entry["saves_bytes"] > 0})[::3]:
        (advised,) = layermem.advise(base, fit=budget, margin="0", peak_only=True, only="checkpoint").advice
        assert advised["peak_bytes"] <= budget
        cheapest = min(entry["extra_time_share"] for entry in tried if entry["peak_bytes"] <= budget)
        assert advised["extra_time_share"] <= cheapest + 1e-4


def test_a_report_leads_with_advice_and_never_advises_what_is_on():
    build = functools.partial(models.llama, 8000)
    base = recorded(build)
    advice = layermem.load(base).advice
    assert [entry["kind"] for entry in advice][:2] == ["chunk_loss", "checkpoint"]
    assert (
        advice
        == layermem.advise(base).advice
        == json.loads(run("layermem", "advise", base, "--format=json").stdout)["advice"]
    )
    text = run("layermem", "report", base).stdout
    assert text.index("1  Compute the loss in") < text.index("At the peak")
    assert "checkpoint(part" in layermem.load(base).render("html")

    checkpointed = recorded(build, layermem.plan(base, checkpoint="*.model.layers.*").advice)
    assert "checkpoint" not in [entry["kind"] for entry in layermem.load(checkpointed).advice]
    with pytest.raises(layermem.Error, match=r"layers\.0 is checkpointed already"):
        layermem.plan(checkpointed, checkpoint="*.model.layers.*")
    with pytest.raises(layermem.Error, match="recomputed already"):
        layermem.plan(recorded(build, advice[:1]), chunk_loss=4)


def test_what_cannot_be_replayed_is_refused_with_the_cause():
    def refuses(base, cause, **what_ifs):
        with pytest.raises(layermem.Error, match=re.escape(cause)):
            layermem.plan(base, **what_ifs)

    base = recorded(wide, after_backward=lambda model: torch.nn.utils.clip_grad_norm_(model.parameters(), 1))
    refuses(base, "the nearest are LlamaForCausalLM.model.layers.*,", checkpoint="model.layer.*")
    refuses(base, "cannot be nested", checkpoint=["*.model.layers.*", "*.model.layers.0.mlp"])
    refuses(base, "checkpoints of its own", checkpoint="*.lm_head", chunk_loss=2)
    refuses(base, "single already", optimizer_step="single")
    refuses(base, "clipped", optimizer_step="in-backward")
    refuses(recorded(wide, micro_batches=2), "several backwards", optimizer_step="In_Backward")
    clamped = recorded(wide, after_backward=lambda model: torch.nn.utils.clip_grad_value_(model.parameters(), 1))
    refuses(clamped, "clipped", optimizer_step="in-backward")
    refuses(recorded(wide, make=lambda every: torch.optim.Adam(list(every)[:9])), "not of the", optimizer_step="fused")
    refuses(recorded(models.densenet), "takes a list", checkpoint="*.features.*.denselayer2")
    refuses(recorded(models.resnet50), "changes an input in place", checkpoint="*.relu")
    base = recorded(models.unet, make=torch.optim.RMSprop)
    refuses(base, "is RMSprop", optimizer_step="fused")
    refuses(base, "no cross entropy of a linear layer", chunk_loss=4)

    def capped():
        model, loss = wide()
        model.loss_function = lambda logits, labels, **_: torch.nn.functional.cross_entropy(logits[0].tanh(), labels[0])
        return model, loss

    refuses(recorded(capped), "aten::tanh uses the logits", chunk_loss=4)

    def penalized():
        model, loss = wide()
        return model, lambda: torch.autograd.grad(loss(), model.lm_head.weight, create_graph=True)[0].sum()

    refuses(recorded(penalized), "keeps its graph", checkpoint="*.model.layers.0")


@pytest.mark.parametrize("name", ['a"\n{b}\\ #\u202e é', 'a"\\ #é', "{b}"])
def test_names_stay_text_in_the_code(name):
    def build():
        inner = [torch.nn.Sequential(*(torch.nn.Tanh() for _ in range(4)), torch.nn.Linear(64, 64)) for _ in range(3)]
        model = torch.nn.Sequential(torch.nn.Linear(64, 64))
        model.add_module(name, torch.nn.Sequential(*inner))
        return model, lambda: model(torch.ones(4096, 64)).sum()

    plan = layermem.plan(recorded(build), checkpoint=f"Sequential.{name}.*")
    assert plan.advice[0]["how"] in str(plan)
    assert error_of(plan, build) < 0.005


def test_fsdp2_and_a_sharded_optimizer_on_two_ranks():
    run(*torchrun(2), PROGRAMS / "what_ifs.py")
    errors = json.loads(Path("errors.json").read_text())
    print(errors)
    assert len(errors) == 7
    assert max(map(abs, errors.values())) < 0.005
