"""Counts the instructions of a steady PyTorch step under each tool. It starts itself again under callgrind."""

import ctypes
import gc
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import print_row

COUNTER = """#include <valgrind/callgrind.h>
void start(void) { CALLGRIND_START_INSTRUMENTATION; CALLGRIND_ZERO_STATS; }
void stop(const char* name) { CALLGRIND_DUMP_STATS_AT(name); CALLGRIND_STOP_INSTRUMENTATION; }
"""
WARM_UP_STEPS = 5
# layermem's steps are enough to include a save of the profile, for the two models with many events.
STEPS = {"bare": 2, "no sites": 24, "layermem": 24, "torch.profiler": 2}
TARGETS = {"200 tiny layers": 1.08, "A narrow transformer": 1.08, "GPT-2": 1.02}


def count(scratch: str) -> None:
    import torch
    from step_time import LOADS, running

    torch.set_num_threads(1)
    counter = ctypes.CDLL(f"{scratch}/counter.so")
    gc.disable()
    for title in TARGETS:
        model, loss = LOADS[title]()
        optimizer = torch.optim.Adam(model.parameters())
        for tool, steps in STEPS.items():
            with running(tool, model, optimizer):
                for step in range(WARM_UP_STEPS + steps):
                    if step == WARM_UP_STEPS:
                        counter.start()
                    optimizer.zero_grad()
                    loss().backward()
                    optimizer.step()
                counter.stop(f"{title}, {tool}".encode())
        del model, loss, optimizer
        gc.collect()


def main() -> None:
    from layermem._torch import build

    build.library()
    counts = {}
    with tempfile.TemporaryDirectory() as scratch:
        compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", f"{scratch}/counter.so"]
        subprocess.run(compiler, input=COUNTER, text=True, check=True)
        callgrind = ["valgrind", "-q", "--tool=callgrind", "--instr-atstart=no", f"--callgrind-out-file={scratch}/out"]
        subprocess.run(
            [*callgrind, sys.executable, __file__, scratch], env={**os.environ, "PYTHONHASHSEED": "0"}, check=True
        )
        for dump in Path(scratch).glob("out.*"):
            if found := re.search(r"Request: ([^,]+), ([\w .]+)$.*^totals: (\d+)", dump.read_text(), re.M | re.S):
                counts[found[1], found[2]] = int(found[3]) / STEPS[found[2]]
    for title, target in TARGETS.items():
        bare = counts[title, "bare"]
        ratios = {tool: counts[title, tool] / bare for tool in STEPS if tool != "bare"}
        measured = (
            ", ".join(f"{tool} {ratio:.3f}" for tool, ratio in ratios.items()) + f"; bare {bare / 1e6:.1f} million"
        )
        print_row(f"Instructions: {title}", str(target), measured, ratios["layermem"] <= target)


if __name__ == "__main__":
    count(sys.argv[1]) if sys.argv[1:] else main()
