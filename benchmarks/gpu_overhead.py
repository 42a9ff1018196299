"""Measures a GPU's step time under layermem and its peers, as a ratio to the bare step, in interleaved rounds."""

import argparse
import contextlib
import faulthandler
import functools
import gc
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

import layermem
import torch
import torch._dynamo  # which each process's first optimizer would import
from gpu_calls import print_call_times
from layermem._torch import build
from measuring import interleaved
from torch import nn

# The second bare process shows how far two equal ones differ.
TOOLS = ["bare", "layermem", "layermem --cupti", "_record_memory_history", "torch.profiler", "bare, again"]
WARM_UP_STEPS, MOST_SECONDS = 3, 60
Load = Callable[[bool], tuple[nn.Module, torch.Tensor]]  # a model and its batch


def tiny_layers(rehearse: bool) -> tuple[nn.Module, torch.Tensor]:
    layers = (layer for _ in range(2 if rehearse else 200) for layer in (nn.Linear(64, 64), nn.ReLU()))
    return nn.Sequential(*layers), torch.randn(8, 64)


def transformer(rehearse: bool) -> tuple[nn.Module, torch.Tensor]:
    layers = (nn.TransformerEncoderLayer(2048, 16, 8192, 0.0, batch_first=True) for _ in range(1 if rehearse else 4))
    return nn.Sequential(*layers).bfloat16(), torch.randn(1 if rehearse else 32, 512, 2048, dtype=torch.bfloat16)


@contextlib.contextmanager
def running(
    tool: str, model: nn.Module, optimizer: torch.optim.Optimizer, steps: int, rehearse: bool
) -> Iterator[None]:
    """Each peer records what it needs to say who allocated what, with its defaults."""
    if tool.startswith("layermem"):
        with tempfile.TemporaryDirectory() as scratch:
            with layermem.profile(model, optimizer, output=scratch):
                yield
            rank = layermem.load(scratch).to_dict()["ranks"][0]
        sources = sorted(rank["spaces"]["cuda:0"]["sources"])
        if (rank["steps"], sources) != (steps, ["cupti", "torch"] if "cupti" in tool else ["torch"]):
            raise RuntimeError(f"{tool} recorded {rank['steps']} of {steps} steps, from {sources}: {rank['notices']}")
    elif tool == "_record_memory_history":
        torch.cuda.memory._record_memory_history()
        yield
        torch.cuda.memory._record_memory_history(None)
    elif tool == "torch.profiler":
        activities = [torch.profiler.ProfilerActivity.CPU] if rehearse else None  # CUPTI needs a real driver
        with torch.profiler.profile(activities=activities, profile_memory=True):
            yield
    else:
        yield


def seconds_a_step(load: Load, tool: str, rehearse: bool) -> float:
    if "cupti" in tool:
        os.environ["LAYERMEM_CUPTI"] = "1"
    with torch.device("cuda"):
        model, batch = load(rehearse)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def train(steps: int) -> float:
        for _ in range(steps):
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
        torch.cuda.synchronize()
        return time.perf_counter()

    steps = 1 if rehearse else 10
    with running(tool, model, optimizer, WARM_UP_STEPS + steps, rehearse):
        start = train(WARM_UP_STEPS)
        return (train(steps) - start) / steps


def measure(*arguments: Any) -> float:
    """A process that hangs says where, and ends. One that is done leaves the GPU's memory to the others."""
    faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)
    try:
        return seconds_a_step(*arguments)
    finally:
        gc.collect()
        torch.cuda.empty_cache()
        faulthandler.cancel_dump_traceback_later()


def attempt(process: ProcessPoolExecutor, *arguments: Any) -> float | None:
    """One tool's failure must not cost the others' figures."""
    try:
        return process.submit(measure, *arguments).result()
    except Exception:
        traceback.print_exc()
        return None


def print_ratios(title: str, results: dict[str, list[float | None]]) -> None:
    print(f"\n| {title} | Step, ms | Ratio to bare: median | Lowest | Highest |\n|---|--:|--:|--:|--:|")
    for tool, rounds in results.items():
        pairs = [(its, bare) for its, bare in zip(rounds, results["bare"], strict=True) if its and bare]
        if not pairs:
            print(f"| {tool} | failed | | | |", flush=True)
            continue
        ratios, step = [its / bare for its, bare in pairs], statistics.median(its for its, _ in pairs)
        figures = (1000 * step, statistics.median(ratios), min(ratios), max(ratios))
        print(f"| {tool} | {' | '.join(f'{each:.2f}' for each in figures)} |", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--rehearse", action="store_true", help="one tiny round that the stand-ins can run")
    arguments = parser.parse_args()
    rounds = 1 if arguments.rehearse else arguments.rounds
    if arguments.rehearse:
        torch.backends.cuda.enable_cudnn_sdp(False)
        print("This is a rehearsal, and its times mean nothing.")
    with ThreadPoolExecutor() as threads:
        list(threads.map(build.library, [build.MAIN, build.CUDA]))
    # A tool leaves hooks behind when it stops, so each has its own process. This one must not start CUDA.
    processes = {tool: ProcessPoolExecutor(1, multiprocessing.get_context("fork")) for tool in TOOLS}
    if error := processes["bare, again"].submit(print_call_times).exception():
        traceback.print_exception(error)
    passed = error is None
    print(f"\nPyTorch {torch.__version__}; rounds: {rounds}", flush=True)
    for title, load in [("Launch-bound: 200 tiny layers", tiny_layers), ("Compute-bound: a transformer", transformer)]:
        measures = {
            tool: functools.partial(attempt, process, load, tool, arguments.rehearse)
            for tool, process in processes.items()
        }
        results = interleaved(rounds, measures)
        print_ratios(title, results)
        passed &= all(map(all, results.values()))
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
