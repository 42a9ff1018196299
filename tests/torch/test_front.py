"""Reports, and bad input."""

import html.parser
import json
import pickle
from pathlib import Path

import layermem
import pytest
import torch
from profiles import run
from torch import nn

NAME = '=<b>"x" & $y$'


@pytest.fixture
def profile():
    model = nn.Sequential()
    model.add_module(NAME, nn.Linear(100, 100))
    with layermem.profile(model, output=Path("prof")) as profile, layermem.region(NAME):
        torch.ones(1000) + model(torch.ones(100)).sum()
    return profile


def test_python_and_the_command_give_the_same_report(profile):
    report = pickle.loads(pickle.dumps(profile.report()))
    assert report.to_dict() == json.loads(run("layermem", "report", "prof", "--format", "json").stdout)
    assert f"{report}\n" == run("python", "-m", "layermem", "report", "prof").stdout
    assert f"{profile.report(depth=1, top=1)}\n" == run("layermem", "report", "prof", "--depth=1", "--top=1").stdout
    narrow = run("env", "COLUMNS=60", "layermem", "report", "prof", "--no-fold", "--full").stdout
    assert f"{profile.report(fold=False, full=True, width=60)}\n" == narrow


def test_a_notebook_gets_tables_in_which_names_stay_text(profile):
    tags, texts, parser = set(), [], html.parser.HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(profile.report()._repr_html_())
    assert tags >= {"table", "tr", "td"}
    assert f"Sequential.{NAME}" in texts


def test_pandas_gets_names_as_they_are_and_whole_bytes(profile):
    table = profile.report().to_pandas().set_index("layer")
    assert table.loc[f"Sequential.{NAME}", "at_peak_weight"] == 10_100 * 4
    assert table.loc[NAME, "max_workspace"] >= 4000
    assert profile.report(full=True).to_pandas().set_index("layer").equals(table)
    assert table["at_peak_bytes"].sum() == profile.report().to_dict()["ranks"][0]["spaces"]["host"]["peak_bytes"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: layermem.load("nowhere"), "nowhere: cannot read"),
        (lambda: layermem.load("prof", rank=3), "no profile of rank 3"),
        (lambda: layermem.load("prof", top=-1), "top: -1 is not a whole number"),
        (lambda: layermem.load("prof").render("pdf"), "no format 'pdf'"),
        (lambda: layermem.profile("prof").start(), "model must be a Module, several, or None; it has a str"),
        (lambda: layermem.profile(None, nn.ReLU()).start(), "optimizer must be"),
        (lambda: layermem.profile(output="/dev/null/prof").start(), "cannot record in /dev/null/prof"),
        (lambda: layermem.profile().report(), "has not been started"),
        (lambda: layermem.region("x", phase="sideways"), "no phase 'sideways'"),
    ],
)
def test_bad_input_names_its_cause(profile, call, message):
    with pytest.raises(layermem.Error, match=message):
        call()


def test_a_second_profile_at_once_is_refused_and_the_first_goes_on():
    model = nn.Linear(2, 2)
    with layermem.profile(model) as profile:
        with pytest.raises(layermem.Error, match="already on"):
            layermem.profile().start()
        model(torch.ones(2))
    assert profile.report().to_dict()["ranks"][0]["steps"] == 1
