"""What `layermem.profile(log=...)` takes, beside any function of a Record. See docs/how-to/log.md."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Iterable
from typing import Any

from layermem import _api, _logs
from layermem._error import Error
from layermem._logs import Logger, Record
from layermem._report import read

__all__ = ["JsonLines", "Record", "TensorBoard", "WandB"]


class JsonLines:
    """Appends to `path`, by default beside the profile. Ranks above 0 put their number into its name."""

    def __init__(self, path: str | os.PathLike[str] | None = None) -> None:
        self._path = path and os.fsencode(os.path.expanduser(path))


class TensorBoard:
    """`writer` is a SummaryWriter or a directory, by default beside the profile. Each rank has a subdirectory."""

    def __init__(self, writer: Any = None) -> None:
        self._given = writer
        self._writer: Any = writer if hasattr(writer, "add_scalar") else None

    def __call__(self, record: Record) -> None:
        if self._writer is None:
            from torch.utils.tensorboard import SummaryWriter

            directory = os.path.expanduser(self._given or os.path.join(_run_directory(), "tensorboard"))
            self._writer = SummaryWriter(os.path.join(directory, f"rank-{record.rank}"), flush_secs=10)
        for key, value in record.scalars().items():
            self._writer.add_scalar(key, value, record.step if record.window == "step" else record.ordinal)

    def close(self) -> None:
        if self._writer is not None and self._writer is not self._given:
            self._writer, writer = None, self._writer
            writer.close()
        elif self._writer is not None:
            self._writer.flush()


class WandB:
    """Rank 0 logs to `run`, else to the program's `wandb.run`, else to one that it starts with `options`.

    In a run that is not its own, it joins the program's next row, so as not to move the program's steps. `commit` gives
    each record a row there too.
    """

    def __init__(self, run: Any = None, *, commit: bool = False, **options: Any) -> None:
        self._given, self._commit, self._options = run, commit, options
        self._run: Any = None
        self._is_own = False

    def __call__(self, record: Record) -> None:
        if record.rank != 0 and self._given is None:
            return
        if self._run is None:
            self._open()
        if not getattr(self._run, "_is_finished", False):
            self._run.log({**record.scalars(), "layermem/step": record.step}, commit=self._commit or self._is_own)

    def _open(self) -> None:
        import wandb

        run = self._given or (None if self._options else wandb.run)
        self._is_own = run is None
        self._run = run or wandb.init(**{"dir": _run_directory(), "reinit": "create_new", **self._options})
        configure(self._run)
        if self._is_own:
            self._run.define_metric("*", step_metric="layermem/step")
        if (tracker := sys.modules.get("layermem._torch.tracker")) is not None:
            atexit.register(tracker.finish_at_exit)  # again, so that it comes before wandb's own

    def close(self) -> None:
        run, self._run = self._run, None
        if run is not None and self._is_own:
            run.finish()


Choice = str | JsonLines | Logger
_NAMED: dict[str, type[JsonLines | TensorBoard | WandB]] = {
    "jsonl": JsonLines,
    "tensorboard": TensorBoard,
    "wandb": WandB,
}


def _run_directory() -> str:
    return os.path.dirname(_api.profile_path())


def configure(run: Any) -> None:
    """Puts the target and tags into the configuration of a W&B run, unless it has those keys."""
    about = read(b"", depth=1).to_dict()["run"]
    run.config.setdefaults({"target": about["target"], "tags": about["tags"]})


def chosen(log: Choice | Iterable[Choice] | None, what: str = "log") -> list[JsonLines | Logger]:
    if log is None:
        return []
    if isinstance(log, str):
        names = log.lower().replace(",", " ").split()
        if unknown := [name for name in names if name not in _NAMED]:
            raise Error(f"{what}: there is no logger {unknown[0]!r}; use jsonl, tensorboard or wandb")
        return [_NAMED[name]() for name in dict.fromkeys(names)]
    if isinstance(log, JsonLines) or (callable(log) and not isinstance(log, type)):
        return [log]
    if not isinstance(log, list | tuple | set):
        raise Error(f"{what}: {log!r} is no logger; give a name, one of layermem.loggers, a function, or a list")
    return [logger for each in log for logger in chosen(each, what)]


def attach(loggers: Iterable[JsonLines | Logger], every: int) -> None:
    for logger in loggers:
        if isinstance(logger, JsonLines):
            _api.core().log_json(logger._path or None, every)
        else:
            _logs.add(logger, every)


class _UnlessIdle:
    """A launcher that imports PyTorch has only the record of its run."""

    def __init__(self, logger: Any) -> None:
        self._logger, self.close, self.__qualname__ = logger, logger.close, type(logger).__name__

    def __call__(self, record: Record) -> None:
        if record.window != "run" or record.step != 0:
            self._logger(record)


def attach_from_environment() -> None:
    """The library has checked the variables, and writes JSON Lines itself."""
    loggers = chosen(os.environ.get("LAYERMEM_LOG"), "LAYERMEM_LOG")
    every = int(os.environ.get("LAYERMEM_LOG_EVERY") or 1)
    attach([_UnlessIdle(logger) for logger in loggers if not isinstance(logger, JsonLines)], every)
