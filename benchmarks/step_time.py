"""Measures PyTorch's step time under layermem and its peers, as a ratio to the bare step, in interleaved rounds."""

import argparse
import contextlib
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import layermem
import memray
import torch
import torchvision
import transformers
from compare import processor
from layermem._torch import build
from torch import nn
from torch.distributed._tools.mem_tracker import MemTracker

TOOLS = ["layermem", "MemTracker", "torch.profiler", "memray"]
WARM_UP_STEPS, SECONDS = 3, 1.0
Load = tuple[nn.Module, Callable[[], Any]]  # a model, and its loss


def resnet() -> Load:
    model, images = torchvision.models.resnet18(), torch.randn(8, 3, 64, 64)
    return model, lambda: model(images).square().mean()


def gpt2() -> Load:
    library: Any = transformers
    config = library.GPT2Config(n_layer=4, n_embd=128, n_head=4, vocab_size=1000, bos_token_id=0, eos_token_id=0)
    model, tokens = library.GPT2LMHeadModel(config), torch.randint(1000, (4, 64))
    model.loss_type = "ForCausalLM"
    return model, lambda: model(tokens, labels=tokens).loss


def tiny_layers() -> Load:
    model = nn.Sequential(*(layer for _ in range(200) for layer in (nn.Linear(64, 64), nn.ReLU())))
    batch = torch.randn(8, 64)
    return model, lambda: model(batch).square().mean()


@contextlib.contextmanager
def running(tool: str, model: nn.Module, optimizer: torch.optim.Optimizer) -> Iterator[Callable[[], None]]:
    """Gives what the tool needs after each step."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as stack:
        after_step: Callable[[], None] = lambda: None  # noqa: E731
        if tool == "layermem":
            stack.enter_context(layermem.profile(model, optimizer, output=scratch))
        elif tool == "MemTracker":
            tracker = stack.enter_context(MemTracker())
            tracker.track_external(model, optimizer)
            after_step = tracker.reset_mod_stats
        elif tool == "torch.profiler":
            cpu = torch.profiler.ProfilerActivity.CPU
            stack.enter_context(torch.profiler.profile(activities=[cpu], profile_memory=True))
        elif tool == "memray":
            stack.enter_context(memray.Tracker(f"{scratch}/capture"))
        yield after_step
        if tool == "layermem" and layermem.load(scratch).to_dict()["ranks"][0]["steps"] <= WARM_UP_STEPS:
            raise RuntimeError("layermem did not record the steps")


def seconds_a_step(load: Callable[[], Load], tool: str) -> float:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # the peers log there; an exception still reaches the parent
    torch.manual_seed(0)
    model, loss = load()
    optimizer = torch.optim.Adam(model.parameters())
    ends: list[float] = []
    with running(tool, model, optimizer) as after_step:
        while len(ends) <= WARM_UP_STEPS or ends[-1] - ends[WARM_UP_STEPS - 1] < SECONDS:
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()
            after_step()
            ends.append(time.perf_counter())
    return (ends[-1] - ends[WARM_UP_STEPS - 1]) / (len(ends) - WARM_UP_STEPS)


def in_a_new_process(load: Callable[[], Load], tool: str) -> float:
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(seconds_a_step, (load, tool))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    arguments = parser.parse_args()
    rounds, tools = arguments.rounds, arguments.tools
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # the deep model's gradients vanish, and would make every step slow
    build.library()
    print(f"{processor()}; PyTorch {torch.__version__}; one thread; medians of {rounds} rounds\n")
    print(f"| Model | Bare step, ms | {' | '.join(tools)} |\n|---|{'--:|' * (1 + len(tools))}")
    for title, load in [("ResNet-18", resnet), ("GPT-2", gpt2), ("400 tiny layers", tiny_layers)]:
        load()  # imports what it needs, once
        times = [{tool: in_a_new_process(load, tool) for tool in ["bare", *tools]} for _ in range(rounds)]
        bare = statistics.median(round_["bare"] for round_ in times)
        ratios = (f"{statistics.median(round_[tool] / round_['bare'] for round_ in times):.2f}" for tool in tools)
        print(f"| {title} | {bare * 1000:.0f} | {' | '.join(ratios)} |", flush=True)


if __name__ == "__main__":
    main()
