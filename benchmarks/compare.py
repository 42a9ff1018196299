#!/usr/bin/env python3
"""Measures what layermem and heaptrack add to one allocation and free, in interleaved rounds."""

import argparse
import json
import os
import platform
import resource
import statistics
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    """CPU time for each pair, in nanoseconds."""

    in_all: float  # every process of the command, from start to exit: heaptrack settles in a second one
    in_program: float  # the measured loop, on all the program's threads


def cpu_seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(command: list[str], environment: dict[str, str], scratch: Path) -> Cost:
    output = scratch / "result.json"
    before = cpu_seconds_of_children()
    subprocess.run(
        [*command, f"--benchmark_out={output}"], check=True, capture_output=True, cwd=scratch, env=environment
    )
    seconds = cpu_seconds_of_children() - before
    result = json.loads(output.read_text())["benchmarks"][0]
    return Cost(seconds * 1e9 / result["iterations"], result["cpu_time"])


def check_that_the_load_was_recorded(layermem: str, scratch: Path) -> None:
    report = subprocess.run([layermem, "report", "--format", "json"], check=True, capture_output=True, cwd=scratch)
    rank = json.loads(report.stdout)["ranks"][0]
    # 10,000 blocks of 9.4 kB on average are live.
    if rank["state"] != "finished" or rank["quality"]["dropped_events"] or rank["spaces"]["host"]["peak_bytes"] < 9e7:
        raise SystemExit("compare.py: layermem did not record the whole load")


def compare(title: str, binaries: Path, environment: dict[str, str], rounds: int) -> None:
    layermem, load = str(binaries / "layermem"), str(binaries / "allocation_load")
    commands = [[load], [layermem, "run", "--malloc", "--min-block", "0", "--", load], ["heaptrack", load]]
    costs: list[list[Cost]] = []
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as scratch:
            costs.append([measure(command, environment, Path(scratch)) for command in commands])
            check_that_the_load_was_recorded(layermem, Path(scratch))

    for field, scope in enumerate(["all processes", "the program alone"]):
        bare = statistics.median(round_[0][field] for round_ in costs)
        ours, theirs = (statistics.median(round_[i][field] - round_[0][field] for round_ in costs) for i in (1, 2))
        print(f"| {title} | {scope} | {bare:.0f} | {ours:.0f} | {theirs:.0f} | 1/{theirs / ours:.1f} |", flush=True)


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.machine())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bin", type=Path, help="the build's bin directory")
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    print(f"{processor()}; ns of CPU time for each pair; medians of {arguments.rounds} rounds\n")
    print("| Load | CPU time of | Bare | layermem adds | heaptrack adds | Ratio |\n|---|---|--:|--:|--:|--:|")
    for title, variables in [("one thread", {}), ("with an idle thread", {"ALLOCATION_LOAD_IDLE_THREAD": "1"})]:
        compare(title, arguments.bin.resolve(), {**os.environ, **variables}, arguments.rounds)


if __name__ == "__main__":
    main()
