"""Full disks, network file systems, and files that are deleted or damaged."""

import json
import os
import resource
import shutil
import signal
import struct
import subprocess
from pathlib import Path

import pytest
from running import BUILD, host, report, run, waiting, without_sanitizers

SCRIPT = ["start", "alloc=100", "step", "alloc=20", "step", "enter=conv", "alloc=3"]
LOCAL = {"LAYERMEM_JOURNAL_DIR": "local"}


def network(prefix):
    return {"LD_PRELOAD": str(BUILD / "lib/libnetwork_file_system.so"), "NETWORK_FILES": str(prefix)}


def files(directory):
    return [path for path in Path(directory).rglob("*") if path.is_file()]


def test_run_copies_the_tail_over_from_a_node_local_journal():
    run("layermem", "run", "--", "scripted", *SCRIPT, "kill", status=-signal.SIGKILL, env=LOCAL)
    rank = report()["ranks"][0]
    assert (rank["open_call"]["layer"], host(report())["live_bytes"], rank["notices"]) == ("conv", 123, [])
    assert files("local") == []


@pytest.mark.parametrize("chosen", [True, False])
def test_without_run_the_tail_is_read_where_it_lies_or_is_said_to_be_lost(chosen):
    Path("local").mkdir()
    variables = LOCAL if chosen else {**network(Path("layermem-out").resolve()), "TMPDIR": str(Path("local").resolve())}
    run("scripted", *SCRIPT, "kill", status=-signal.SIGKILL, env=variables)
    (journal,), (profile,) = files("local"), files("layermem-out")
    assert host(report())["live_bytes"] == 123
    assert profile.stat().st_size < 16384
    assert str(journal) in report()["ranks"][0]["notices"][0]
    journal.rename("kept")
    assert (host(report())["live_bytes"], report()["ranks"][0]["steps"]) == (120, 2)
    assert "the record ends after 2 steps; the latest events are missing" in run("layermem", "report").stdout
    shutil.copy("kept", profile)
    assert (host(report())["live_bytes"], report()["ranks"][0]["notices"]) == (123, [])


def test_a_finished_job_leaves_no_journal_and_a_bad_place_for_it_costs_one_line():
    run("scripted", *SCRIPT, env=LOCAL)
    assert (host(report())["live_bytes"], files("local")) == (123, [])
    said = run("scripted", *SCRIPT, "kill", status=-9, env={"LAYERMEM_JOURNAL_DIR": "/proc/nowhere"}).stderr
    assert said.count("\n") == 1
    assert "LAYERMEM_JOURNAL_DIR" in said
    assert host(report())["live_bytes"] == 123


def test_a_local_journal_that_is_deleted_or_damaged_is_named(monkeypatch):
    monkeypatch.setenv("LAYERMEM_JOURNAL_DIR", "local")
    # Each step saves a state, and AddressSanitizer would keep what that frees, which looks like a leak.
    monkeypatch.setenv("ASAN_OPTIONS", os.environ.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=0")
    with waiting("training", "wait_in=3") as job:
        shutil.rmtree("local")
        said = job.communicate("\n")[1]
    assert said.count("\n") == 1
    assert "journal has been deleted" in said
    assert report()["ranks"][0]["steps"] == 10
    run("scripted", *SCRIPT, "kill", status=-9)
    files("local")[0].write_bytes(files("local")[0].read_bytes()[:20000])
    assert host(report())["live_bytes"] == 120
    assert "cut short" in report()["ranks"][0]["notices"][-1]


def test_a_node_with_no_local_file_system_keeps_the_settled_steps():
    run("scripted", *SCRIPT, "kill", status=-signal.SIGKILL, env=network("/"))
    assert host(report())["peak_bytes"] == 120
    assert "tail was lost" in report()["ranks"][0]["notices"][0]
    run("scripted", *SCRIPT, env=network("/"))
    assert (host(report())["peak_bytes"], report()["ranks"][0]["notices"]) == (123, [])


def test_a_file_size_limit_costs_one_line_and_not_the_job():
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    result = run("scripted", "start", "alloc=5", "status=3", status=3, preexec_fn=limit)
    assert result.stderr.count("\n") == 1
    assert "File too large" in result.stderr
    assert files(".") == []


def test_a_file_that_cannot_grow_in_mid_run_costs_one_line_and_marks_the_profile():
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    script = ["start", *["alloc=5"] * 1000, "status=3"]
    result = run("scripted", *script, status=3, preexec_fn=limit, env={"LAYERMEM_JOURNAL_EVENTS": "16"})
    assert result.stderr.count("\n") == 1
    assert "recording stops, and the job goes on" in result.stderr
    assert 0 < host(report())["peak_bytes"] < 5000
    assert "recording stopped early" in report()["ranks"][0]["notices"][0]
    assert report()["run"]["dead_ranks"] == []


@without_sanitizers("the sanitizer keeps what is freed, which is rightly warned of as growth")
@pytest.mark.parametrize(("steps", "whole"), [(20, True), (9000, False)])
def test_a_disk_that_really_fills_costs_one_line_and_not_the_job(steps, whole):
    private = ["unshare", "--map-root-user", "--mount"]
    Path("disk").mkdir()
    mount = "mount -t tmpfs -o size=1m none disk"
    if subprocess.run([*private, "sh", "-c", mount], capture_output=True).returncode != 0:
        pytest.skip("this machine lets no private file system be mounted")
    script = f"""{mount}; mkfifo go
        training steps={steps} wait_in=2 <go | (exec 3>go; read line; cat /dev/zero >disk/fill 2>&-; echo >&3; cat >out)
        layermem report disk --format json"""
    result = run(*private, "sh", "-c", script, env={"LAYERMEM_OUTPUT": "disk", "LAYERMEM_JOURNAL_EVENTS": "4096"})
    assert Path("out").read_text() == "done\n"
    assert result.stderr.count("\n") == 1
    assert "No space left" in result.stderr
    rank = json.loads(result.stdout)["ranks"][0]
    assert (rank["steps"] == steps) == whole
    assert (rank["state"] == "finished") == whole
    assert rank["steps"] >= 20


@pytest.mark.parametrize("variables", [{}, LOCAL])
def test_a_directory_deleted_in_mid_run_costs_one_line_and_not_the_job(variables, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with waiting("layermem", "run", "--", "training", "wait_in=3") as job:
        shutil.rmtree("layermem-out")
        output, said = job.communicate("\n")
    assert job.returncode == 0
    assert output == "done\n"
    assert said.count("\n") == 1
    assert "has been deleted" in said
    assert files(".") == []


def record(rank, *script, status=0, events="1024"):
    variables = {"RANK": str(rank), "WORLD_SIZE": "2", "LAYERMEM_JOURNAL_EVENTS": events}
    run("scripted", "start", *script, status=status, env=variables)
    return next(Path().rglob(f"rank-{rank}-*.lmem"))


def flipped(data, offset):
    return data[:offset] + bytes([data[offset] ^ 1]) + data[offset:][1:]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: b"", "not a layermem profile"),
        (lambda data: data[:50], "cut short"),
        (lambda data: data[:150], "cut short"),
        (lambda data: flipped(data, 150), "checksum"),
        (lambda data: flipped(data, 16), "checksum"),
        (lambda data: data[:8] + b"\x05" + data[9:], "written by format 5, this is 4; upgrade layermem"),
    ],
)
def test_a_file_with_nothing_sound_is_named_and_the_other_ranks_still_report(damage, cause):
    record(0, *SCRIPT)
    path = record(1, *SCRIPT)
    path.write_bytes(damage(path.read_bytes()))
    assert cause in run("layermem", "report", path, status=2).stderr
    result = report()
    assert (len(result["ranks"]), result["run"]["missing_ranks"]) == (1, [1])
    assert cause in result["run"]["notices"][0]
    assert "No readable profile of rank 1" in run("layermem", "report", "--format", "csv").stderr


