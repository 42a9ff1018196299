"""What layermem, memray and heaptrack add to a native program, in time and in memory."""

import functools
import json
import re
import statistics
import sys
import tempfile
from pathlib import Path

from measuring import MIB, Usage, interleaved, median_added, parse_arguments, print_head, print_row, usage_of

PAIRS, LARGEST, MILLION = 3_000_000, 1 << 16, 1_000_000
TIME = ["/usr/bin/time", "--format=resident %M"]  # a child of Python's would start with Python's size
IN_PYTHON = """
import contextlib, ctypes, sys, memray
tool, library, *numbers = sys.argv[1:]
load = ctypes.CDLL(library).allocation_load
with memray.Tracker("capture") if tool == "memray" else contextlib.nullcontext():
    load(*map(int, numbers))
"""


def run_load(binaries: Path, tool: str, live: int = 10_000, threads: int = 1, largest: int = LARGEST) -> Usage:
    program = binaries / "allocation_load"
    in_python = [sys.executable, "-c", IN_PYTHON, tool, binaries.parent / "lib/liballocation_load_library.so"]
    recorded = [binaries / "layermem", "run", "--malloc", "--min-block", "0"]
    commands: dict[str, list[object]] = {
        "bare": [program],
        "layermem": [*recorded, "--no-sites", "--", program],
        "sites": [*recorded, "--", program],
        "heaptrack": ["heaptrack", program],
    }
    with tempfile.TemporaryDirectory() as scratch:
        usage = usage_of(*TIME, *commands.get(tool, in_python), live, threads, PAIRS, largest, cwd=scratch)
        if tool in ("layermem", "sites"):
            report = usage_of(binaries / "layermem", "report", "--format=json", cwd=scratch).output
            rank = json.loads(report)["ranks"][0]
            if rank["quality"]["dropped_events"] or rank["spaces"]["host"]["peak_bytes"] < live * largest / 8:
                raise SystemExit("layermem did not record the whole load")
    return usage


def in_all(usage: Usage) -> float:
    """Nanoseconds for each pair, of every process from start to exit."""
    return usage.cpu_seconds * 1e9 / PAIRS


def in_loop(usage: Usage) -> float:
    return float(re.findall(r"^ns (.*)", usage.output, re.MULTILINE)[0])


def run_hooks(binaries: Path) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        usage_of(binaries / "hooks", "--benchmark_out=out.json", cwd=scratch)
        results = json.loads(Path(scratch, "out.json").read_text())["benchmarks"]
    return {result["name"].split("/")[0]: result["cpu_time"] for result in results}


def print_example(binaries: Path, pair: float, hooks: dict[str, float]) -> None:
    """The clock cannot resolve 2% of a step. Every allocation is costed as a followed one."""

    def run(steps: int, *tool: object) -> Usage:
        return usage_of(*tool, binaries / "distconv", "--steps", steps, "--report", "none", cwd=scratch)

    with tempfile.TemporaryDirectory() as scratch:
        few, more = (int(re.findall(r"\sallocations:\s+(\d+)", run(steps, "heaptrack").output)[0]) for steps in (1, 3))
        run(3, binaries / "layermem", "run", "--malloc", "--")
        rank = json.loads(usage_of(binaries / "layermem", "report", "--format=json", cwd=scratch).output)["ranks"][0]
        step = (run(6).cpu_seconds - run(1).cpu_seconds) * 1e9 / 5
    pairs = (more - few) // 2
    calls = sum(p["calls"] for layer in rank["spaces"]["host"]["layers"] for p in layer["phases"].values()) // 3
    ratio = 1 + (pairs * pair + calls * hooks["enter_and_exit"] + hooks["end_of_a_step"]) / step
    counts = f"{pairs:,} pairs, {calls} calls and a step's end of {hooks['end_of_a_step'] / 1000:.0f} µs"
    print_row("Step time: distconv", "1.02", f"{ratio:.4f}, from {counts} in {step / 1e6:.0f} ms", ratio <= 1.02)


def print_own_memory(binaries: Path) -> None:
    added = {}
    for live in (10_000, MILLION, 4 * MILLION):
        bare, ours = (
            int(run_load(binaries, tool, live, largest=64).output.split()[-1]) for tool in ("bare", "layermem")
        )
        added[live] = (ours - bare) * 1024
    measured = "; ".join(f"{own / MIB:.1f} MiB at {live:,}" for live, own in added.items())
    is_met = all(own <= 16 * MIB + 64 * live for live, own in added.items())
    print_row("Own memory", "16 MiB and 64 B a live block", measured, is_met)


def main() -> None:
    binaries, rounds = parse_arguments(__doc__, 9)
    load = functools.partial(functools.partial, run_load, binaries)
    measures = {tool: load(tool) for tool in ("bare", "layermem", "sites", "heaptrack", "python", "memray")}
    for tool in ("bare", "layermem"):
        measures |= {f"{tool} million": load(tool, MILLION), f"{tool} threads": load(tool, threads=2)}
    runs = interleaved(rounds, measures)
    all_hooks = [run_hooks(binaries) for _ in range(rounds)]
    hooks = {name: statistics.median(each[name] for each in all_hooks) for name in all_hooks[0]}

    print_head(rounds)
    ours = median_added(map(in_all, runs["layermem"]), map(in_all, runs["bare"]))
    print_row(
        "Added to an allocation and its free",
        "",
        f"{ours:.0f} ns, to a bare {statistics.median(map(in_all, runs['bare'])):.0f}",
        None,
    )
    for peer, bare, share in [("memray", "python", 5), ("heaptrack", "bare", 15)]:
        theirs = median_added(map(in_all, runs[peer]), map(in_all, runs[bare]))
        print_row(
            f"As a share of {peer}'s", f"1/{share}", f"1/{theirs / ours:.1f} of {theirs:.0f} ns", ours * share <= theirs
        )
    sites, theirs = (
        median_added(map(in_all, runs[tool]), map(in_all, runs["bare"])) for tool in ("sites", "heaptrack")
    )
    print_row("With sites, of heaptrack's", "1/8", f"1/{theirs / sites:.1f}: {sites:.0f} ns", sites * 8 <= theirs)
    for title, name in [("With a million live blocks", "million"), ("From two threads at once", "threads")]:
        its = median_added(map(in_loop, runs[f"layermem {name}"]), map(in_loop, runs[f"bare {name}"]))
        print_row(title, "3 times that", f"{its:.0f} ns, {its / ours:.1f} times", its <= 3 * ours)
    call, idle = hooks["enter_and_exit"], hooks["hooks_while_not_recording"]
    print_row("A layer's enter and exit", "Less than a pair", f"{call:.0f} ns", call < ours)
    print_row("A hook while not recording", "2 ns", f"{idle:.1f} ns", idle < 2)
    print_example(binaries, ours, hooks)
    print_own_memory(binaries)


if __name__ == "__main__":
    main()
