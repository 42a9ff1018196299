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

    def recorded(forward: Callable[[], Any]) -> float:
        with tempfile.TemporaryDirectory() as scratch, layermem.profile(model, optimizer, output=scratch) as profile:
            seconds = seconds_a_step(forward)
        if forward is followed and (notices := profile.report().to_dict()["ranks"][0]["notices"]):
            raise RuntimeError(notices)
        return seconds

    times = interleaved(
        rounds,
        {"bare": lambda: seconds_a_step(bare), "one row": lambda: recorded(bare), "layers": lambda: recorded(followed)},
    )
    step = statistics.median(times["bare"])
    ratio, of_layers = (median_added(times["layers"], times[other]) / step for other in ("bare", "one row"))
    measured = f"{1 + ratio:.3f} of {step * 1000:.0f} ms, of which {of_layers:.3f} is for telling the layers apart"
    print_row(f"Compiled step: {title}", "1.02", measured, ratio <= 0.02)


def main() -> None:
    _, rounds = parse_arguments(__doc__, 25)
    torch.set_num_threads(1)
    print_head(rounds, f"PyTorch {torch.__version__}; ")
    measure("GPT-2", gpt2, rounds)
    measure("ResNet-18", resnet, rounds)


if __name__ == "__main__":
    main()
