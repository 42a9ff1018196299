import os
import pty
import re
import select
import signal
import struct
import subprocess
from pathlib import Path

import pytest
from running import host, layers, mpirun, report, run, without_sanitizers

PRELOADS_INTO_OTHERS = without_sanitizers("a sanitized library cannot be preloaded into the system's programs")


def test_the_programs_output_arguments_and_status_are_its_own():
    words = ["--malloc", "[a,b]", "", "--", "-o"]
    for dashes in (["--"], []):
        result = run("layermem", "run", *dashes, "sh", "-c", 'printf "%s|" "$@"; exit 7', "sh", *words, status=7)
        assert result.stdout == "".join(f"{word}|" for word in words)
        assert "nothing was recorded" in result.stderr


def test_a_killed_program_leaves_its_open_call():
    run("layermem", "run", "--", "scripted", "step", "enter=conv", "alloc=100", "kill", status=-signal.SIGKILL)
    rank = report()["ranks"][0]
    assert (rank["state"], rank["open_call"]) == ("died", {"step": 2, "layer": "conv", "phase": "forward"})
    assert layers(report())["conv"]["live"] == {"undecided": 100}
    assert "Rank 0: died in step 2, forward of conv." in run("layermem", "report").stdout


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
def test_a_job_that_a_signal_ends_has_died(number):
    command = ["layermem", "run", "--", "scripted", "enter=conv", "wait"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)
    ) as job:
        job.stdout.readline()
        state = report()["ranks"][0]["state"]
        job.send_signal(number)
        assert (state, job.wait(timeout=60)) == ("running", -number)
    assert report()["ranks"][0]["state"] == "died"


def test_start_joins_the_recording_of_run():
    run("layermem", "run", "-o", "a/new/place", "--", "scripted", "alloc=5", "start", "alloc=10", "stop", "alloc=20")
    assert host(report("a/new/place"))["peak_bytes"] == 15
    assert len(list(Path().rglob("*.lmem"))) == 1


def test_a_second_run_neither_mixes_with_the_first_nor_destroys_it():
    for run_id, size in [("first", 100), ("", 7)]:
        run("layermem", "run", "--", "scripted", f"alloc={size}", env={"LAYERMEM_RUN_ID": run_id})
    assert host(report())["peak_bytes"] == 7
    assert host(report("layermem-out/first"))["peak_bytes"] == 100


def test_options_and_variables_agree():
    tags = {"batch": "8", "note": "a, b\\c=d"}
    run("layermem", "run", "-o", "a", "--target", "box", *(f"--tag={k}={v}" for k, v in tags.items()), "scripted")
    variables = {"OUTPUT": "b", "TARGET": "box", "TAG": r"batch=8, note=a\, b\\c=d"}
    run("scripted", "start", env={f"LAYERMEM_{name}": value for name, value in variables.items()})
    for directory in "ab":
        assert (report(directory)["run"]["tags"], report(directory)["run"]["target"]) == (tags, "box")


