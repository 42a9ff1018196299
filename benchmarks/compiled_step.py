"""Measures what layermem adds to a step under Inductor. Bare steps run code that was compiled with nothing recorded."""

import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import layermem
import torch
from measuring import interleaved, median_added, parse_arguments, print_head, print_row
from step_time import Load, gpt2, resnet

STEPS = 5


def measure(title: str, load: Callable[[], Load], rounds: int) -> None:
    model, loss = load()
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    # Dynamo keeps a graph for each code object.
    bare, followed = torch.compile(lambda: loss()), torch.compile(lambda: loss())

    def seconds_a_step(forward: Callable[[], Any]) -> float:
        times = []
        for _ in range(2 + STEPS):
            start = time.thread_time()
            optimizer.zero_grad()
            forward().backward()
            optimizer.step()
            times.append(time.thread_time() - start)
        return statistics.median(times[2:])

    def recorded() -> float:
        with tempfile.TemporaryDirectory() as scratch, layermem.profile(model, optimizer, output=scratch) as profile:
            seconds = seconds_a_step(followed)
        if notices := profile.report().to_dict()["ranks"][0]["notices"]:
            raise RuntimeError(notices)
        return seconds

    times = interleaved(rounds, {"bare": lambda: seconds_a_step(bare), "layermem": recorded})
    step = statistics.median(times["bare"])
    ratio = 1 + median_added(times["layermem"], times["bare"]) / step
    print_row(f"Compiled step: {title}", "1.02", f"{ratio:.3f} of {step * 1000:.0f} ms", ratio <= 1.02)


def main() -> None:
    _, rounds = parse_arguments(__doc__, 25)
    torch.set_num_threads(1)
    print_head(rounds, f"PyTorch {torch.__version__}; ")
    measure("GPT-2", gpt2, rounds)
    measure("ResNet-18", resnet, rounds)


if __name__ == "__main__":
    main()
