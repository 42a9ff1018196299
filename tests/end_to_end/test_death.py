import contextlib
import os
import re
import resource
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest
from running import BUILD, MIB, host, layers, mpirun, preloaded, report, run, without_sanitizers

pytestmark = without_sanitizers("the sanitizer has its own malloc, and needs terabytes of address space")
PROFILER = ["layermem", "run", "--malloc", "--"]


def address_space(size):
    return lambda: resource.setrlimit(resource.RLIMIT_AS, (size, size))


@pytest.fixture
def cgroup():
    """Of 96 MiB, below this process's own. Its value puts a new process in it."""
    paths = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    unified = "memory" not in paths
    parent = Path("/sys/fs/cgroup" + (paths.get("", "") if unified else "/memory" + paths["memory"]))
    directory = parent / f"layermem-test-{os.getpid()}"
    try:
        try:
            directory.mkdir()
            with (directory / ("memory.max" if unified else "memory.limit_in_bytes")).open("r+") as limit:
                limit.write(str(96 * MIB))
        except OSError as error:
            pytest.skip(f"this machine lets no memory limit be set: {error}")
        if len(Path("/proc/swaps").read_text().splitlines()) > 1:
            pytest.skip("this machine would swap, and not kill")
        yield lambda: (directory / "cgroup.procs").write_text(str(os.getpid()))
    finally:
        with contextlib.suppress(OSError):
            directory.rmdir()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSEGV, signal.SIGTERM])
def test_run_says_where_and_how_its_program_died_and_what_was_held(number):
    result = run(*PROFILER, "training", "signal_in=5", f"signal={number.value}", status=-number)
    assert f"died in step 5, forward of head: ended by {number.name}." in result.stderr
    assert "Held at death" in result.stderr
    assert "Peak 6.0 MiB" in result.stderr
    assert result.stdout == ""
    rank = report()["ranks"][0]
    assert (rank["state"], rank["steps"], rank["ending"]["signal"]) == ("died", 4, number)
    assert layers(report())["conv"]["live"] == {"weight": 4 * MIB, "activation": MIB}


@pytest.mark.parametrize("launcher", [[], ["sh", "-c", '"$@"; exit', "sh"], mpirun(1)])
def test_a_kill_by_a_real_memory_limit(cgroup, launcher):
    command = [*PROFILER, *launcher, "training", "steps=100", "leak_kib=4096", "sleep_ms=5"]
    said = run(*command, status=137 if launcher else -signal.SIGKILL, preexec_fn=cgroup).stderr
    result = report()
    rank = result["ranks"][0]
    assert rank["state"] == "out_of_memory"
    assert rank["ending"]["killed_for_memory"] is True
    assert rank["open_call"]["layer"] == "head"
    assert host(result)["limit_bytes"] == result["nodes"][0]["limit_bytes"] == 96 * MIB
    assert 60 * MIB < host(result)["live_bytes"] < 104 * MIB
    assert result["findings"][0]["bytes_per_step"] == 4 * MIB
    assert result["findings"][0]["steps_left"] <= 2
    for words in ["killed by the kernel for memory", "the cgroup's limit of 96.0 MiB", "a possible leak"]:
        assert words in said


def test_with_no_witness_a_kill_near_the_limit_is_probably_for_memory(cgroup):
    run("training", "ask_in=3", "ask_mib=200", status=-signal.SIGKILL, preexec_fn=cgroup, env=preloaded())
    assert (report()["ranks"][0]["state"], layers(report())["head"]["live"]) == ("died", {"undecided": 200 * MIB})
    assert "probably killed for memory" in run("layermem", "report").stdout
    run("training", "signal_in=3", "signal=9", status=-signal.SIGKILL, preexec_fn=cgroup, env=preloaded())
    assert "probably" not in run("layermem", "report").stdout


