"""`Trainer(callbacks=[MemoryCallback()])`, for Hugging Face's Transformers."""

from typing import Any

from transformers import TrainerCallback

from layermem._callback import Callback


class MemoryCallback(Callback, TrainerCallback):
    """Records each `train`, with the evaluations inside it."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._start(kwargs["model"], None)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._step()

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._stop(state.is_world_process_zero)
