#!/usr/bin/env python3
"""Measures what layermem and heaptrack add to one allocation and free, in interleaved rounds."""

import argparse
import json
import platform
import statistics
import subprocess
import tempfile
from pathlib import Path


def nanoseconds_per_pair(prefix: list[str], load: Path, scratch: Path) -> float:
    """The CPU time of the load's own process, on all its threads."""
    result = scratch / "result.json"
    subprocess.run([*prefix, str(load), f"--benchmark_out={result}"], check=True, capture_output=True, cwd=scratch)
    return float(json.loads(result.read_text())["benchmarks"][0]["cpu_time"])


def check_that_every_pair_was_recorded(layermem: Path, scratch: Path) -> None:
    report = subprocess.run([layermem, "report", "--format", "json"], check=True, capture_output=True, cwd=scratch)
    rank = json.loads(report.stdout)["ranks"][0]
    # 10,000 blocks of 9.4 kB on average are live.
    if rank["state"] != "finished" or rank["quality"]["dropped_events"] or rank["spaces"]["host"]["peak_bytes"] < 9e7:
        raise SystemExit("compare.py: layermem did not record the whole load")


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), platform.machine())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bin", type=Path, help="the build's bin directory")
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()
    layermem, load = (arguments.bin.resolve() / name for name in ("layermem", "allocation_load"))
    prefixes = {
        "no profiler": [],
        "layermem": [str(layermem), "run", "--malloc", "--min-block", "0", "--"],
        "heaptrack": ["heaptrack"],
    }

    times: dict[str, list[float]] = {name: [] for name in prefixes}
    for _ in range(arguments.rounds):
        with tempfile.TemporaryDirectory() as scratch:
            for name, prefix in prefixes.items():
                times[name].append(nanoseconds_per_pair(prefix, load, Path(scratch)))
            check_that_every_pair_was_recorded(layermem, Path(scratch))

    medians = {name: statistics.median(values) for name, values in times.items()}
    added = {name: median - medians["no profiler"] for name, median in medians.items()}
    print(f"{processor()}; median of {arguments.rounds} rounds\n")
    print("| Profiler | ns a pair | Range | Added, ns |\n|---|--:|--:|--:|")
    for name, values in times.items():
        print(f"| {name} | {medians[name]:.1f} | {min(values):.1f} to {max(values):.1f} | {added[name]:.1f} |")
    print(f"\nlayermem adds 1/{added['heaptrack'] / added['layermem']:.1f} of what heaptrack adds.")


if __name__ == "__main__":
    main()
