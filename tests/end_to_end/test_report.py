import csv
import io
import json
import os
import pty
import subprocess
from pathlib import Path

import pytest
from running import ROOT, host, layers, report, run

FIXTURES = ROOT / "tests/fixtures"


def record(rank=0, ranks=1):
    script = ["enter=net.a", "alloc=3000", "exit", "enter=net.b", f"alloc={5000 + rank}", "exit", "step"]
    run("scripted", "start", *script, env={"RANK": str(rank), "WORLD_SIZE": str(ranks)})
    return next(Path().rglob(f"rank-{rank}-*.lmem"))


def test_json_has_every_promised_field():
    record()
    result = report()
    rank, space = result["ranks"][0], host(result)
    assert result["schema"] == 1
    assert result["run"].items() >= {"world_size": 1, "missing_ranks": [], "tags": {}}.items()
    assert result["run"]["target"] == rank["target"] != ""
    assert rank.items() >= {"rank": 0, "steps": 1, "state": "finished", "open_call": None, "failures": []}.items()
    assert rank["quality"].keys() >= {"dropped_events", "unknown_frees", "unbalanced_calls", "split_steps"}
    assert [space[key] for key in ("reserved_peak_bytes", "cached_bytes")] == [None] * 2
    assert space["limit_bytes"] == min(limit["bytes"] for limit in space["limits"])
    assert space["untracked_bytes"] == space["reading"]["charged_bytes"] - 8000 - space["reading"]["cached_bytes"]
    assert space["peak_at"] == {"step": 1, "layer": "net.b", "phase": "forward", "activity": "evaluation"}
    assert layers(result)["net.a"].keys() >= {"name", "type", "at_peak", "max", "live", "phases", "tensors"}
    assert result["findings"] == []


def test_csv_has_a_row_for_each_rank_and_layer():
    record(0, 2)
    record(1, 2)
    rows = csv.DictReader(io.StringIO(run("layermem", "report", "--format", "csv", "--sort", "total").stdout))
    assert [(row["rank"], row["layer"], row["at_peak_activation"], row["max_bytes"]) for row in rows] == [
        ("0", "net.b", "5000", "5000"),
        ("0", "net.a", "3000", "3000"),
        ("1", "net.b", "5001", "5001"),
        ("1", "net.a", "3000", "3000"),
    ]


def test_options_narrow_the_report():
    record(0, 2)
    record(1, 2)
    result = report("--rank", "1", "--depth", "1", "--space", "host")
    assert [rank["rank"] for rank in result["ranks"]] == [1]
    assert {name: layer["max"] for name, layer in layers(result).items()} == {"net": {"activation": 8001}}
    text = run("layermem", "report", "--top", "1", "--sort", "name").stdout
    assert ", in net " in text
    assert "\na " in text
    assert "\nb " not in text
    assert "\n1 more" in text
    run("layermem", "report", "-o", "report.md")
    assert "| b | Scripted | 4.9 | 4.9 | 63% |" in Path("report.md").read_text()


def test_colour_is_only_for_a_terminal():
    def on_terminal(**variables):
        ours, theirs = pty.openpty()
        subprocess.run(
            ["layermem", "report"], stdout=theirs, env={**os.environ, "TERM": "xterm", **variables}, check=True
        )
        text = os.read(ours, 4096)
        os.close(ours)
        os.close(theirs)
        return text

    record()
    assert b"\x1b[" in on_terminal(NO_COLOR="")
    assert b"\x1b[" not in on_terminal(NO_COLOR="1")
    assert "\x1b[" not in run("layermem", "report").stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent"], "absent: cannot read: No such file"),
        (["empty"], "empty: no profile there"),
        (["notes.txt"], "notes.txt: not a layermem profile"),
        (["--frobnicate"], "--frobnicate"),
        (["--format", "yaml"], "no format 'yaml'"),
        (["--rank", "5"], "no profile of rank 5"),
        (["--space", "cuda:0"], "no space 'cuda:0'; the run has host"),
        (["--top", "-1"], "--top: '-1'"),
        (["--depth", "two"], "--depth: 'two'"),
        (["--sort", "colour"], "no column 'colour'"),
        (["-o", "absent/report.txt"], "absent/report.txt: cannot write"),
        (["-o", "/dev/full"], "No space left"),
    ],
)
def test_bad_input_is_one_line(arguments, cause):
    record()
    Path("empty").mkdir()
    Path("notes.txt").write_text("no profile")
    result = run("layermem", "report", *arguments, status=2)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert cause in result.stderr


def contains(actual, expected):
    """Later releases may add keys, and reword messages."""
    if isinstance(expected, dict):
        return all(key == "message" or contains(actual[key], value) for key, value in expected.items())
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(map(contains, actual, expected))
    return actual == expected


@pytest.mark.parametrize("name", sorted(path.stem for path in FIXTURES.glob("format-*.lmem")))
def test_profiles_of_every_format_open_whole(name):
    expected = json.loads((FIXTURES / f"{name}.json").read_text())
    assert contains(report(FIXTURES / f"{name}.lmem")["ranks"], expected["ranks"])


def test_a_profile_of_format_4_keeps_what_advice_needs():
    advice = run("layermem", "advise", FIXTURES / "format-4-training.lmem", "--peak-only").stdout
    for change in ("Compute the loss in", "Use fused AdamW", "Checkpoint net.{0-1}"):
        assert change in advice
