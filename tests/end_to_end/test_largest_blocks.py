"""The largest blocks and their lines, in each format."""

import csv
import fcntl
import io
import json
import os
import pty
import struct
import subprocess
import termios

import pytest
from running import MIB, ROOT, host, report, run

FOR_PEOPLE = ["text", "markdown", "notebook", "html", "lbann"]
FAMILY = [word for i in range(4) for word in (f"enter=net.h.{i}.fc", f"alloc={MIB}", f"floats={MIB // 4}", "exit")]
JOB = [
    "line=7:/home/me/train.py",
    "op=aten::ones",
    f"alloc={6 * MIB}",
    "line=21:/home/me/net.py",
    "op=aten::mm",
    *FAMILY,
]
TIMES = "\N{MULTIPLICATION SIGN}"


def shown(*options, **keywords):
    return run("layermem", "report", *options, **keywords).stdout


def table(title, text):
    """Its rows, with one space between cells."""
    (part,) = [part for part in text.split("\n\n") if part.startswith(title)]
    return [" ".join(line.split()) for line in part.splitlines()[1:]]


def test_the_largest_at_the_peak_are_summed_by_line():
    run("scripted", "start", *JOB, "step")
    assert table("Largest at the peak", shown()) == [
        "6.0 MiB other ones (outside) train.py:7",
        f"4.0 MiB activations {TIMES}4 262144 f32 mm h.*.fc net.py:21",
    ]
    assert table("Largest at the peak", shown("--top=1"))[1] == "4.0 MiB 4 more"
    for format in FOR_PEOPLE:
        assert "net.py:21" in shown("--format", format), format


def test_depth_rolls_up_the_layers_of_blocks():
    run("scripted", "start", *JOB, "step")
    blocks = host(report("--depth=2"))["blocks_at_peak"]
    assert [(each["layer"], each["count"], each["bytes"], each["site"]["file"]) for each in blocks] == [
        ("(outside)", 1, 6 * MIB, "/home/me/train.py"),
        ("net.h", 4, 4 * MIB, "/home/me/net.py"),
    ]


def test_csv_has_each_layers_line_and_in_full_a_row_for_each_block():
    run("scripted", "start", *JOB, "step")
    plain, full = (list(csv.DictReader(io.StringIO(shown("--format=csv", *more)))) for more in ([], ["--full"]))
    assert [row["at_peak_site"] for row in plain] == ["/home/me/train.py:7", *["/home/me/net.py:21"] * 4]
    assert [{key: row[key] for key in plain[0]} for row in full if not row["list"]] == plain
    blocks = [row for row in full if row["list"] == "at_peak"]
    assert sum(int(row["bytes"]) for row in blocks) == 10 * MIB
    assert [blocks[1][key] for key in ("shape", "dtype", "operator", "site", "own_site", "max_bytes")] == [
        *("262144", "float32", "aten::mm", "/home/me/net.py:21", "", "")
    ]


def test_a_death_lists_what_was_live_and_not_the_peak():
    words = ["line=1:early.py", f"alloc={9 * MIB}", "release", "step", "line=2:late.py", f"alloc={MIB}", "kill"]
    said = run("layermem", "run", "--", "scripted", "start", *words, status=-9).stderr
    assert table("Largest at death", said) == ["1.0 MiB other (outside) late.py:2"]
    for format in FOR_PEOPLE:
        assert "Largest at death" in shown("--format", format), format


@pytest.mark.parametrize(("end", "status"), [(["status=1"], 1), (["step", "step"], 0)])
def test_a_failed_request_has_its_own_line_and_those_of_what_was_held(end, status):
    words = [
        "line=3:held.py",
        f"alloc={MIB}",
        "line=9:asks.py",
        "op=aten::cat",
        "enter=a",
        f"fail={MIB}",
        "release",
        "exit",
    ]
    run("scripted", "start", "gpu=0", *words, *end, status=status)
    title = "Largest at the failure" if status else "Largest at the last failure"
    assert table(title, shown()) == ["1.0 MiB other (outside) held.py:3"]
    for format in FOR_PEOPLE + ["death"] * status:
        assert "asked for by cat at asks.py:9" in " ".join(shown("--format", format).split()), format
    rows = csv.DictReader(io.StringIO(shown("--format=csv", "--full")))
    assert {(row["list"], row["site"]) for row in rows} >= {("request", "asks.py:9"), ("failure", "held.py:3")}