@pytest.mark.parametrize("witness", [False, True])
@pytest.mark.parametrize(("reaction", "status"), [(0, -signal.SIGABRT), (1, 1), (2, 1), (3, 0)])
def test_a_failed_request_is_fatal_only_if_the_program_does_not_go_on(witness, reaction, status):
    command = ["training", "ask_in=3", "ask_mib=2000", f"on_failure={reaction}"]
    options = {"status": status, "preexec_fn": address_space(1024 * MIB)}
    said = (run(*PROFILER, *command, **options) if witness else run(*command, env=preloaded(), **options)).stderr
    rank = report()["ranks"][0]
    (failure,) = rank["failures"]
    assert (rank["state"], failure["recovered"]) == (("out_of_memory", False) if status else ("finished", True))
    assert (failure["bytes"], failure["layer"], failure["step"], failure["cause"]) == (2000 * MIB, "head", 3, "full")
    assert failure["holders"][0] == {"layer": "conv", "bytes": 5 * MIB, "live": {"weight": 4 * MIB, "activation": MIB}}
    assert (failure["limit"]["kind"], host(report())["limit_bytes"]) == ("address_space", 1024 * MIB)
    assert ("Held at the failure" in said) == (witness and status != 0)


def test_the_steps_left_are_those_that_the_job_then_runs():
    command = [*PROFILER, "training", "leak_kib=2048", "leak_from=5"]
    run(*command, "steps=20", preexec_fn=address_space(256 * MIB))
    leak = report()["findings"][0]
    assert (leak["kind"], leak["layer"], leak["role"]) == ("leak", "head", "activation")
    assert (leak["bytes_per_step"], leak["first_step"]) == (2 * MIB, 5)
    run(*command, "steps=999", status=-signal.SIGABRT, preexec_fn=address_space(256 * MIB))
    assert abs(report()["ranks"][0]["steps"] - 20 - leak["steps_left"]) <= 2


@pytest.mark.parametrize("events", ["4096", "262144"])
def test_a_job_that_takes_all_memory_goes_on_and_so_does_its_profile(events):
    variables = {"LAYERMEM_JOURNAL_EVENTS": events}
    result = run(*PROFILER, "training", "hog_in=1", "steps=3000", preexec_fn=address_space(128 * MIB), env=variables)
    rank = report()["ranks"][0]
    assert (result.stdout, result.stderr.count("\n"), result.stderr.count("memory ran short")) == ("done\n", 2, 1)
    assert (rank["state"], rank["steps"], rank["notices"]) == ("finished", 3000, [])
    assert layers(report())["head"]["max_bytes"] > 64 * MIB


@pytest.mark.parametrize("inside", [False, True])
def test_the_rank_that_died_first_leads_those_that_the_launcher_tore_down(inside):
    job = ["training", "steps=9999", "sleep_ms=50", "only_rank=3", "signal_in=8", "signal=9"]
    said = run(*(mpirun(4) + PROFILER if inside else PROFILER + mpirun(4)), *job, status=137).stderr
    result = report()
    assert (result["run"]["dead_ranks"][0], sorted(result["run"]["dead_ranks"])) == (2, [0, 1, 2, 3])
    assert said.count("Held at death") == 1
    assert "Held at death, rank 2" in said
    assert "Deaths, in order" in run("layermem", "report").stdout


def test_with_no_witness_deaths_are_ordered_by_the_last_sign_of_life_and_missing_ranks_are_named():
    for rank in (3, 0, 2):
        run("training", "signal_in=2", "signal=9", status=-9, env={"RANK": str(rank), "WORLD_SIZE": "5"})
        time.sleep(0.02)
    assert (report()["run"]["dead_ranks"], report()["run"]["missing_ranks"]) == ([3, 0, 2], [1, 4])
    assert "No readable profile of ranks 1, 4." in run("layermem", "report", "--format", "death").stdout


@pytest.mark.parametrize(("script", "state"), [(["enter=conv"], "died"), (["enter=conv", "exit", "stop"], "finished")])
def test_a_rank_that_exits_with_an_error_leads_the_deaths_that_follow(script, state):
    run("scripted", "start", "alloc=5", *script, "status=3", status=3, env={"RANK": "1", "WORLD_SIZE": "2"})
    run("scripted", "start", "kill", status=-9, env={"RANK": "0", "WORLD_SIZE": "2"})
    result = report()
    rank = result["ranks"][1]
    assert (result["run"]["dead_ranks"], rank["state"], rank["ending"]["exit_status"]) == ([1, 0], state, 3)
    assert re.search(r"Rank 1 on .*: exited with status 3\.", run("layermem", "report").stdout)


