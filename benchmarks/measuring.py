"""What the benchmarks share."""

import argparse
import os
import platform
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

MIB = 1 << 20
Result = TypeVar("Result")


class Usage(NamedTuple):
    """Of a command and all its processes."""

    output: str
    seconds: float
    cpu_seconds: float
    most_resident: int


def usage_of(*command: object, cwd: str | Path | None = None, keep_output: bool = True) -> Usage:
    start = time.perf_counter()
    words, output = [str(word) for word in command], subprocess.PIPE if keep_output else subprocess.DEVNULL
    with subprocess.Popen(words, stdout=output, stderr=subprocess.STDOUT, text=True, cwd=cwd) as job:
        text = job.stdout.read() if job.stdout else ""
        _, job.returncode, used = os.wait4(job.pid, 0)
    if job.returncode != 0:
        raise SystemExit(f"{' '.join(words)} failed:\n{text}")
    return Usage(text, time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024)


def interleaved(rounds: int, measures: Mapping[str, Callable[[], Result]]) -> dict[str, list[Result]]:
    results: dict[str, list[Result]] = {name: [] for name in measures}
    for _ in range(rounds):
        for name, measure in measures.items():
            results[name].append(measure())
    return results


def median_added(values: Iterable[float], bare: Iterable[float]) -> float:
    return statistics.median(value - its for value, its in zip(values, bare, strict=True))


def parse_arguments(description: str | None, rounds: int) -> tuple[Path, int]:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("bin", type=Path, help="the build's bin directory")
    parser.add_argument("--rounds", type=int, default=rounds)
    arguments = parser.parse_args()
    return arguments.bin.resolve(), arguments.rounds


def print_head(rounds: int, note: str = "") -> None:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    processor = next((line.split(":")[1].strip() for line in lines if "model name" in line), platform.machine())
    print(
        f"\n{processor}; {note}medians of {rounds} rounds\n\n| Measure | Target | Measured | Met |\n|---|---|---|---|"
    )


def print_row(measure: str, target: str, measured: str, is_met: bool | None) -> None:
    print(
        f"| {measure} | {target} | {measured} | {'' if is_met is None else 'yes' if is_met else '**no**'} |", flush=True
    )
