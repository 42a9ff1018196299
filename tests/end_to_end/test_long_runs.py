import os
import pty
import subprocess
from pathlib import Path

from running import KIB, MIB, host, layers, report, run, waiting, without_sanitizers

pytestmark = without_sanitizers("the sanitizer's malloc keeps what is freed")
PROFILER = ["layermem", "run", "--malloc", "--"]


def test_a_leak_is_warned_of_once_while_the_job_runs():
    with waiting(*PROFILER, "training", "steps=200", "leak_kib=64", "leak_from=10", "wait_in=60") as job:
        warning = job.stderr.readline()
        rest = job.communicate("\n")[1]
    assert "head (activation) has grown by 64.0 KiB a step since step 10" in warning
    assert "leak" not in rest


def test_a_warning_into_a_closed_pipe_does_not_kill_the_job():
    reading, writing = os.pipe()
    os.close(reading)
    job = subprocess.run([*PROFILER, "training", "steps=40", "leak_kib=64"], stdout=subprocess.PIPE, stderr=writing)
    os.close(writing)
    assert (job.returncode, job.stdout) == (0, b"done\n")


def test_growth_that_no_source_sees_is_no_layers():
    run(*PROFILER, "training", "steps=40", "raw_kib=1024")
    (leak,) = [finding for finding in report()["findings"] if finding["kind"] == "leak"]
    assert leak["layer"] is None
    assert leak["role"] is None
    assert "Untracked" in leak["message"]
    assert abs(leak["bytes_per_step"] - MIB) < 64 * KIB


def test_over_100000_steps_memory_and_file_stay_flat_and_the_peaks_table_is_kept():
    def sizes(steps):
        with waiting(*PROFILER, "training", f"steps={steps}", f"wait_in={steps}") as job:
            path = Path(max(Path().rglob("*.lmem"), key=os.path.getmtime))
            status = Path(f"/proc/{path.stem.rsplit('-', 1)[1]}/status").read_text()
            running = path.stat().st_size
            assert "leak" not in job.communicate("\n")[1]
        return int(status.split("RssAnon:")[1].split()[0]) * KIB, running, path.stat().st_size

    early, late = sizes(40_000), sizes(100_000)
    assert late[0] - early[0] < 256 * KIB
    assert late[1] - early[1] < 64 * KIB
    assert late[2] < 64 * KIB
    result = report()
    assert (result["ranks"][0]["steps"], host(result)["peak_at"]["step"]) == (100_000, 2)
    assert layers(result)["conv"]["at_peak"] == {"weight": 4 * MIB, "activation": 2 * MIB}


def test_a_job_at_full_speed_can_be_read_at_any_moment():
    command = [*PROFILER, "training", "steps=999999999", "wait_in=1"]
    variables = {**os.environ, "LAYERMEM_JOURNAL_EVENTS": "64"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables) as job:
        try:
            job.stdout.readline()
            job.stdin.write(b"\n")
            job.stdin.flush()
            results = [report() for _ in range(40)]
        finally:
            job.terminate()
    steps = [result["ranks"][0]["steps"] for result in results]
    assert steps == sorted(steps)
    assert steps[-1] > steps[0]
    assert {(result["ranks"][0]["state"], *result["run"]["notices"]) for result in results} == {("running",)}


def test_watch_follows_a_job_to_its_end():
    command = ["layermem", "report", "--watch"]
    with (
        waiting(*PROFILER, "training", "wait_in=4") as job,
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch,
    ):
        first = [watch.stdout.readline() for _ in range(8)]
        job.communicate("\n")
        rest = watch.stdout.read()
    assert "still running, in step 4, forward of head" in first[2]
    assert "Held now" in "".join(first)
    assert rest.endswith(run("layermem", "report").stdout)
    assert watch.returncode == 0
    assert "\x1b" not in rest


def test_on_a_terminal_watch_draws_over_its_last_frame():
    run(*PROFILER, "training")
    ours, theirs = pty.openpty()
    subprocess.run(["layermem", "report", "--watch"], stdout=theirs, env={**os.environ, "TERM": "xterm"}, check=True)
    assert os.read(ours, 64).startswith(b"\x1b[2J\x1b[Htraining")
    os.close(ours)
    os.close(theirs)