@pytest.mark.parametrize(
    "names",
    [
        ("RANK", "WORLD_SIZE"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("PMI_RANK", "PMI_SIZE"),
        ("FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
    ],
)
def test_ranks_come_from_the_innermost_launcher(names):
    for rank in (0, 2):
        outer = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1", "FLUX_JOB_ID": "ƒ/2"}
        run("scripted", "start", f"alloc={rank + 1}", env={**outer, names[0]: str(rank), names[1]: "4"})
    result = report()
    assert (result["run"]["world_size"], result["run"]["missing_ranks"]) == (4, [1, 3])
    assert [(rank["rank"], rank["spaces"]["host"]["peak_bytes"]) for rank in result["ranks"]] == [(0, 1), (2, 3)]


@PRELOADS_INTO_OTHERS
@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("program", [["plain"], ["sh", "-c", "sleep 0; scripted enter=conv; sleep 0"]])
def test_launchers_and_shells_are_not_ranks(inside, program):
    profiler = ["layermem", "run", "--malloc", "--"]
    run(*(mpirun(3) + profiler if inside else profiler + mpirun(3)), *program)
    result = report()
    assert [rank["rank"] for rank in result["ranks"]] == [0, 1, 2]
    assert (result["run"]["program"], result["run"]["notices"]) == ("plain" if len(program) == 1 else "scripted", [])


@pytest.mark.parametrize(
    ("arguments", "variables", "cause"),
    [
        (["--frobnicate"], {}, "no option --frobnicate"),
        (["--min-block", "-1"], {}, "--min-block: '-1' is not a size"),
        (["--min-block", "12 parsecs"], {}, "--min-block: '12 parsecs' is not a size"),
        (["--tag", "batch"], {}, "--tag: 'batch' is not KEY=VALUE"),
        (["-o", "/proc/nowhere"], {}, "/proc/nowhere: cannot write there"),
        (["-o", "/dev/null"], {}, "/dev/null: cannot write there"),
        ([], {"LAYERMEM_MIN_BLOCK": "big"}, "LAYERMEM_MIN_BLOCK: 'big'"),
        ([], {"LAYERMEM_RUN_ID": "../up"}, "LAYERMEM_RUN_ID: '../up'"),
        ([], {"LAYERMEM_JOURNAL_EVENTS": "3"}, "LAYERMEM_JOURNAL_EVENTS: '3'"),
        ([], {"LAYERMEM_JOURNAL_EVENTS": "4MB"}, "LAYERMEM_JOURNAL_EVENTS: '4MB'"),
        ([], {"LAYERMEM_LOG_EVERY": "nan"}, "LAYERMEM_LOG_EVERY: 'nan'"),
    ],
)
def test_bad_usage_is_one_line_and_runs_nothing(arguments, variables, cause):
    result = run("layermem", "run", *arguments, "--", "echo", "ran", status=2, env=variables)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert cause in result.stderr


def test_a_command_that_cannot_run_is_one_line():
    assert run("layermem", "run", "--", "./absent", status=127).stderr.count("\n") == 1
    assert run("layermem", "run", status=2).stderr.count("\n") == 1


def test_a_warning_follows_a_stream_that_the_job_has_reopened():
    run("scripted", "reopen=log", "start", env={"LAYERMEM_OUTPUT": "/proc/nowhere"})
    assert "/proc/nowhere: cannot write there" in Path("log").read_text()


def test_a_tilde_that_the_shell_left_alone_is_the_home_directory(monkeypatch):
    monkeypatch.setenv("HOME", str(Path("home").resolve()))
    run("layermem", "run", "--output=~/x", "--", "scripted", "alloc=5", env={"LAYERMEM_JOURNAL_DIR": "~/journals"})
    run("scripted", "start", "alloc=7", env={"LAYERMEM_OUTPUT": "~/y"})
    run("layermem", "report", "~/x", "--output=~/report.txt")
    assert sorted(map(str, Path().glob("*/*"))) == ["home/journals", "home/report.txt", "home/x", "home/y"]
    assert [host(report(path))["peak_bytes"] for path in ("home/x", "~/y")] == [5, 7]


@pytest.mark.parametrize(
    ("typed", "events"), [("4M", 1 << 22), ("64k", 1 << 16), (" 2Ki ", 2048), ("1e3", 1024), ("0.5K", 512)]
)
def test_a_count_may_have_a_suffix(typed, events):
    run("scripted", "start", "kill", status=-9, env={"LAYERMEM_JOURNAL_EVENTS": typed})
    with next(Path().rglob("*.lmem")).open("rb") as profile:
        assert struct.unpack_from("<Q", profile.read(128), 80) == (events,)


def test_the_line_that_names_the_profile_comes_before_the_job_has_ended():
    assert run("sh", "-c", "layermem run -- scripted 2>said; cat said").stdout.count("layermem report") == 1
    ours, theirs = pty.openpty()
    subprocess.run(["layermem", "run", "--", "sh", "-c", "scripted start; echo ran"], stdout=theirs, stderr=theirs)
    os.close(theirs)
    shown = ""
    while "ran\r\n" not in shown and select.select([ours], [], [], 10)[0]:  # a terminal passes output on in parts
        shown += os.read(ours, 4096).decode()
    assert re.fullmatch(r"layermem: .*layermem report \S+\s+ran\s+", shown)
