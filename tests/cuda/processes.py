"""Runs a program for a limited time, and leaves none of its process group behind."""

import contextlib
import os
import signal
import subprocess


def signal_group(process, number):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, number)


def run_limited(command, seconds, first_signal=signal.SIGABRT, grace_seconds=3, **options):
    """Returns a CompletedProcess, whose status is None if the time ran out. The options are Popen's.

    Before it is killed, the group gets `first_signal`. On SIGABRT, Python's fault handler prints where each thread is.
    """
    words = [str(word) for word in command]
    options = {"stdin": subprocess.DEVNULL, "text": True, "errors": "replace", **options}
    process = subprocess.Popen(words, start_new_session=True, **options)
    status = output = None
    try:
        with contextlib.suppress(subprocess.TimeoutExpired):
            output, status = process.communicate(timeout=seconds), process.returncode
    finally:  # also if this process is interrupted
        for number in (first_signal, signal.SIGKILL):
            if output is None:
                signal_group(process, number)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    output = process.communicate(timeout=grace_seconds)
        signal_group(process, signal.SIGKILL)
    return subprocess.CompletedProcess(words, status, *(output or ("", "")))
