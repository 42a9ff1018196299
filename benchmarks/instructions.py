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

# The heartbeat goes by the clock, so that is slowed down about as much as callgrind slows the job.
COUNTER = """#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
#include <valgrind/callgrind.h>
int clock_gettime(clockid_t clock, struct timespec* now) {
  const int result = syscall(SYS_clock_gettime, clock, now);
  const long slow = (now->tv_sec * 1000000000 + now->tv_nsec) / 200;
  if (clock == CLOCK_MONOTONIC || clock == CLOCK_MONOTONIC_COARSE)
    *now = (struct timespec){slow / 1000000000, slow % 1000000000};
  return result;
}
void start(void) { CALLGRIND_START_INSTRUMENTATION; CALLGRIND_ZERO_STATS; }
void stop(const char* name) { CALLGRIND_DUMP_STATS_AT(name); CALLGRIND_STOP_INSTRUMENTATION; }
"""
TOOLS = ["bare", "no sites", "layermem", "torch.profiler"]
# A target; steps of warm-up; and layermem's counted steps, which include a save of the profile. GPT-2 has few events,
# and is slow to emulate.
MODELS = {"200 tiny layers": (1.08, 5, 20), "A narrow transformer": (1.08, 5, 20), "GPT-2": (1.02, 3, 1)}


def steps_of(title: str, tool: str) -> int:
    return MODELS[title][2] if tool in ("no sites", "layermem") else 1


def count(scratch: str) -> None:
    import torch
    from step_time import LOADS, running

    torch.set_num_threads(1)
    counter = ctypes.CDLL(f"{scratch}/counter.so")
    gc.disable()
    for title, (_, warm_up, _) in MODELS.items():
        model, loss = LOADS[title]()
        optimizer = torch.optim.Adam(model.parameters())
        for tool in TOOLS:
            with running(tool, model, optimizer):
                for step in range(warm_up + steps_of(title, tool)):
                    if step == warm_up:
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
        variables = {"PYTHONHASHSEED": "0", "LD_PRELOAD": f"{scratch}/counter.so"}
        subprocess.run([*callgrind, sys.executable, __file__, scratch], env=os.environ | variables, check=True)
        for dump in Path(scratch).glob("out.*"):
            if found := re.search(r"Request: ([^,]+), ([\w .]+)$.*^totals: (\d+)", dump.read_text(), re.M | re.S):
                counts[found[1], found[2]] = int(found[3]) / steps_of(found[1], found[2])
    for title, (target, _, _) in MODELS.items():
        bare = counts[title, "bare"]
        ratios = {tool: counts[title, tool] / bare for tool in TOOLS[1:]}
        measured = (
            ", ".join(f"{tool} {ratio:.3f}" for tool, ratio in ratios.items()) + f"; bare {bare / 1e6:.1f} million"
        )
        print_row(f"Instructions: {title}", str(target), measured, ratios["layermem"] <= target)


if __name__ == "__main__":
    count(sys.argv[1]) if sys.argv[1:] else main()
