"""`Trainer(callbacks=[MemoryCallback()])`, for `lightning.pytorch` and for `pytorch_lightning`."""

import importlib
import importlib.util
from typing import Any

from layermem._callback import Callback
from layermem._logs import Record

# A Trainer takes only callbacks of its own package, and the two may be installed together.
_PACKAGES = [
    name for name in ("lightning.pytorch", "pytorch_lightning") if importlib.util.find_spec(name.split(".")[0])
]
if not _PACKAGES:
    raise ModuleNotFoundError("layermem.lightning needs Lightning: pip install lightning", name="lightning")
_BASES: Any = [importlib.import_module(name).Callback for name in _PACKAGES]


class MemoryCallback(Callback, *_BASES):  # type: ignore[misc]
    """Records each `fit`, `validate`, `test` and `predict`. Outside `fit`, each batch is a step.

    The Trainer's loggers get the monitors' figures every `log_every_n_steps`, and after each epoch.
    """

    def _start_in(self, trainer: Any, model: Any, optimizers: Any) -> None:
        self._start(model, optimizers, by_hand=not optimizers)

        def log(record: Record) -> None:
            # What Lightning's own metrics have for their step.
            step = getattr(trainer.fit_loop.epoch_loop, "_batches_that_stepped", trainer.global_step)
            prefix = "" if trainer.state.fn == "fit" else f"{trainer.state.fn.value}/"
            for logger in trainer.loggers:
                values = {prefix + key: value for key, value in record.scalars().items()}
                logger.log_metrics(values, step=record.step if prefix else step)

        if self._logs and trainer.loggers and trainer.log_every_n_steps:
            self._log_to(log, trainer.log_every_n_steps)

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        self._start_in(trainer, [pl_module, trainer.strategy.model], trainer.optimizers)

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        self._begin_window("epoch")

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        self._end_window()
        self._flush_log()

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        if trainer.state.fn != "fit":
            self._start_in(trainer, pl_module, None)

    def on_validation_batch_end(self, trainer: Any, *args: Any, **kwargs: Any) -> None:
        if trainer.state.fn != "fit":
            self._step()

    on_test_start = on_predict_start = on_validation_start
    on_test_batch_end = on_predict_batch_end = on_validation_batch_end

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer.state.fn != "fit":
            self._stop(trainer.is_global_zero)

    def on_fit_end(self, trainer: Any, *args: Any, **kwargs: Any) -> None:
        self._stop(trainer.is_global_zero)

    on_test_end = on_predict_end = on_exception = on_fit_end
