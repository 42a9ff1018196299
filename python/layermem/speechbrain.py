"""`class MyBrain(MemoryMixin, speechbrain.Brain)`."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import speechbrain
from speechbrain.utils.distributed import if_main_process

from layermem._callback import Callback
from layermem._logs import Record

__all__ = ["MemoryMixin"]

_WINDOWS = {"TRAIN": "epoch", "VALID": "valid", "TEST": "test"}
_KEYS = {
    "memory/max_active(GiB)": "max_active_gib",
    "memory/max_active(%)": "max_active_pct",
    "memory/max_reserved(GiB)": "max_reserved_gib",
    "memory/max_reserved(%)": "max_reserved_pct",
    "memory/num_alloc_retries": "num_alloc_retries",
    "memory/num_ooms": "num_ooms",
    "time_metrics/end_to_end(s)": "seconds",
}


class MemoryMixin:
    """Records each `fit` and `evaluate`, and gives each stage's figures to `hparams.train_logger`.

    `memory_stats` has them by the time of `on_stage_end`. `memory_options` are the arguments of the Lightning callback.
    """

    memory_options: dict[str, Any] = {}  # noqa: RUF012  # a recipe may set it on the class or on the object
    memory_stats: dict[str, float]

    def fit(self, *args: Any, **kwargs: Any) -> Any:
        with _recording(self, training=True):
            return super().fit(*args, **kwargs)  # type: ignore[misc]

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        with _recording(self, training=False):
            return super().evaluate(*args, **kwargs)  # type: ignore[misc]


class _Stages(Callback):
    def __init__(self, brain: Any) -> None:
        super().__init__(**brain.memory_options)
        self._brain = brain
        self._stage = speechbrain.Stage.TRAIN
        self._epoch: int | None = None

    def log(self, record: Record) -> None:
        if record.window != _WINDOWS[self._stage.name]:
            return
        stats = {short: record.values[key] for key, short in _KEYS.items() if key in record.values}
        stats = {key: int(value) if key.startswith("num_") else value for key, value in stats.items()}
        stats |= {key: value for key, value in record.values.items() if key not in _KEYS and not key.startswith("io.")}
        self._brain.memory_stats = stats
        logger = getattr(getattr(self._brain, "hparams", None), "train_logger", None)
        if self._logs and logger is not None and if_main_process():
            meta = {} if self._epoch is None else {"epoch": self._epoch}
            # Its decorator would wait for the other ranks, for ever if this one fails.
            log_stats = getattr(type(logger).log_stats, "__wrapped__", type(logger).log_stats)
            log_stats(logger, stats_meta=meta, **{f"{self._stage.name.lower()}_stats": stats})

    def on_stage_start(self, original: Callable[..., Any], stage: Any, epoch: Any = None) -> Any:
        self._stage, self._epoch = stage, epoch
        self._begin_window(_WINDOWS[stage.name])
        return original(stage, epoch)

    def on_stage_end(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._end_window()
        self._flush_log()
        return original(*args, **kwargs)

    def evaluate_batch(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if self._stage == speechbrain.Stage.TEST:
            self._step()
        return result


@contextlib.contextmanager
def _recording(brain: Any, training: bool) -> Iterator[None]:
    """Recipes override the hooks without calling their bases, so those are wrapped on the object."""
    if hasattr(vars(brain).get("on_stage_start"), "func"):  # an evaluate inside a fit
        yield
        return
    stages, hooks = _Stages(brain), ("on_stage_start", "on_stage_end", "evaluate_batch")
    own = {name: vars(brain)[name] for name in hooks if name in vars(brain)}
    stages._start(brain.modules, None, by_hand=not training)
    stages._log_to(stages.log, every=0)
    brain.memory_stats = {}
    vars(brain).update({name: functools.partial(getattr(stages, name), getattr(brain, name)) for name in hooks})
    try:
        yield
    finally:
        for name in hooks:
            del vars(brain)[name]
        vars(brain).update(own)
        stages._stop(if_main_process())
