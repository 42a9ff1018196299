"""What the scenes of this folder share. Each is played in a forked child, which has a heap of its own."""

import importlib
import os
import sys
import traceback

import layermem
import torch
from layermem._torch import holdings
from torch import nn

holdings.SECONDS = 60  # so that what a search finds does not depend on the machine


def mlp(width=256, depth=2):
    return nn.Sequential(*(part for _ in range(depth) for part in (nn.Linear(width, width), nn.Tanh())))


def sgd(model):
    return torch.optim.SGD(model.parameters(), lr=1e-3)


def update(optimizer, loss):
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def llama(**shape):
    import transformers

    small = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2, "num_hidden_layers": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**{**small, "vocab_size": 256, **shape}))


def play(scenes):
    """Each argument is NAME, NAME-fixed or NAME-SEED. It is also the folder for the profile and standard error."""
    importlib.import_module("torch._dynamo")  # an optimizer would, in each child
    if any("transformers" in (scenes[word.partition("-")[0]].__doc__ or "") for word in sys.argv[1:]):
        llama()
    for word in sys.argv[1:]:
        if (child := os.fork()) == 0:
            os._exit(_play_one(scenes, word))
        if os.waitpid(child, 0)[1] != 0:
            sys.exit(f"{word} failed")


def _play_one(scenes, word):
    name, _, form = word.partition("-")
    os.mkdir(word)
    errors = os.dup(2)
    os.dup2(os.open(f"{word}/stderr", os.O_WRONLY | os.O_CREAT), 2)
    torch.manual_seed(int(form) if form.isdigit() else 0)
    try:
        with layermem.profile(output=word):
            scenes[name](*[form == "fixed"][: scenes[name].__code__.co_argcount])
    except Exception:
        os.write(errors, traceback.format_exc().encode())
        return 1
    return 0
