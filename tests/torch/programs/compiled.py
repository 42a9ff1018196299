"""compiled.py MODEL...: three steps of each under Inductor. Prints what layermem must not change."""

import hashlib
import itertools
import json
import sys

import torch
import torch.utils.cpp_extension  # imported inside a compile, as 2.11 does, it leaves that one's tensors in a cycle
from torch import nn
from torch._dynamo.utils import counters
from torch._inductor.graph import GraphLowering


def language_model(kind, **shape):
    import transformers

    config = transformers.AutoConfig.for_model(kind, vocab_size=256, use_cache=False, num_hidden_layers=2, **shape)
    ids = torch.randint(256, (4, 128))
    return transformers.AutoModelForCausalLM.from_config(config), lambda model: model(input_ids=ids, labels=ids).loss


def resnet():
    import torchvision

    images = torch.randn(32, 3, 64, 64)
    return torchvision.models.resnet18(num_classes=10), lambda model: model(images).square().mean()


class Small(nn.Module):
    def __init__(self, names):
        super().__init__()
        for name, part in zip(names, (nn.Linear(8, 512), nn.Tanh(), nn.Linear(512, 256), nn.Sigmoid()), strict=True):
            self.add_module(name, part)

    def forward(self, x):
        for part in self.children():
            x = part(x)
        return x.sum()


MODELS = {
    "llama": lambda: language_model("llama", hidden_size=64, intermediate_size=256, num_attention_heads=2),
    "gpt2": lambda: language_model("gpt2", n_embd=64, n_head=2, n_positions=128),
    "resnet": resnet,
    "small": lambda: (Small("abcd"), lambda model: model(torch.ones(256, 8))),
    "renamed": lambda: (Small("wxyz"), lambda model: model(torch.ones(256, 8))),
}


def digest(parts):
    return hashlib.sha256(b"".join(parts)).hexdigest()


def play(name):
    torch.manual_seed(0)
    model, loss_of = MODELS[name]()
    compiled, optimizer, losses = torch.compile(model), torch.optim.SGD(model.parameters(), lr=0.01), []

    def step():
        optimizer.zero_grad()
        loss = loss_of(compiled)
        loss.backward()
        optimizer.step()
        losses.append(loss.item().hex())

    step()
    step()
    optimizer.zero_grad()
    with torch.autograd.profiler.profile(profile_memory=True) as profiler:
        step()
    changes = [event for event in profiler.kineto_results.events() if event.name() == "[memory]"]
    changes.sort(key=lambda event: event.start_ns())
    gradients = {}
    for path, parameter in model.named_parameters():
        layer = f"{type(model).__name__}.{path.rpartition('.')[0]}"
        gradients[layer] = gradients.get(layer, 0) + parameter.grad.nbytes
    kept.append(model)
    return {
        "losses": losses,
        "gradients": digest(parameter.grad.numpy().tobytes() for parameter in model.parameters()),
        "gradient_bytes": gradients,
        "rise": max(itertools.accumulate(event.nbytes() for event in changes)),
    }


sources, kept = [], []
GraphLowering.save_output_code = sources.append
results = {name: play(name) for name in sys.argv[1:]}
same = {"results": results, "code": digest(source.encode() for source in sources), "graphs": len(sources)}
print(json.dumps({"same": same, "compiles": counters["inductor"]["fxgraph_cache_miss"]}))
