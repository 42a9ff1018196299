"""Awkward programs do the same bare and under `run`. scripts/test runs this for both installs."""

import contextlib
import ctypes
import fcntl
import os
import pty
import resource
import signal
import subprocess
import termios
import time
import uuid
from pathlib import Path

import pytest
from running import mpirun, without_sanitizers

pytestmark = without_sanitizers("the sanitizer has its own handlers and malloc")
COMMAND = os.environ.get("LAYERMEM_TEST_COMMAND", "layermem")
OWN_VARIABLES = ("LAYERMEM_", "LD_PRELOAD=", "CUDA_INJECTION64_PATH=", "PYTHONPATH=")
CATCHABLE = sorted(signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP})
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


@pytest.fixture(params=[[], ["--malloc"]], ids=["plain", "malloc"])
def both(request, tmp_path, monkeypatch):
    """Calls a function bare and with `run` as its prefix, each in its own directory. Their results must be equal."""

    def compare(observe):
        results = []
        for prefix in ([], [COMMAND, "run", "-o", str(tmp_path / "profiles"), *request.param, "--"]):
            directory = tmp_path / f"work{len(results)}"
            directory.mkdir()
            monkeypatch.chdir(directory)
            results.append((observe(prefix), {path.name: path.read_bytes() for path in directory.iterdir()}))
        assert results[1] == results[0]
        return results[0]

    return compare


def outcome(command, **options):
    result = subprocess.run(command, input="", capture_output=True, text=True, timeout=60, **options)
    lines = [line for line in result.stdout.splitlines() if not line.removeprefix("env ").startswith(OWN_VARIABLES)]
    return result.returncode, lines


def block_and_ignore():
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD, signal.SIGUSR1, signal.SIGTERM})
    os.kill(os.getpid(), signal.SIGUSR1)
    for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)


STARTS = {
    "usual": {},
    "signals blocked, pending and ignored": {"preexec_fn": block_and_ignore},
    "children ignored": {"preexec_fn": lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN)},
    "no input or errors": {"preexec_fn": lambda: (os.close(0), os.close(2))},
    "errors to a full disk": {"preexec_fn": lambda: os.dup2(os.open("/dev/full", os.O_WRONLY), 2)},
    "adopts orphans": {"preexec_fn": lambda: ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)},  # PR_SET_CHILD_SUBREAPER
    "leads a session": {"start_new_session": True, "umask": 0o027},
}


@pytest.mark.parametrize("start", STARTS)
@pytest.mark.parametrize("scene", ["state", "exec"])
def test_the_environment_signals_descriptors_and_relatives_are_the_same(both, scene, start):
    odd = {"PATH": os.environ["PATH"], "BASH_FUNC_module%%": "() { :; }", "EMPTY": "", "TEXT": "é=ü"}  # and no locale
    (status, lines), _ = both(lambda prefix: outcome([*prefix, "awkward", scene], env=odd, **STARTS[start]))
    assert status == 0
    assert {"has no child 1", *(f"env {name}={value}" for name, value in odd.items())} <= set(lines)


@pytest.mark.parametrize(
    ("words", "status", "output"),
    [
        (["exit", "3"], 3, []),
        (["_exit", "0"], 0, []),
        (["_exit", "200"], 200, []),
        *((["raise", str(number)], -number, []) for number in (6, 9, 11, 13, 15, 40)),
        (["children"], 0, ["6"]),
        (["daemon"], 0, ["from the daemon"]),
    ],
)
def test_the_status_and_the_output_are_the_same(both, words, status, output):
    def no_core():
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    assert both(lambda prefix: outcome([*prefix, "awkward", *words], preexec_fn=no_core)) == ((status, output), {})


def test_a_file_that_gets_descriptor_2_holds_only_the_jobs_bytes(both):
    _, files = both(lambda prefix: outcome([*prefix, "awkward", "reuse_stderr"]))
    assert files == {"log": b"", "weights": b"W" * 50}


def test_a_pipe_ends_when_the_job_closes_it(both):
    def observe(prefix):
        with subprocess.Popen([*prefix, "awkward", "close_stdout"], **PIPES) as job:
            return job.stdout.read(), job.poll(), job.communicate()[0], job.returncode

    assert both(observe)[0] == ("", None, "", 0)


def processes_with(entry):
    pids = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if entry.encode() in path.read_bytes().split(b"\0"):
                pids.append(int(path.parent.name))
    return sorted(pids)


@pytest.mark.parametrize("whom", ["started", "job", "group", "each", "each in reverse"])
def test_each_signal_arrives_once(both, whom):
    def observe(prefix):
        mark = str(uuid.uuid4())
        options = {"env": {**os.environ, "MARK": mark}, "start_new_session": True, **PIPES}
        with subprocess.Popen([*prefix, "awkward", "signals"], **options) as job:
            pid, each = int(job.stdout.readline()), processes_with(f"MARK={mark}")
            assert len(each) == (2 if prefix else 1)
            targets = {"started": [job.pid], "job": [pid], "group": [-job.pid], "each": each}.get(whom, each[::-1])
            got = []
            for number in CATCHABLE:
                for target in targets:
                    os.kill(target, number)
                    time.sleep(0.002)
                got.append(job.stdout.readline())
            job.stdin.close()
            return [int(line) for line in got + job.stdout.readlines()], job.wait()

    assert both(observe)[0] == (CATCHABLE, 0)


@pytest.mark.parametrize("inside", [False, True])
def test_a_signal_to_mpirun_reaches_each_rank_once(both, inside):
    def observe(prefix):
        launcher = list(map(str, mpirun(2)))
        # mpirun does not end its ranks' input, so they read a pipe of the test's.
        theirs, ours = os.pipe()
        rank = ["sh", "-c", f"exec awkward signals </proc/{os.getpid()}/fd/{theirs}"]
        with subprocess.Popen([*(launcher + prefix if inside else prefix + launcher), *rank], **PIPES) as job:
            job.stdout.readline(), job.stdout.readline()
            job.send_signal(signal.SIGUSR1)
            got = [job.stdout.readline(), job.stdout.readline()]
            time.sleep(0.1)
            os.close(ours), os.close(theirs)
            return [int(line) for line in got + job.stdout.readlines()], job.wait()

    assert both(observe)[0] == ([signal.SIGUSR1] * 2, 0)


def test_a_terminal_reads_stops_resumes_and_interrupts_the_job(both):
    def observe(prefix):
        ours, theirs = pty.openpty()

        def take_terminal():
            fcntl.ioctl(0, termios.TIOCSCTTY)
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # a script's background jobs ignore it, and so may these tests

        def answer(keys, expected):
            os.write(ours, keys.encode())
            shown = ""
            while expected not in shown:
                shown += os.read(ours, 4096).decode()
            return expected

        script = 'set -m; "$@"; echo "stopped $?"; trap "echo interrupted" INT; fg >/dev/null; echo "ended $?"'
        options = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "start_new_session": True}
        with subprocess.Popen(
            ["sh", "-c", script, "sh", *prefix, "awkward", "echo"], preexec_fn=take_terminal, **options
        ):
            os.close(theirs)
            talk = [("", "ready"), ("a\n", "got a"), ("\x1a", "stopped 148"), ("b\n", "got b"), ("\x03", "ended 130")]
            seen = [answer(*each) for each in talk]
        os.close(ours)
        return seen

    assert both(observe)[0][-1] == "ended 130"