def test_a_script_that_goes_on_after_a_death_gets_one_line():
    said = run("layermem", "run", "--", "sh", "-c", "scripted enter=conv kill; true").stderr
    assert "layermem: Rank 0: died in step 1, forward of conv." in said
    assert "Held" not in said


def test_a_program_that_ends_well_without_its_exit_handlers_has_finished():
    assert "died" not in run("layermem", "run", "--", "scripted", "enter=conv", "alloc=5", "quit").stderr
    assert (report()["ranks"][0]["state"], run("layermem", "report", "--format", "death").stdout) == ("finished", "")


def test_a_node_sums_its_ranks():
    run(*PROFILER, *mpirun(3), "training")
    result = report()
    (node,) = result["nodes"]
    spaces = [host(result, rank) for rank in range(3)]
    assert node["ranks"] == [0, 1, 2]
    for key in ("peak_bytes", "most_charged_bytes"):
        assert node[key] == sum(space[key] for space in spaces)
    assert node["limit_bytes"] <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def test_the_resident_figure_is_the_kernels():
    with subprocess.Popen(
        [*map(str, PROFILER), "training", "ask_in=1", "ask_mib=64", "wait_in=3"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as job:
        job.stdout.readline()
        pid = next(Path().rglob("*.lmem")).stem.rsplit("-", 1)[1]
        resident = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        space = host(report())
        job.communicate(b"\n")
    assert abs(space["last_charged_bytes"] - resident) < MIB
    reading = space["reading"]
    assert space["untracked_bytes"] == reading["charged_bytes"] - reading["used_bytes"] - reading["free_heap_bytes"]


OLD_KERNEL = {"LD_PRELOAD": str(BUILD / "lib/libold_kernel.so")}


@pytest.mark.parametrize("prefix", [[], ["layermem", "run", "--"], PROFILER])
@pytest.mark.parametrize(
    "script",
    ["scripted start enter=conv quit; true", "exec scripted start enter=conv quit", "scripted start quick; true"],
)
def test_an_exit_of_0_without_handlers_has_finished_under_a_script_and_with_no_watcher(prefix, script):
    assert "died" not in run(*prefix, "sh", "-c", script, env=OLD_KERNEL).stderr
    assert report()["ranks"][0]["state"] == "finished"


def test_on_an_older_kernel_the_signal_is_read_until_the_job_is_waited_for():
    command = [*PROFILER, "training", "signal_in=2", "signal=11"]
    job = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env={**os.environ, **OLD_KERNEL})
    assert "ended by SIGSEGV" in job.stderr.read()  # before it is waited for
    assert job.wait() == -signal.SIGSEGV


def test_a_killed_job_whose_status_is_hidden_from_the_watcher_has_not_finished():
    unprivileged = ["setpriv", "--bounding-set=-sys_ptrace"] * (os.geteuid() == 0)
    run(*unprivileged, "layermem", "run", "--", "scripted", "enter=conv", "hide", "kill", status=-9, env=OLD_KERNEL)
    assert report()["ranks"][0]["state"] == "died"


def test_the_next_command_waits_for_the_watcher():
    with subprocess.Popen(["layermem", "run", "--", "scripted", "enter=conv", "wait"], stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        (watcher,) = set(processes_in(Path.cwd())) - {job.pid, os.getpid()}
        os.kill(watcher, signal.SIGSTOP)
        job.kill()
    threading.Timer(0.5, os.kill, (watcher, signal.SIGCONT)).start()
    assert report()["ranks"][0]["ending"]["witnessed"]


def processes_in(directory):
    for link in Path("/proc").glob("[0-9]*/cwd"):
        with contextlib.suppress(OSError):
            if link.readlink() == directory:
                yield int(link.parent.name)


def test_the_watcher_outlives_a_kill_of_the_whole_group():
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with subprocess.Popen(["layermem", "run", "--", "scripted", "enter=conv", "alloc=5", "wait"], **options) as job:
        job.stdout.readline()
        os.killpg(job.pid, signal.SIGKILL)
        assert "died in step 1, forward of conv: ended by SIGKILL." in job.stderr.read()
