"""Signals, exceptions, exits and broken streams reach a Python job as they would without layermem."""

import ctypes
import functools
import gzip
import os
import pickle
import queue
import random
import signal
import subprocess
import threading
from pathlib import Path

import layermem
import pytest
import torch
from layermem._torch import patches, tracker
from profiles import MIB, Rank, run, torchrun, train
from torch import nn

RUN = ["layermem", "run", "--"]


class Preempted(Exception):
    pass


def plain_handler(*_):
    raise Preempted("by the scheduler")


def handler_that_deletes_its_arguments(number, frame):
    del number, frame
    raise TimeoutError("by the scheduler")


def handler_that_replaces_itself(_, number, frame):
    signal.signal(number, signal.SIG_IGN)
    raise RuntimeError("by the scheduler")


HANDLERS = [plain_handler, handler_that_deletes_its_arguments, functools.partial(handler_that_replaces_itself, None)]


@pytest.fixture
def job():
    model = nn.Sequential(*[nn.Linear(64, 64) for _ in range(20)])
    optimizer = torch.optim.Adam(model.parameters())
    before = signal.getsignal(signal.SIGALRM)
    with layermem.profile(model, optimizer) as profile:
        train(model, optimizer, torch.ones(32, 64))
        yield profile, functools.partial(train, model, optimizer, torch.ones(32, 64), 1)
    signal.signal(signal.SIGALRM, before)


def inside_bookkeeping(monkeypatch, act):
    """Runs `act` once, in the middle of layermem's work for a step."""
    steps, acts = tracker.current.steps, [act]
    monkeypatch.setattr(steps, "_before_end", lambda: acts and acts.pop()())


@pytest.mark.parametrize("handler", HANDLERS)
def test_a_signal_handlers_exception_passes_through_layermem(job, handler, monkeypatch):
    signal.signal(signal.SIGALRM, handler)
    inside_bookkeeping(monkeypatch, lambda: signal.raise_signal(signal.SIGALRM))
    with pytest.raises(Exception, match="by the scheduler"):
        job[1]()
    assert Rank(job[0]).figures["notices"] == []


def test_an_exception_that_a_thread_sends_passes_through_layermem(job, monkeypatch):
    send = functools.partial(ctypes.pythonapi.PyThreadState_SetAsyncExc, ctypes.c_ulong(threading.get_ident()))
    inside_bookkeeping(monkeypatch, lambda: [send(ctypes.py_object(Preempted)) for _ in range(2)])
    with pytest.raises(Preempted):
        job[1]()


def test_a_failure_of_layermems_own_is_still_only_a_notice(job, monkeypatch):
    inside_bookkeeping(monkeypatch, lambda: {}["missing"])
    job[1]()
    assert "KeyError" in Rank(job[0], notices=1).figures["notices"][0]


def test_a_loggers_bare_error_is_its_own_and_its_warning_goes_through_a_compressed_stream(monkeypatch):
    model = nn.Linear(8, 8)
    with gzip.open("said.gz", "wt") as stream, monkeypatch.context() as patch:
        patch.setattr("sys.stderr", stream)
        with layermem.profile(model, log=lambda _: queue.SimpleQueue().get_nowait()):
            model(torch.ones(8))
    assert b"the job goes on: Empty()" in gzip.decompress(Path("said.gz").read_bytes())


def test_no_exception_is_lost_at_a_random_moment_and_later_steps_are_counted(job):
    profile, step = job
    signal.signal(signal.SIGALRM, plain_handler)
    moments, caught = random.Random(0), 0
    for _ in range(200):
        try:
            signal.setitimer(signal.ITIMER_REAL, moments.uniform(0.001, 0.01))
            while signal.getitimer(signal.ITIMER_REAL)[0] > 0:
                step()
            step()
        except Preempted:
            caught += 1
            torch.set_grad_enabled(True)  # PyTorch's own `finally` may have been cut short
    before = profile.report().to_dict()["ranks"][0]["steps"]
    step(), step()
    after = profile.report().to_dict()["ranks"][0]
    assert (caught, after["steps"] - before, after["open_call"]) == (200, 2, None)


def test_a_thread_does_not_wait_for_ever_for_one_that_has_stalled_inside_layermem(monkeypatch):
    monkeypatch.setattr(patches, "MOST_SECONDS_FOR_OTHER_THREAD", 0.1)
    model = nn.Linear(8, 8)
    other = threading.Thread(target=model, args=[torch.ones(8)])
    with layermem.profile(model) as profile:
        inside_bookkeeping(monkeypatch, lambda: (other.start(), other.join()))
        model(torch.ones(8))
    assert "has stalled" in Rank(profile, notices=1).figures["notices"][0]


TRAIN = """
import os, signal, sys, time, torch
model = torch.nn.Linear(256, 256)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(3):
    model(torch.ones(8, 256)).sum().backward()
    optimizer.step()
"""


def test_a_job_that_ends_with_os_exit_has_finished_under_a_script():
    Path("job.py").write_text(TRAIN + "os._exit(0)")
    # With a rank, the watcher follows only the script, so the job's own record must say how it ended.
    run(*RUN, "sh", "-c", "python job.py; true", env={"RANK": "0", "WORLD_SIZE": "1"})
    assert Rank().figures["state"] == "finished"
    assert Rank().steps == 3
    assert Rank().peak < MIB


def test_os_exit_can_still_be_pickled_and_is_put_back():
    before = os._exit
    with layermem.profile():
        assert pickle.loads(pickle.dumps(os._exit)) is os._exit
    assert os._exit is before


def test_a_signal_to_torchrun_reaches_each_rank_once():
    save = """
signal.signal(signal.SIGTERM, lambda *_: os.write(1, b"signal\\n"))
os.write(1, b"ready\\n")
signal.pause(), time.sleep(0.3)
"""
    Path("job.py").write_text(TRAIN + save)
    inner = [*torchrun(1), "--no-python", *RUN, "python", "job.py"]
    for command in ([*RUN, *torchrun(1), "job.py"], inner):
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as job:
            assert job.stdout.readline() == "ready\n"
            job.terminate()
            assert job.stdout.read() == "signal\n"


@pytest.mark.parametrize(
    ("redirection", "prelude"),
    [
        ("2>/dev/full", ""),
        ("2>&-", ""),
        ("", "os.close(2)"),
        ("", "signal.signal(signal.SIGPIPE, signal.SIG_DFL); r, w = os.pipe(); os.dup2(w, 2); os.close(r)"),
    ],
    ids=["full", "closed before", "closed by the job", "broken pipe"],
)
def test_a_warning_that_cannot_be_printed_changes_nothing(redirection, prelude):
    # It is layermem's own start that warns, so PyTorch need not be the real one.
    Path("torch.py").write_text("")
    Path("job.py").write_text(f"import os, signal\n{prelude}\ndata = open('data', 'w')\nimport torch\nprint('trained')")
    assert "the job goes on" in run(*RUN, "python", "-c", "import torch").stderr
    assert run("sh", "-c", f'"$@" {redirection}', "sh", *RUN, "python", "job.py").stdout == "trained\n"
    assert Path("data").read_text() == ""
