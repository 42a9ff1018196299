"""Each logger's values, as its own reader gives them back."""

import json
import os
from pathlib import Path

import layermem
import lightning
import pytest
import torch
import transformers
from layermem import huggingface, loggers
from layermem.lightning import MemoryCallback
from profiles import PROGRAMS, Rank, run, train
from programs.lit import QUIET, Auto, batches
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

ACTIVE, GIB = "memory/max_active(GiB)", 1 << 30


def trained(steps=4, **options):
    model = nn.Linear(1000, 100)
    optimizer = torch.optim.Adam(model.parameters())
    with layermem.profile(model, **options) as profile, layermem.window("epoch"):
        for step in range(1, steps + 1):
            layermem.gauge("loss", 1 / step)
            layermem.count("tokens", 10, layer="Linear")
            train(model, optimizer, torch.ones(1000 * step, 1000), steps=1)
    return Rank(profile)


def peaks(profile):
    """Of each step, from the ledger's own series."""
    return [step["peak_bytes"] / GIB for step in profile.host["series"]]


def board(directory):
    events = EventAccumulator(str(directory)).Reload()
    return {tag: {each.step: each.value for each in events.Scalars(tag)} for tag in events.Tags()["scalars"]}


def wandb_run():
    """The configuration and the rows of the one offline run."""
    from wandb.proto.wandb_internal_pb2 import Record

    def values(items):
        return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}

    # A header of 7 bytes, and then LevelDB's log: pieces in blocks of 32 KiB, each after 7 bytes of its own.
    (path,) = Path().rglob("run-*.wandb")
    data, at, record, config, rows = path.read_bytes(), 7, b"", {}, []
    while at + 7 <= len(data):
        if -at % 32768 in range(1, 7):
            at += -at % 32768
            continue
        end = at + 7 + int.from_bytes(data[at + 4 : at + 6], "little")
        record, is_whole, at = record + data[at + 7 : end], data[at + 6] in (1, 4), end
        if is_whole:
            parsed, record = Record.FromString(record), b""
            config |= values(parsed.run.config.update) | values(parsed.config.update)
            rows += [values(parsed.history.item)] if parsed.HasField("history") else []
    return config, rows


def test_a_function_gets_each_window_with_the_ledgers_peaks():
    records = []
    profile = trained(log=records.append)
    assert [record.window for record in records] == ["step"] * 4 + ["epoch", "run"]
    assert [record.values[ACTIVE] for record in records] == [*peaks(profile), profile.peak / GIB, profile.peak / GIB]
    assert [record.values["loss"] for record in records[:4]] == [1, 1 / 2, 1 / 3, 1 / 4]
    assert records[-1].values["tokens"] == 40


def test_json_lines_go_where_they_are_told():
    profile = trained(steps=5, log=loggers.JsonLines("logs/train.jsonl"), log_every=2)
    lines = [json.loads(line) for line in Path("logs/train.jsonl").read_text().splitlines()]
    steps = {line["step"]: line[ACTIVE] for line in lines if line["window"] == "step"}
    assert steps == {step: peaks(profile)[step - 1] for step in (2, 4, 5)}


def test_tensorboard_reads_the_values_back():
    profile = trained(log=loggers.TensorBoard("board"))
    curves = board("board/rank-0")
    assert curves[ACTIVE] == pytest.approx(dict(enumerate(peaks(profile), start=1)))
    assert curves[f"epoch/{ACTIVE}"] == pytest.approx({1: profile.peak / GIB})


@pytest.mark.parametrize("logger", ["tensorboard", "wandb", "wandb of the program"])
def test_an_unchanged_script_logs_and_wandb_has_the_target_and_tags(logger):
    own = "import wandb; wandb.init(config={'lr': 3})" if "program" in logger else ""
    script = f"""import torch
{own}
model = torch.nn.Linear(1000, 100)
optimizer = torch.optim.SGD(model.parameters())
for step in range(1, 4):
    model(torch.ones(1000 * step, 1000)).sum().backward()
    optimizer.step()
    {own and "wandb.log({'own': step})"}
"""
    options = ["--log", logger.split()[0], "--target", "lab-7", "--tag", "batch=8"]
    env = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false"}
    env |= {f"WANDB_{kind}_DIR": os.path.abspath(kind) for kind in ("CACHE", "CONFIG", "DATA")}
    assert "failed" not in run("layermem", "run", *options, "--", "python", "-c", script, env=env).stderr
    if logger == "tensorboard":
        assert list(board(next(Path().rglob("rank-0")))[ACTIVE].values()) == pytest.approx(peaks(Rank()))
        return
    config, rows = wandb_run()
    assert (config["target"], config["tags"]) == ("lab-7", {"batch": "8"})
    assert [row[ACTIVE] for row in rows if ACTIVE in row] == peaks(Rank())
    if own:
        assert (config["lr"], [(row["_step"], row["own"]) for row in rows[:3]]) == (3, [(0, 1), (1, 2), (2, 3)])


