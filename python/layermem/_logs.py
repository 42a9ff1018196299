"""Hands the records of the recording that is on to loggers, none of which can fail the job."""

from __future__ import annotations

import dataclasses
import itertools
import os
from collections.abc import Callable

from layermem import _api
from layermem._error import raise_if_the_jobs, warn

MOST_FAILURES = 3


@dataclasses.dataclass(frozen=True)
class Record:
    """One window that has ended, or `count` steps as one. `step` is how many steps had ended by then."""

    __module__ = "layermem.loggers"

    window: str
    ordinal: int
    count: int
    step: int
    rank: int
    values: dict[str, float]

    def scalars(self) -> dict[str, float]:
        """`values`, under the window's name unless that is "step", so that each key is one curve."""
        prefix = "" if self.window == "step" else f"{self.window}/"
        return {prefix + key: value for key, value in self.values.items()}


Logger = Callable[[Record], object]


@dataclasses.dataclass
class _Receiver:
    logger: Logger
    failures: int = 0  # in a row
    has_warned: bool = False

    def guarded(self, work: Callable[[], object]) -> None:
        try:
            work()
            self.failures = 0
        except Exception as error:
            raise_if_the_jobs(error, from_logger=True)
            self.failures += 1
            if not self.has_warned:
                self.has_warned = True
                name = getattr(self.logger, "__qualname__", type(self.logger).__name__)
                warn(f"the logger {name} failed, and the job goes on: {error!r}")

    def log(self, record: Record) -> None:
        if self.failures < MOST_FAILURES:
            self.guarded(lambda: self.logger(record))


_receivers: dict[int, _Receiver] = {}
_numbers = itertools.count()
os.register_at_fork(after_in_child=_receivers.clear)


def add(logger: Logger, every: int) -> Callable[[], None]:
    """Returns a function that gives it what it has not had. With an `every` of 0, it gets steps only then."""
    from layermem import _core

    number = next(_numbers)
    _receivers[number] = _Receiver(logger)
    native = _core.add_logger(number, every)

    def flush() -> None:
        _api.core().flush_logger(native)
        deliver()

    return flush


def deliver() -> None:
    """After each step."""
    if not _receivers:
        return
    from layermem import _core

    while (taken := _core.take_record()) is not None:
        if (receiver := _receivers.get(taken[0])) is not None:
            receiver.log(Record(*taken[1]))


def finish() -> None:
    """After stop."""
    deliver()
    while _receivers:
        _, receiver = _receivers.popitem()
        if (close := getattr(receiver.logger, "close", None)) is not None:
            receiver.guarded(close)
