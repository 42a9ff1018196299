"""Counts the instructions that sites add to PyTorch's allocations and steps. It starts itself again under callgrind."""

import contextlib
import ctypes
import gc
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from measuring import print_row

COUNTER = """#include <valgrind/callgrind.h>
void start(void) { CALLGRIND_START_INSTRUMENTATION; CALLGRIND_ZERO_STATS; }
void stop(const char* name) { CALLGRIND_DUMP_STATS_AT(name); CALLGRIND_STOP_INSTRUMENTATION; }
"""
TOOLS = ["bare", "no sites", "sites"]
TENSORS = 2000


def count(scratch: str) -> None:
    import layermem
    import torch
    from step_time import Load, gpt2, tiny_layers

    def allocations(make: Callable[[], object]) -> Callable[[], None]:
        def work() -> None:
            for _ in range(TENSORS):
                make()

        return work

    def steps(load: Load) -> Callable[[], None]:
        optimizer = torch.optim.Adam(load[0].parameters())

        def work() -> None:
            optimizer.zero_grad()
            load[1]().backward()
            optimizer.step()

        return work

    torch.set_num_threads(1)
    counter, storage = ctypes.CDLL(f"{scratch}/counter.so"), torch.empty(1).untyped_storage()
    loads: dict[str, Callable[[], Callable[[], None]]] = {
        "storage": lambda: allocations(lambda: (storage.resize_(64), storage.resize_(0))),
        "empty": lambda: allocations(lambda: torch.empty(16)),
        "tiny": lambda: steps(tiny_layers()),
        "gpt2": lambda: steps(gpt2()),
    }
    gc.disable()
    for name, load in loads.items():
        work = load()
        for tool in TOOLS:
            profile = layermem.profile(output=f"{scratch}/profiles", sites=tool == "sites")
            with contextlib.nullcontext() if tool == "bare" else profile:
                work()
                counter.start()
                work()
                counter.stop(f"{name}, {tool}".encode())
        del work, profile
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
            if found := re.search(r"Client Request: (\w+), ([\w ]+)$.*^totals: (\d+)", dump.read_text(), re.M | re.S):
                counts[found[1], found[2]] = int(found[3])
    for name, title in [("storage", "an allocation alone"), ("empty", "torch.empty, with its operator")]:
        bare, without, sites = (counts[name, tool] // TENSORS for tool in TOOLS)
        print_row(f"Sites: {title}", "100 ns", f"{sites - without} instructions; {bare}, {without}, {sites}", None)
    for name, title in [("gpt2", "GPT-2"), ("tiny", "200 tiny layers")]:
        bare, without, sites = (counts[name, tool] for tool in TOOLS)
        share = (sites - without) / bare
        target, is_met = ("2%", share <= 0.02) if name == "gpt2" else ("", None)
        print_row(f"Sites: a step of {title}", target, f"{share:.1%}; {bare:,}, {without:,}, {sites:,}", is_met)


if __name__ == "__main__":
    count(sys.argv[1]) if sys.argv[1:] else main()
