import os
import pty
import select
import subprocess

import pytest
from running import BUILD, run


def held_up(*words, stderr):
    run("scripted", "start", "alloc=5", "step")
    env = {**os.environ, "TERM": "xterm", "LD_PRELOAD": str(BUILD / "lib/libslow_disk.so")}
    return subprocess.Popen(["layermem", *words], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr, env=env)


def read(terminal, seconds):
    return os.read(terminal, 1 << 16).decode(errors="replace") if select.select([terminal], [], [], seconds)[0] else ""


@pytest.mark.parametrize("words", [["report"], ["diff", "layermem-out", "layermem-out"]])
def test_slow_work_shows_a_bar_on_a_terminal_and_wipes_it(words):
    ours, theirs = pty.openpty()
    job = held_up(*words, stderr=theirs)
    drawn = read(ours, 30)
    assert b"5 B" in job.communicate()[0]
    assert job.returncode == 0
    while more := read(ours, 0.2):
        drawn += more
    assert drawn.startswith("\rReading  ░")
    assert drawn.endswith("\r\x1b[K")


def test_there_is_no_bar_in_a_pipe():
    job = held_up("report", stderr=subprocess.PIPE)
    assert read(job.stderr.fileno(), 1.5) == ""
    assert job.communicate()[1] == b""


def test_a_page_is_not_poured_into_a_terminal():
    ours, theirs = pty.openpty()
    run("scripted", "start", "alloc=5", "step")
    assert subprocess.run(["layermem", "report", "--format", "html"], stdout=theirs, stderr=theirs).returncode == 2
    assert read(ours, 30) == "layermem: --format html is not for a terminal; name a file with -o\r\n"
