"""Steps with more events than the journal holds, and more sites than layermem tells apart."""

import json
from pathlib import Path

import pytest
from models import plan
from running import MIB, host, report, run, without_sanitizers

EVENTS_OF_MICRO_BATCH = 2064


def record(name, events, batch, update_bytes=500, *more):
    count = -(-events // EVENTS_OF_MICRO_BATCH)
    peak, kib = run(
        "time",
        "-f%M",
        "-o/dev/stdout",
        "long_run",
        "step",
        count,
        batch,
        update_bytes,
        *more,
        env={"LAYERMEM_OUTPUT": name},
    ).stdout.split()
    return int(peak), int(kib) * 1024


@pytest.mark.parametrize("events", [400_000, pytest.param(8_000_000, marks=without_sanitizers("it measures memory"))])
def test_a_long_step_has_its_plan_and_trace_in_bounded_room(events):
    (peak, memory), _ = record("2", events, 2), record("4", events, 4)
    assert host(report("2"))["peak_bytes"] == peak
    assert max(path.stat().st_size for path in Path().glob("*/*/*.lmem")) < 4_000_000
    if events > 1_000_000:
        assert memory < 48 * MIB
    assert plan("2", "4", "--set=batch=64")["plan"]["peak_bytes"] == 32 * peak

    assert run("layermem", "report", "2", "-o", "run.trace.json").stderr == ""
    trace = json.loads(Path("run.trace.json").read_text())["traceEvents"]
    assert max(event["args"]["bytes"] for event in trace if event["name"] == "host used") == peak
    assert [event["name"] for event in trace if event.get("cat") == "optimizer"] == ["update", "update"]
    assert any(event["name"].startswith("thinned") for event in trace)


@pytest.mark.parametrize(("update_bytes", "space"), [(600_000, ()), (2_000_000, ()), (500, ("gpu",))])
def test_the_fullest_micro_batch_is_planned_from_wherever_the_small_runs_peak(update_bytes, space):
    for batch in (2, 4):
        record(f"{batch}", 300_000, batch, update_bytes, *space)
    result = plan("2", "4", "--set=batch=64")
    assert result["plan"]["peak_bytes"] == 64 * 150 * (24 * 64 + 20)
    assert not any("different parts" in warning for warning in result["warnings"])


def test_a_plan_says_when_its_runs_have_kept_different_parts():
    record("2", 300_000, 2)
    record("4", 400_000, 4)
    assert any("different parts" in warning for warning in plan("2", "4", "--set=batch=64")["warnings"])


def test_a_step_with_very_many_sites_keeps_the_profile_small():
    run("long_run", "sites", 79_000)
    assert max(path.stat().st_size for path in Path().glob("**/*.lmem")) < 1_300_000


@without_sanitizers("it makes two million sites")
def test_sites_past_two_million_are_one_with_a_notice():
    run("long_run", "sites", 2_000_002)
    result = report()
    sites = [(each["site"]["file"], each["site"]["line"], each["count"]) for each in host(result)["sites_at_peak"]]
    assert sites == [("(other sites)", None, 2), ("made.cpp", 2_000_000, 1)]
    assert ["2,000,000 sites" in notice for notice in result["ranks"][0]["notices"]] == [True]
    assert max(path.stat().st_size for path in Path().glob("**/*.lmem")) < 4_000_000


def test_no_sites_leaves_the_blocks():
    run("layermem", "run", "--no-sites", "--", "long_run", "sites", 3)
    result = report()
    assert [(each["bytes"], each["site"]) for each in host(result)["blocks_at_peak"]] == [(16, None), (9, None)]
    assert result["ranks"][0]["has_sites"] is False
