"""`Trainer(callbacks=[MemoryCallback()])`, for `lightning.pytorch` and for `pytorch_lightning`."""

import importlib
import importlib.util
from typing import Any

from layermem._callback import Callback

# A Trainer takes only callbacks of its own package, and the two may be installed together.
_PACKAGES = [
    name for name in ("lightning.pytorch", "pytorch_lightning") if importlib.util.find_spec(name.split(".")[0])
]
if not _PACKAGES:
    raise ModuleNotFoundError("layermem.lightning needs Lightning: pip install lightning", name="lightning")
_BASES: Any = [importlib.import_module(name).Callback for name in _PACKAGES]


class MemoryCallback(Callback, *_BASES):  # type: ignore[misc]
    """Records each `fit`, `validate`, `test` and `predict`. Outside `fit`, each batch is a step."""

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        self._start([pl_module, trainer.strategy.model], trainer.optimizers)

    def on_validation_start(self, trainer: Any, pl_module: Any) -> None:
        if trainer.state.fn != "fit":
            self._start(pl_module, None)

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
