import json
from pathlib import Path

import pytest
from running import run


def record(name, *end, rank=0, ranks=1, status=0, env=None, **sizes):
    words = [word for layer, size in sizes.items() for word in (f"enter={layer}", f"alloc={size}", "exit")]
    variables = {"LAYERMEM_OUTPUT": name, "RANK": str(rank), "WORLD_SIZE": str(ranks), **(env or {})}
    run("scripted", "start", *words, "step", *end, status=status, env=variables)


def diff(*options, status=0):
    return run("layermem", "diff", "before", "after", *options, status=status)


def test_changes_are_by_layer_and_role_largest_first_and_add_up():
    record("before", same=100, grows=200, shrinks=900, goes=30)
    record("after", "alloc=5", same=100, grows=600, shrinks=100, comes=50)
    space = json.loads(diff("--format", "json").stdout)["spaces"]["host"]
    rows = [(each["name"], each["change"], each["added"], each["removed"]) for each in space["layers"]]
    assert rows == [
        ("shrinks", {"activation": -800}, False, False),
        ("grows", {"activation": 400}, False, False),
        ("comes", {"activation": 50}, True, False),
        ("goes", {"activation": -30}, False, True),
        ("(outside)", {"other": 5}, True, False),
    ]
    assert (space["change_bytes"], space["peak"]["before"]["bytes"]) == (-375, 1230)
    lines = [line.split() for line in diff("--top", "2").stdout.splitlines()]
    assert ["3", "more", "+20", "+5", "+25"] in lines
    assert ["total", "-380", "+5", "-375"] in lines
    assert ["removed", "goes"] in lines


@pytest.mark.parametrize(
    ("after", "limit", "status"),
    [
        (1050, "5%", 0),
        (1051, "5%", 1),
        (1003, " 0.3 %", 0),
        (1000, "0", 0),
        (1001, "0%", 1),
        (2024, "1KiB", 0),
        (2025, "1k", 1),
        (10, "0", 0),
    ],
)
def test_the_gate_fails_only_above_its_limit(after, limit, status):
    record("before", a=1000)
    record("after", a=after)
    assert ("Over the budget" in diff("--fail-above", limit, status=status).stdout) == (status == 1)
    assert json.loads(diff("--fail-above", limit, "--format=JSON", status=status).stdout)["over_budget"] == status
    diff()


def test_the_gate_goes_by_the_worst_rank_and_differing_settings_are_named():
    record("before", a=1000, env={"LAYERMEM_TARGET": "a100"})
    for rank, size in enumerate((500, 1200)):
        record("after", rank=rank, ranks=2, a=size, env={"LAYERMEM_TARGET": "h100"})
    result = diff("--fail-above", "10%", "-o", "comment.md", status=1)
    for text in (result.stderr, Path("comment.md").read_text()):
        assert "targets differ: a100 before, h100 after" in text
        assert "rank counts differ: 1 before, 2 after" in text
    assert "| a | Scripted | +200 | +200 |" in Path("comment.md").read_text()


@pytest.mark.parametrize(
    ("end", "options", "cause"),
    [
        (["kill"], {"status": -9}, "did not finish"),
        (["status=3"], {"status": 3}, "did not finish"),
        ([], {"ranks": 2}, "no profile of 1 rank"),
    ],
)
def test_a_run_that_is_not_whole_cannot_pass_the_gate(end, options, cause):
    record("before", a=1000)
    record("after", *end, **options, a=10)
    assert cause in diff().stdout
    gated = diff("--fail-above", "5%", status=2)
    assert cause in gated.stderr
    assert "Within" not in gated.stdout


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        ([{0: 100}], [{3: 100}], 0),
        ([{0: 100}], [{}], 2),  # the GPU's source may be lost
        ([{}], [{0: 100}], 1),
        ([{0: 100}, {1: 50}], [{0: 50}, {1: 100}], 0),
        ([{0: 100}, {1: 100}], [{0: 100}, {1: 100, 0: 1}], 0),
        ([{0: 300}, {1: 100, 0: 1}], [{2: 100}, {3: 100}], 0),
        ([{}, {0: 1, 1: 100}], [{}, {0: 90, 1: 100}], 1),
    ],
)
def test_gpus_are_compared_whatever_their_numbers(before, after, status):
    for name, ranks in {"before": before, "after": after}.items():
        for rank, gpus in enumerate(ranks):
            words = [word for gpu, size in gpus.items() for word in (f"gpu={gpu}", f"alloc={size}")]
            record(name, *words, rank=rank, ranks=len(ranks), a=1)
    diff("--fail-above", "5%", status=status)


def test_a_peak_that_moves_to_another_stage_of_a_pipeline_is_said_to():
    for name, size in {"before": 99, "after": 101}.items():
        record(name, rank=0, ranks=2, first=100)
        record(name, rank=1, ranks=2, second=size)
    assert "moved from rank 0 to rank 1, which has other layers" in diff().stdout


def test_a_run_that_measured_nothing_is_not_an_improvement():
    record("before", a=1000)
    record("after")
    assert "no memory was measured in both" in diff("--fail-above", "5%", status=2).stderr


@pytest.mark.parametrize(
    "option",
    ["--fail-above=" + text for text in ("5", "-1%", "nan%", "%", "5%%", "1e99%", "lots", " ")]
    + ["--format=html", "--space=cuda"],
)
def test_a_bad_option_is_refused_in_one_line(option):
    record("before", a=1)
    record("after", a=1)
    said = diff(option, status=2).stderr
    assert said.count("\n") == 1
    assert option.split("=")[1].strip() in said


def test_families_fold_and_a_small_change_is_not_zero():
    record("before", **{f"net.h.{i}": 1 << 20 for i in range(3)}, **{"net.head": 100})
    record("after", **{f"net.h.{i}": 2 << 20 for i in range(3)}, **{"net.head": 101})
    lines = [line.split() for line in diff().stdout.splitlines()]
    family = ["h.*", "\N{MULTIPLICATION SIGN}3", "Scripted"]
    assert [*family, "+3.0", "+3.0"] in lines
    assert [*family, "1.0", "2.0", "+1.0"] in lines  # maxima are not added
    assert ["head", "Scripted", "+<0.1", "+<0.1"] in lines
    assert "\nh.2 " in diff("--no-fold").stdout


def test_names_stay_text():
    record("before", a=1)
    record("after", **{"=<b>|\x1b[2J": 9})
    assert "=<b>|\\x1b[2J" in diff().stdout
    assert "| =&lt;b\\>\\|\\\\x1b\\[2J |" in diff("--format", "markdown").stdout