def test_a_failing_logger_gives_one_warning_and_stops_nothing(capfd):
    records = []
    Path("file").touch()
    profile = trained(steps=6, log=[lambda record: 1 / 0, loggers.TensorBoard("file/board"), records.append])
    assert (profile.steps, len(records)) == (6, 8)
    assert capfd.readouterr().err.count("failed, and the job goes on") == 2


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: layermem.profile(log="mlflow"), "no logger 'mlflow'"),
        (lambda: layermem.profile(log=loggers.WandB), "is no logger"),
        (lambda: layermem.profile(log_every=0), "log_every"),
        (lambda: layermem.profile(tags=["a"]), "not a mapping"),
        (lambda: layermem.window("step"), "layermem's own"),
        (lambda: layermem.gauge("loss", "high"), "must be a number"),
        (lambda: layermem.count("", 1), "not empty"),
        (lambda: layermem.gauge("loss", 1, layer=nn.ReLU()), "layer's name"),
    ],
)
def test_a_mistake_is_named(mistake, cause):
    with pytest.raises(layermem.Error, match=cause):
        mistake()


def test_lightning_logs_through_the_trainers_logger():
    logger = lightning.pytorch.loggers.TensorBoardLogger("board")
    options = {**QUIET, "logger": logger, "log_every_n_steps": 2, "callbacks": MemoryCallback()}
    lightning.Trainer(accelerator="cpu", max_epochs=2, **options).fit(Auto(), batches(4))
    curves, expected = board(logger.log_dir), peaks(Rank())
    assert curves[ACTIVE] == pytest.approx({step + 1: max(expected[step : step + 2]) for step in range(0, 8, 2)})
    assert list(curves[f"epoch/{ACTIVE}"].values()) == pytest.approx([max(expected[:4]), max(expected[4:])], rel=0.05)


def test_the_hugging_face_trainer_logs_through_its_own_loggers():
    config = transformers.GPT2Config(n_layer=1, n_embd=32, n_head=2, vocab_size=500, n_positions=16)
    data = [{"input_ids": row, "labels": row} for row in torch.randint(500, (16, 16))]
    arguments = transformers.TrainingArguments(
        "out", use_cpu=True, max_steps=4, per_device_train_batch_size=2, logging_steps=2, report_to=["tensorboard"]
    )
    callbacks = [huggingface.MemoryCallback()]
    trainer = transformers.Trainer(
        transformers.GPT2LMHeadModel(config), arguments, train_dataset=data, callbacks=callbacks
    )
    trainer.train()
    expected = {step: max(peaks(Rank())[step - 2 : step]) for step in (2, 4)}
    assert {row["step"]: row[ACTIVE] for row in trainer.state.log_history if "loss" in row} == expected
    assert board(next(Path("out").rglob("events.*")).parent)[f"train/{ACTIVE}"] == pytest.approx(expected)


def test_a_brain_logs_each_stage_through_its_train_logger():
    stats = json.loads(run("python", PROGRAMS / "brain.py").stdout.splitlines()[-1])
    profile = Rank("fit")
    assert (profile.steps, profile.figures["windows"]["epoch"]["count"], Rank("test").steps) == (6, 2, 2)
    (active,) = [each["windows"] for each in profile.figures["metrics"] if each["name"] == "max_active"]
    assert [each["max_active_gib"] * GIB for each in stats[0:4:2]] == active["epoch"]["series"]
    assert active["epoch"]["max"] == profile.peak
    lines = Path("train.log").read_text().splitlines()
    assert len(lines) == len(stats) == 5
    assert lines[0].startswith("epoch: 1 - ")
    assert f"train max_active_gib: {stats[0]['max_active_gib']:.2e}" in lines[0]
    for key in ("max_active_pct", "max_reserved_gib", "max_reserved_pct", "num_alloc_retries", "num_ooms"):
        assert f"valid {key}: " in lines[1]