def test_a_leak_names_its_line():
    step = ["enter=fc", "line=5:leaks.py", f"alloc={MIB}", "exit", "step"]
    run("scripted", "start", "line=1:setup.py", "enter=fc", f"alloc={99 * MIB}", "exit", "step", "step", *step * 40)
    finding = report()["findings"][0]
    assert (finding["kind"], finding["site"]["file"], finding["site"]["line"]) == ("leak", "leaks.py", 5)
    assert "The blocks were made at leaks.py:5." in finding["message"]
    assert [each["site"]["file"] for each in finding["sites"]] == ["leaks.py"]
    (row,) = table("Largest in the leak", shown())
    assert row.endswith(" fc leaks.py:5")
    for format in FOR_PEOPLE:
        assert "Largest in the leak" in shown("--format", format), format


def test_a_profile_without_sites_says_why():
    run("layermem", "run", "--no-sites", "--", "scripted", "start", *JOB, "step")
    assert table("Largest at the peak", shown())[1] == f"4.0 MiB activations {TIMES}4 262144 f32 h.*.fc"
    for format in FOR_PEOPLE:
        assert "no sites, since it was recorded with --no-sites" in shown("--format", format), format
        for version in (1, 2, 3):
            old = ROOT / f"tests/fixtures/format-{version}-died.lmem"
            assert "no sites, since an earlier version" in shown(old, "--format", format), format


def test_files_and_operators_stay_text():
    run("scripted", "start", "line=1:=<b>\x1b[2J", "op=@<i>\x1b[1J", "alloc=5", "step")
    for format in [*FOR_PEOPLE, "csv", "json"]:
        text = shown("--format", format, "--full")
        assert "\x1b" not in text
        assert format not in ("markdown", "notebook", "html") or "=<b>" not in text
    assert ",'@<i>\\x1b[1J,'=<b>\\x1b[2J:1," in shown("--format=csv", "--full")


def test_text_fits_columns_or_else_the_terminal():
    run("scripted", "start", *JOB, "step")
    narrow = shown("--full", env={"COLUMNS": "50"})
    assert max(map(len, narrow.splitlines())) <= 50
    assert "net.py:21" in narrow
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 50, 0, 0))
    subprocess.run(["layermem", "report", "--top=1"], stdout=theirs, env={**os.environ, "NO_COLOR": "1"}, check=True)
    os.close(theirs)
    with open(ours) as terminal:
        expected = shown("--top=1", env={"COLUMNS": "50"}).splitlines(keepends=True)
        assert [terminal.readline() for _ in expected] == expected


def test_diff_says_which_lines_grew_in_another_checkout_after_an_edit():
    for name, first, grown in (("before", 10, MIB), ("after", 13, 3 * MIB)):
        words = [f"line={first}:/{name}/train.py", f"alloc={MIB}", f"line={first + 1}:/{name}/train.py", "op=aten::cat"]
        run("scripted", "start", *words, f"alloc={grown}", "step", env={"LAYERMEM_OUTPUT": name})
    diff = ["layermem", "diff", "before", "after"]
    assert table("Change by line", run(*diff).stdout) == ["train.py:14 (was line 11) 1.0 3.0 +2.0 cat"]
    assert "| train.py:14 (was line 11) | 1.0 | 3.0 | +2.0 | cat |" in run(*diff, "--format=markdown").stdout
    (line,) = json.loads(run(*diff, "--format=json").stdout)["spaces"]["host"]["lines"]
    assert (line["site"]["before"]["file"], line["site"]["after"]["line"]) == ("/before/train.py", 14)
    assert (line["change_bytes"], line["operators"]) == (2 * MIB, ["aten::cat"])

    run("layermem", "run", "--no-sites", "-o", "before", "--", "scripted", "start", f"alloc={MIB}", "step")
    result = json.loads(run(*diff, "--format=json").stdout)
    assert result["spaces"]["host"]["lines"] is None
    assert "The run before has no sites" in result["notes"][0]
    assert result["notes"][0] in run(*diff).stdout
