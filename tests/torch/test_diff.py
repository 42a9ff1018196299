import json
import pickle
import shutil

import layermem
import pytest
import torch
from profiles import run, train
from torch import nn
from torch.utils.checkpoint import checkpoint


class Net(nn.Module):
    def __init__(self, checkpointed):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Sequential(nn.Linear(64, 512), nn.Tanh(), nn.Linear(512, 64)) for _ in range(5))
        self.checkpointed = checkpointed

    def forward(self, x):
        for i, block in enumerate(self.blocks):
            x = checkpoint(block, x, use_reentrant=False) if i in self.checkpointed else block(x)
        return x


def recorded(name, checkpointed):
    model = Net(checkpointed)
    with layermem.profile(model, output=name) as profile:
        train(model, torch.optim.SGD(model.parameters()), torch.ones(4096, 64))
    return profile


def test_a_diff_names_the_layers_that_checkpointing_spares():
    recorded("plain", ())
    recorded("checkpointed", (0, 2))
    result = json.loads(run("layermem", "diff", "plain", "checkpointed", "--format=json", "--fail-above=0").stdout)
    large = {
        each["name"]: each["change"] for each in result["spaces"]["host"]["layers"] if abs(each["change_bytes"]) > 65536
    }
    assert large == {f"Net.blocks.{i}.1": {"activation": -4096 * 512 * 4} for i in (0, 2)}
    assert "Over the budget" in run("layermem", "diff", "checkpointed", "plain", "--fail-above=5%", status=1).stdout


def test_a_report_from_inside_the_job_has_the_same_pictures_as_its_file():
    report = recorded("plain", ()).report()
    for name in ("html", "trace"):
        assert report.render(name) == run("layermem", "report", "plain", "--format", name).stdout


def test_python_compares_paths_and_reports_as_the_command_does():
    plain = recorded("plain", ()).report()
    recorded("lean", (1, 3))
    by_command = json.loads(run("layermem", "diff", "lean", "plain", "--format=json").stdout)
    growth = by_command["spaces"]["host"]["change_bytes"]
    assert growth > 0
    assert layermem.diff("lean", "plain").to_dict() == by_command
    assert layermem.diff("lean", plain, fail_above=growth).passes
    over = layermem.diff("lean", plain, fail_above=growth - 1)
    assert not over.passes
    assert "Over the budget" in str(over)
    assert over.warnings == []
    with pytest.raises(layermem.Error, match="no format 'csv'"):
        over.render("csv")


def test_a_report_outlives_its_files_and_can_be_pickled():
    recorded("plain", ())
    report = layermem.load("plain")
    figures = report.to_dict()
    shutil.rmtree("plain")
    assert report.to_dict() == figures
    report.label = "mine"
    copy = pickle.loads(pickle.dumps(report))
    assert copy.to_dict() == figures
    assert copy.label == "mine"
