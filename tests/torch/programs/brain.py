"""Two epochs of a SpeechBrain recipe, and a test. Prints what each `on_stage_end` saw."""

import json

import speechbrain
import torch
from layermem.speechbrain import MemoryMixin
from speechbrain.utils.train_logger import FileTrainLogger

seen = []


class Recipe(MemoryMixin, speechbrain.Brain):
    def compute_forward(self, batch, stage):
        return self.modules.model(batch)

    def compute_objectives(self, predictions, batch, stage):
        return predictions.square().mean()

    def on_stage_end(self, stage, stage_loss, epoch=None):
        seen.append(self.memory_stats)


def batches(count):
    return torch.utils.data.DataLoader(torch.ones(64 * count, 1000), batch_size=64)


brain = Recipe(
    {"model": torch.nn.Linear(1000, 100)},
    torch.optim.Adam,
    {"train_logger": FileTrainLogger("train.log")},
    {"device": "cpu"},
)
brain.memory_options = {"output": "fit"}
brain.fit(speechbrain.utils.epoch_loop.EpochCounter(2), batches(3), batches(1))
brain.memory_options = {"output": "test"}
brain.evaluate(batches(2))
print(json.dumps(seen))
