"""What the callbacks for training frameworks share."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from layermem import _logs, loggers
from layermem._monitor import window
from layermem._profile import Profile
from layermem._report import Options, Report, load

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Callback:
    def __init__(
        self,
        output: str | os.PathLike[str] | None = None,
        *,
        print_report: bool = True,
        log: bool = True,
        energy: bool = False,
        target: str | None = None,
        tags: Mapping[str, object] | None = None,
    ) -> None:
        """With `print_report`, rank 0 prints its own report at the end. With `log`, the framework's loggers get the
        monitors' figures. The rest are as for `layermem.profile`."""
        self._output, self._print_report, self._logs = output, print_report, log
        self._settings: dict[str, Any] = {"energy": energy, "target": target, "tags": tags}
        self._profile: Profile | None = None
        self._flush: Callable[[], None] | None = None
        self._window: window | None = None

    def report(self, **options: Unpack[Options]) -> Report:
        """Of this process's latest recording; or from the files, if the framework trained in other processes."""
        return load(self._output, **options) if self._profile is None else self._profile.report(**options)

    def _start(self, model: Any, optimizers: Any, by_hand: bool) -> None:
        self._stop(first_rank=False)  # the last one is still on if it ended in an exception
        self._profile = Profile(model, optimizers, output=self._output, **self._settings).start()
        if by_hand and self._profile._tracker is not None:
            self._profile._tracker.steps.by_hand = True

    def _log_to(self, logger: _logs.Logger, every: int) -> None:
        is_first = True

        def framework(record: _logs.Record) -> None:
            nonlocal is_first
            logger(record)
            if is_first and (run := getattr(sys.modules.get("wandb"), "run", None)) is not None:
                loggers.configure(run)
            is_first = False

        framework.__qualname__ = "of the framework"
        self._flush = _logs.add(framework, every)

    def _step(self) -> None:
        if self._profile is not None:
            self._profile.step()

    def _begin_window(self, name: str) -> None:
        self._end_window()
        self._window = window(name)
        self._window.begin()

    def _end_window(self) -> None:
        if self._window is not None:
            self._window.end()
        self._window = None

    def _flush_log(self) -> None:
        if self._flush is not None:
            self._flush()

    def _stop(self, first_rank: bool) -> None:
        self._flush = self._window = None
        if self._profile is not None and self._profile._is_on():
            self._profile.stop()
            if first_rank and self._print_report:
                print(self._profile.report(), flush=True)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_profile": None, "_flush": None, "_window": None}
