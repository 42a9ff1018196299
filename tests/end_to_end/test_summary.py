"""Every format says the same, and none needs all ranks in memory."""

import html
import json
import subprocess
from pathlib import Path

import pytest
from running import BUILD, MIB, run, without_sanitizers

REFUSAL = run(
    BUILD / "bin/layermem", "report", "--format=none", status=2, env={"ASAN_OPTIONS": "detect_leaks=0"}
).stderr
FORMATS = REFUSAL.strip().rsplit("use one of ", 1)[1].split(", ")


@pytest.fixture
def uneven():
    """Of three ranks, each on a GPU of its own, one holds ten times the other and dies, and one is missing."""
    for rank, size, end, status in ((0, 10 * MIB, [], 0), (1, 100 * MIB, ["kill"], -9)):
        scratch = ["enter=conv", f"alloc={size // 2}", "release", "exit"]
        words = ["start", f"gpu={rank}", *scratch, "enter=fc", f"alloc={size}", "exit", "step", *end]
        run("scripted", *words, status=status, env={"RANK": str(rank), "WORLD_SIZE": "3"})
    return json.loads(run("layermem", "report", "--format=json").stdout)


def sentences_of(format, *options):
    result = run("layermem", "report", "--format", format, *options)
    text = result.stderr if format == "csv" else result.stdout
    return " ".join(html.unescape(text.replace("\\", "")).split())


def test_ranks_on_different_gpus_are_compared(uneven):
    found = [(each["kind"], each["rank"], each["space"], each["bytes"]) for each in uneven["findings"]]
    assert found == [("workspace", 1, "cuda:1", 50 * MIB), ("imbalance", 1, "cuda:1", 45 * MIB)]
    assert uneven["across_ranks"]["cuda"]["peak"]["mean_bytes"] == 55 * MIB
    assert uneven["across_ranks"]["cuda:0"]["peak"]["max_bytes"] == 10 * MIB
    assert uneven["warnings"] == ["Rank 1: died in step 2, outside any layer.", "No readable profile of rank 2."]


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_has_the_same_findings_and_warnings(uneven, format):
    said = sentences_of(format)
    expected = [*uneven["warnings"], *(finding["message"] for finding in uneven["findings"])]
    assert len(expected) == 4
    assert [sentence for sentence in expected if sentence not in said] == []


@pytest.mark.parametrize("format", ["text", "markdown", "html", "notebook"])
@pytest.mark.usefixtures("uneven")
def test_the_formats_for_people_have_the_same_advice(format):
    assert "100% of the peak, with 100.0 MiB in fc. No backward follows there" in sentences_of(format)


@pytest.mark.usefixtures("uneven")
def test_a_trace_of_a_gpu_that_only_one_rank_has():
    events = json.loads(run("layermem", "report", "--format=trace", "--space=cuda:1").stdout)["traceEvents"]
    assert max(event["args"]["bytes"] for event in events if event["name"] == "cuda:1 used") == 100 * MIB
    assert [event for event in events if event["name"].startswith("cuda:0")] == []


def most_resident(*command):
    timed = subprocess.run(["time", "-f%M", *command], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True)
    return 1024 * int(timed.stderr.split()[-1])


@without_sanitizers("it measures memory")
@pytest.mark.parametrize("format", ["csv", "json", "trace", "lbann"])
def test_an_export_keeps_some_bytes_for_each_layer_of_each_rank_and_no_more(format):
    for ranks in (30, 130):
        run("many_ranks", ranks, ranks, 1000, 1, 8000)
    # The resident size varies from run to run by some hundred KiB.
    command = ["layermem", "report", "--format", format]
    few, many = (min(most_resident(*command, ranks) for _ in range(2)) for ranks in ("30", "130"))
    assert many - few < 100 * 1000 * 50  # a layer's figures alone are 600 bytes


def test_ranks_that_wait_in_a_temporary_file_come_back_whole_and_leave_nothing():
    run("many_ranks", "out", 40, 1000, 1, 8000)
    Path("scratch").mkdir()
    rows = run("layermem", "report", "--format=csv", "out", env={"TMPDIR": "scratch"}).stdout.splitlines()
    alone = run("layermem", "report", "--format=csv", "out", "--rank=39").stdout.splitlines()
    assert len(rows) == 1 + 40 * 1000
    assert rows[-1000:] == alone[1:]
    assert list(Path("scratch").iterdir()) == []
    assert run("layermem", "report", "--format=csv", "out", env={"TMPDIR": "missing"}).stdout.splitlines() == rows