@pytest.mark.parametrize("damage", [lambda data: data[:-20], lambda data: flipped(data, -20)])
def test_damage_after_the_figures_leaves_them_whole(damage):
    path = record(1, *SCRIPT)
    before = report()["ranks"]
    path.write_bytes(damage(path.read_bytes()))
    assert report()["ranks"] == before
    assert path.name in report()["run"]["notices"][0]


JOURNAL, EVENT = 4096, 24


def allocs_in(data, events, lap=1):
    """Their offsets."""
    slots = range(JOURNAL, JOURNAL + events * EVENT, EVENT)
    return [at for at in slots if data[at + 20] == 2 and data[at + 23] & 3 == lap]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data, at: data[: at + 5], "cut short"),
        (lambda data, at: flipped(data, at + 15), "checksum"),
        (lambda data, at: data[:at] + bytes(4096) + data[at + 4096 :], "checksum"),
    ],
)
def test_a_damaged_journal_gives_the_events_before_the_damage(damage, cause):
    path = record(1, *["alloc=1"] * 500, "kill", status=-9, events="2048")
    data = path.read_bytes()
    path.write_bytes(damage(data, allocs_in(data, 2048)[30]))
    assert host(report())["live_bytes"] == 30
    assert cause in report()["run"]["notices"][0]


def has_turns(checkpoint):
    """Each section is one field with its length, and then a hash of 9 bytes."""
    while checkpoint and checkpoint[0] >> 3 != 5:
        length, at = 0, 1
        while checkpoint[0] != 0x79 and (at == 1 or checkpoint[at - 1] > 127):
            length |= (checkpoint[at] & 127) << 7 * (at - 1)
            at += 1
        checkpoint = checkpoint[9 if checkpoint[0] == 0x79 else at + length :]
    return bool(checkpoint)


def test_a_damaged_checkpoint_gives_way_to_an_earlier_one():
    for count in range(56, 500, 2):  # until the latest lies behind another, and has had no turn added
        shutil.rmtree("layermem-out", ignore_errors=True)
        path = record(1, *["alloc=1"] * count, "kill", status=-9, events="16")
        data = path.read_bytes()
        position, offset, size = struct.unpack_from("<QQQ", data, 88)
        if offset > JOURNAL + 16 * EVENT and not has_turns(data[offset : offset + size]):
            break
    path.write_bytes(data[: offset + 5])
    in_latest = count - len(allocs_in(data, 16, lap=1 + position // 16 % 2))
    assert in_latest - 2 * 16 <= host(report())["live_bytes"] < in_latest  # one or two turns of the ring
    assert "cut short" in report()["run"]["notices"][0]


def test_a_profile_whose_close_fails_does_not_replace_the_sound_one():
    said = run("scripted", *SCRIPT, env={"LD_PRELOAD": str(BUILD / "lib/libfailing_close.so")}).stderr
    (profile,) = files("layermem-out")
    assert "Disk quota exceeded" in said
    assert profile.stat().st_size == JOURNAL + 262144 * EVENT
    assert (host(report())["live_bytes"], report()["ranks"][0]["state"]) == (123, "finished")
