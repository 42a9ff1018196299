"""No wait on another thread is without end, and what a stall costs is counted."""

import signal

import pytest
from running import MIB, host, layers, report, run, without_sanitizers

pytestmark = without_sanitizers("the sanitizer defers signals, and has locks of its own")
LOST = "events were lost"


def play(scene, *options, events="1024", status=0):
    """Returns the rank, after checking that it finished, and that it speaks of lost events if it counts any."""
    command = ["timeout", "--signal=KILL", "60", "layermem", "run", *options, "--", "stalls", scene]
    run(*command, status=status, env={"LAYERMEM_JOURNAL_EVENTS": events})
    (rank,) = report()["ranks"]
    assert (rank["quality"]["dropped_events"] != 0) == any(LOST in notice for notice in rank["notices"])
    assert rank["state"] == "finished" or status != 0
    return rank


def test_a_collector_maps_memory_while_a_thread_is_parked_and_nothing_is_lost():
    rank = play("map_while_parked", "--malloc", events="")
    assert (rank["quality"]["dropped_events"], rank["notices"]) == (0, [])
    assert 65536 <= host(report())["peak_bytes"] < 2 * 65536


@pytest.mark.parametrize("scene", ["work_while_parked", "parked_for_ever"])
def test_each_call_beside_a_parked_thread_is_recorded_or_counted_as_lost(scene):
    rank = play(scene)
    calls = layers(report()).get("counted", {}).get("phases", {}).get("backward", {}).get("calls", 0)
    assert calls <= 20 * 1000 <= calls + rank["quality"]["dropped_events"]


def test_threads_may_be_cancelled_asynchronously_in_hooks():
    assert play("cancel", "--malloc")["steps"] == 30


@pytest.mark.parametrize("events", ["1024", ""])
@pytest.mark.parametrize("scene", ["jump", "jump_amid_threads"])
def test_a_timeout_that_jumps_out_of_hooks_loses_no_step(scene, events):
    assert play(scene, events=events)["steps"] == 50


@pytest.mark.parametrize("scene", ["jump", "jump_out_of_steps", "jump_out_of_mmap"])
def test_blocks_are_seen_again_after_such_a_jump(scene):
    play(scene, "--malloc")
    assert host(report())["peak_bytes"] >= 900 * MIB


@pytest.mark.parametrize("scene", ["exit_in_handler", "exit_in_malloc"])
def test_a_signal_handler_may_exit_from_inside_a_hook_or_malloc(scene):
    assert play(scene, "--malloc", status=signal.SIGALRM)["ending"]["exit_status"] == signal.SIGALRM


def test_a_thread_that_waits_for_the_loader_can_still_be_parked():
    play("park_loader")


def test_a_recomputation_does_not_wait_for_the_loader():
    play("recompute")
    assert layers(report())["fc"]["phases"]["recompute"]["calls"] == 1


def test_a_hook_in_an_earlier_fork_handler_is_safe_where_no_page_is_wiped():
    play("fork")
    assert host(report())["peak_bytes"] == 0
