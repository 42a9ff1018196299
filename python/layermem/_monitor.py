"""Windows and metrics of your own. They do nothing while nothing is recorded, or inside compiled code."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterator
from typing import SupportsFloat

from layermem import _api
from layermem._error import Error
from layermem._region import is_being_compiled


def _name(function: str, name: str) -> bytes:
    if not isinstance(name, str) or not name:
        raise Error(f"{function}: the name must be text that is not empty, not {name!r}")
    return _api.encode(name)


def _number(function: str, value: SupportsFloat) -> float:
    """A loss may become NaN, which must not fail the job; the report counts it as a dropped event."""
    if not hasattr(value, "__float__"):
        raise Error(f"{function}: the value must be a number, not {value!r}")
    try:
        return float(value)
    except OverflowError:
        return math.inf


def _layer(function: str, layer: str | None) -> int:
    if layer is not None and not isinstance(layer, str):
        raise Error(f"{function}: layer must be a layer's name in the report, not a {type(layer).__name__}")
    return _api.layer(layer) if layer else _api.OUTSIDE


class window(contextlib.ContextDecorator):
    """A named stretch of the run, such as "epoch": a `with` statement's body, a function, or from `begin` to `end`."""

    __module__ = "layermem"

    def __init__(self, name: str) -> None:
        self._name = _name("window", name)
        if name in ("step", "run"):
            raise Error(f"window: {name!r} is layermem's own; give yours another name")

    def begin(self) -> None:
        if not is_being_compiled():
            _api.core().begin_window(self._name)

    def end(self) -> None:
        if not is_being_compiled():
            _api.core().end_window(self._name)

    def __enter__(self) -> None:
        self.begin()

    def __exit__(self, *exception: object) -> None:
        self.end()


def gauge(name: str, value: SupportsFloat, unit: str = "", *, layer: str | None = None) -> None:
    """Notes a level. Each window has the mean of its values, and the highest."""
    if not is_being_compiled():
        metric = _api.core().gauge(_name("gauge", name), _api.encode(str(unit)), _layer("gauge", layer))
        _api.core().measure(metric, _number("gauge", value))


def count(name: str, amount: SupportsFloat = 1, unit: str = "", *, layer: str | None = None) -> None:
    """Adds to a counter. This rank's "samples" and "tokens" give the energy of each."""
    if not is_being_compiled():
        metric = _api.core().counter(_name("count", name), _api.encode(str(unit or name)), _layer("count", layer))
        _api.core().measure(metric, _number("count", amount))


@contextlib.contextmanager
def timer(name: str, *, layer: str | None = None) -> Iterator[None]:
    """Adds up the seconds of a `with` statement's body, or of a function. It does not wait for the GPU."""
    if is_being_compiled():
        yield
        return
    metric, start = _api.core().timer(_name("timer", name), _layer("timer", layer)), time.perf_counter()
    try:
        yield
    finally:
        _api.core().measure(metric, time.perf_counter() - start)
