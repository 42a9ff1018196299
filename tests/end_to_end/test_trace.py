import collections
import json
import time
from pathlib import Path

from running import host, layers, mpirun, report, run


def traced(*options):
    run("layermem", "report", *options, "-o", "run.trace.json")
    return json.loads(Path("run.trace.json").read_text())["traceEvents"]


def test_each_rank_is_a_process_with_its_calls_as_slices_and_its_roles_as_counters():
    job = [*mpirun(2), "distconv", "--size", "16", "--steps", "2", "--report", "none"]
    run("layermem", "run", "--malloc", "--", *job)
    result, events = report(), traced()
    processes = [event for event in events if event["name"] == "process_name"]
    assert [event["args"]["name"].split()[:2] for event in processes] == [["rank", "0"], ["rank", "1"]]
    for rank, process in enumerate(processes):
        own = [event for event in events if event["pid"] == process["pid"] and event["ph"] != "M"]
        assert [event["ts"] for event in own] == sorted(event["ts"] for event in own)
        calls = collections.Counter((event["name"], event["cat"]) for event in own if event["ph"] == "B")
        figures = layers(result, rank).items()
        assert calls == {
            (name, phase): each["calls"] for name, layer in figures for phase, each in layer["phases"].items()
        }
        assert calls.total() == sum(event["ph"] == "E" for event in own)

        (peak,) = [event["ts"] for event in own if event["ph"] == "i"]
        counters = {
            event["name"]: event["args"]["bytes"] for event in own if event["ph"] == "C" and event["ts"] <= peak
        }
        at_peak = sum((collections.Counter(layer["at_peak"]) for _, layer in figures), collections.Counter())
        at_peak["used"] = host(result, rank)["peak_bytes"]
        assert {name: size for name, size in counters.items() if size} == {
            f"host {key}": at_peak[key] for key in at_peak
        }


def test_a_dead_ranks_last_step_is_closed_and_marked_and_names_stay_text():
    run("scripted", "start", "alloc=9", "step", 'enter="a\\\x1b', "enter=b", "kill", status=-9)
    events = [(event["ph"], event["name"]) for event in traced() if event["ph"] in "XBEi"]
    assert events[2:] == [
        ("X", "step 2, unfinished"),
        ("B", '"a\\\\x1b'),
        ("B", "b"),
        ("i", "died in step 2, forward of b"),
        ("E", ""),
        ("E", ""),
    ]


def test_a_death_between_steps_is_marked():
    run("scripted", "start", "alloc=9", "step", "kill", status=-9)
    assert "died in step 2, outside any layer" in [event["name"] for event in traced()]


def test_a_step_that_is_settled_in_parts_is_whole():
    run("scripted", "start", *["alloc=1"] * 40, "step", env={"LAYERMEM_JOURNAL_EVENTS": "16"})
    assert [event["args"]["bytes"] for event in traced() if event["name"] == "host used"] == [*range(1, 41), 0]


def test_calls_and_steps_have_the_clocks_times():
    start = time.monotonic()
    run("scripted", "start", "sleep=30", "enter=a", "alloc=9", "sleep=50", "exit", "step", "sleep=20", "step")
    elapsed = 1e6 * (time.monotonic() - start)
    first, begin, end, second = (event for event in traced() if event["ph"] in "XBE")
    assert first["ts"] == 0
    assert begin["ts"] >= 30_000
    assert end["ts"] - begin["ts"] >= 50_000
    assert end["ts"] <= first["dur"] <= second["ts"] < first["dur"] + 1
    assert 20_000 <= second["dur"] < elapsed - first["dur"]


def test_the_marks_of_the_peak_a_failure_and_a_death_have_their_blocks():
    run(
        "scripted", "start", "line=3:a.py", "alloc=9", "line=4:a.py", "fail=70", "alloc=2", "release", "kill", status=-9
    )
    failure, peak, death = (event["args"] for event in traced() if event["ph"] == "i")
    lists = [
        [(each["site"]["line"], each["bytes"]) for each in mark["blocks"]] for mark in (failure, peak, death["host"])
    ]
    assert lists == [[(3, 9)], [(3, 9), (4, 2)], [(3, 9)]]
    assert failure["site"]["line"] == 4
