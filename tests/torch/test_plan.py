"""Plans for real models, against their real runs. docs/reference/planning.md has the errors that these print."""

import gc
import json

import layermem
import pytest
import torch
import torchvision
import transformers
from profiles import MIB, Rank, run


def resnet(batch):
    model = torchvision.models.resnet18()
    return model, lambda: model(torch.randn(batch, 3, 64, 64)).square().mean()


def gpt2(batch=4, length=64, attention="sdpa"):
    sizes = {"n_layer": 4, "n_embd": 128, "n_head": 4, "vocab_size": 1000}
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, attn_implementation=attention))
    tokens = torch.randint(1000, (batch, length))
    return model, lambda: model(tokens, labels=tokens).loss


def recorded(build, tag, value):
    gc.collect()
    model, loss = build(value)
    optimizer = torch.optim.Adam(model.parameters())
    with layermem.profile(model, optimizer, output=f"{tag}{value}", tags={tag: value}):
        for _ in range(2):
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()
    return f"{tag}{value}"


@pytest.mark.parametrize(
    ("build", "tag", "values"),
    [
        (resnet, "batch", (4, 8, 64)),
        (gpt2, "batch", (4, 8, 64)),
        (lambda length: gpt2(4, length, "eager"), "length", (32, 48, 64, 256)),
    ],
)
def test_the_peak_and_its_layer_are_those_of_the_real_run(build, tag, values):
    *runs, last = (recorded(build, tag, value) for value in values)
    plan, real = layermem.plan(*runs, set={tag: values[-1]}), Rank(last)
    print(f"{tag}: {real.peak / MIB:.1f} MiB, error {plan.peak_bytes - real.peak:+} B")
    assert plan.peak_bytes == real.peak
    host = plan.to_dict()["ranks"][0]["spaces"]["host"]
    assert host["peak_at"] == real.host["peak_at"]
    assert {layer["name"]: layer["tensors"] for layer in host["layers"]} == {
        name: layer["tensors"] for name, layer in real.layers.items()
    }


def test_python_answers_as_the_command_does():
    def linear(batch):
        model = torch.nn.Linear(64, 64)
        return model, lambda: model(torch.ones(batch, 64)).sum()

    runs = [recorded(linear, "batch", batch) for batch in (256, 512)]
    plan = layermem.plan(runs, fit=64 << 30, vary="batch", margin="1GiB", top=3)
    question = ["layermem", "plan", *runs, "--fit=64GiB", "--vary=batch", "--margin=1GiB", "--top=3"]
    assert plan.to_dict() == json.loads(run(*question, "--format=json").stdout)
    assert f"{plan}\n" == run(*question).stdout
    assert plan.fits
    assert plan.need_bytes <= 63 << 30 < layermem.plan(*runs, set=f"batch={plan.value + 1}").need_bytes
    assert plan.to_pandas()["predicted"].all()
    assert "Predicted" in plan._repr_html_()
    for wrong, cause in [({"grid": (2, 2, 2)}, "no shard"), ({"set": {}}, "one tag"), ({"set": {"n": 1}}, "no tag")]:
        with pytest.raises(layermem.Error, match=cause):
            layermem.plan(*runs, **wrong)
