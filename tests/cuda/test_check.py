"""The check's own guards: time limits, and the archive."""

import fcntl
import os
import sys
import tarfile
from pathlib import Path

import pytest
from check import TESTS, write_archive
from machines import Machine, ProgramError

# The lock is free again only when both processes are gone. The child outlasts the first signal.
HANGS = """import fcntl, os, signal, time
lock = open("lock", "w")
fcntl.flock(lock, fcntl.LOCK_EX)
if os.fork() == 0:
    signal.signal(signal.SIGABRT, signal.SIG_IGN)
time.sleep(100)"""


def test_a_program_that_hangs_is_killed_with_its_group_and_says_where_it_was():
    with pytest.raises(ProgramError, match=r"(?s)line 6 in <module>.*killed at its time limit"):
        Machine().run(sys.executable, "-c", HANGS, seconds=3)
    with open("lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_the_archive_leaves_out_the_largest_files_to_keep_its_size():
    Path("work").mkdir()
    Path("check.log").write_text("results")
    contents = {"zeros": bytes(10**6), "small": os.urandom(40_000), "large": os.urandom(70_000)}
    for name, content in contents.items():
        Path("work", name).write_bytes(content)
    assert write_archive("check.tar.gz", Path("check.log"), Path("work"), most_bytes=100_000) == ["large"]
    assert Path("check.tar.gz").stat().st_size <= 100_000
    with tarfile.open("check.tar.gz") as tar:
        assert tar.getnames() == ["check/check.log", "check/zeros", "check/small"]


@pytest.mark.usefixtures("stand_in")
def test_a_part_that_is_cut_short_fails_and_leaves_its_archive():
    Path("never_ends.py").write_text("import time\ndef pytest_collection(): time.sleep(1000)")
    command = [sys.executable, "-u", TESTS / "check.py", "--stand-ins", "--seconds=2", "1", "-p", "never_ends"]
    path = os.pathsep.join(filter(None, [os.getcwd(), os.environ.get("PYTHONPATH")]))
    Machine().run(*command, status=1, env={"OUT": "out", "PYTHONPATH": path}, seconds=120)
    with tarfile.open("out/gpu-check-1.tar.gz") as tar:
        assert b"Part 1 was CUT SHORT" in tar.extractfile("gpu-check-1/gpu-check-1.log").read()
