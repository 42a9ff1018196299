"""The callbacks, in the real Lightning and Transformers."""

import lightning
import pytest
import pytorch_lightning
import torch
import transformers
from layermem import huggingface
from layermem.lightning import MemoryCallback
from profiles import PROGRAMS, Rank, run
from programs.lit import QUIET, Auto, Steps, batches


@pytest.mark.parametrize("package", [lightning, pytorch_lightning], ids=lambda package: package.__name__)
def test_lightning_steps_with_its_optimizer_and_outside_fit_with_its_batches(package, capsys):
    model, callback = type("Lit", (Steps, package.LightningModule), {})(), MemoryCallback("prof")
    trainer = package.Trainer(accelerator="cpu", max_epochs=1, accumulate_grad_batches=2, callbacks=callback, **QUIET)
    trainer.fit(model, batches(6), batches(2))
    profile = Rank("prof")
    assert (profile.steps, profile.calls("Lit.encoder")) == (3, {"forward": 2 + 6 + 2, "backward": 6})
    assert profile["Lit.encoder"]["max"]["optimizer_state"] == 4000
    assert capsys.readouterr().out == f"{callback.report()}\n" == f"{profile.report}\n"
    for count, stage in enumerate([trainer.validate, trainer.test, trainer.predict], start=4):
        stage(model, batches(count))
        assert (Rank("prof").steps, Rank("prof").calls("Lit.decoder")) == (count, {"forward": count})


def test_lightning_finishes_the_profile_when_a_step_raises(capsys):
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, callbacks=MemoryCallback(print_report=False), **QUIET)
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        trainer.fit(Auto(), iter([torch.ones(4, 100), torch.ones(4, 7)]))
    assert (Rank().steps, Rank().figures["state"], capsys.readouterr().out) == (1, "finished", "")


@pytest.mark.parametrize("how", [["ddp", "callback"], ["ddp_spawn", "callback"], ["ddp"]], ids=" ".join)
def test_the_ranks_that_lightning_starts_are_one_run(how):
    prefix = [] if "callback" in how else ["layermem", "run", "--"]
    printed = run(*prefix, "python", PROGRAMS / "lit.py", *how).stdout
    assert printed.count("At the peak") == ("callback" in how)
    for rank in range(2):
        profile = Rank(rank=rank)
        most = profile["Auto.encoder"]["max"]
        assert (profile.steps, most["weight"], most["communication"]) == (3, 4000, 4000)


def test_the_hugging_face_trainer_has_its_own_steps_and_losses(capsys):
    def trained(*callbacks):
        torch.manual_seed(0)
        config = transformers.GPT2Config(n_layer=1, n_embd=32, n_head=2, vocab_size=500, n_positions=16)
        data = [{"input_ids": row, "labels": row} for row in torch.randint(500, (16, 16))]
        arguments = transformers.TrainingArguments(
            "out",
            use_cpu=True,
            max_steps=3,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=2,
            gradient_checkpointing=True,
            eval_strategy="steps",
            eval_steps=2,
            report_to=[],
        )
        model = transformers.GPT2LMHeadModel(config)
        trainer = transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data, callbacks=[*callbacks])
        return trainer.train().training_loss

    callback = huggingface.MemoryCallback()
    assert trained(callback) == trained()
    profile, embedding = Rank(), 500 * 32 * 4
    most = profile["GPT2LMHeadModel.transformer.wte"]["max"]
    assert (profile.steps, most["weight"], most["optimizer_state"]) == (3, embedding, 2 * embedding + 4)
    assert profile.calls("GPT2LMHeadModel.transformer.h.0.ln_1")["recompute"] == 6
    assert f"{callback.report()}\n" in capsys.readouterr().out
