"""`Trainer(callbacks=[MemoryCallback()])`, for Hugging Face's Transformers."""

import inspect
from typing import Any

from transformers import TrainerCallback
from transformers.trainer_callback import CallbackHandler

from layermem._callback import Callback


class MemoryCallback(Callback, TrainerCallback):
    """Records each `train`, with the evaluations inside it. The monitors' figures join the Trainer's own logs."""

    _unlogged: dict[str, float]

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._start(kwargs["model"], None, by_hand=True)
        self._unlogged = {}
        if self._logs:
            self._log_to(lambda record: self._unlogged.update(record.scalars()), every=0)
            self._go_before_loggers()

    def _go_before_loggers(self) -> None:
        """They are callbacks too, and see only what earlier ones have added. No argument leads to their list."""
        for frame in inspect.stack(0):
            if isinstance(handler := frame.frame.f_locals.get("self"), CallbackHandler):
                handler.callbacks = sorted(handler.callbacks, key=lambda callback: callback is not self)
                return

    def on_epoch_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._begin_window("epoch")

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._step()

    def on_epoch_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._end_window()

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        if self._flush is None or logs is None or not ("loss" in logs or "train_loss" in logs):
            return  # an evaluation's logs are its result too
        self._flush_log()
        for entries in (logs, *state.log_history[-1:]):
            entries.update({key: value for key, value in self._unlogged.items() if key not in entries})
        self._unlogged = {}

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._stop(state.is_world_process_zero)
