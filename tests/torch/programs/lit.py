"""lit.py STRATEGY [callback]: three steps of Lightning on two ranks."""

import sys

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


class Steps:
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.Linear(100, 10, bias=False), nn.Linear(10, 100, bias=False)

    def training_step(self, batch):
        return self.decoder(self.encoder(batch.log())).square().mean()

    validation_step = test_step = predict_step = training_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)


class Auto(Steps, lightning.LightningModule):
    pass


def batches(count):
    return DataLoader(torch.ones(4 * count, 100), batch_size=4)


if __name__ == "__main__":
    callbacks = []
    if "callback" in sys.argv:
        from layermem.lightning import MemoryCallback

        callbacks.append(MemoryCallback())
    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, strategy=sys.argv[1], max_epochs=1, callbacks=callbacks, **QUIET
    )
    trainer.fit(Auto(), batches(6))
