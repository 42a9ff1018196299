from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable

from layermem import _api
from layermem._error import Error

PHASES = {"setup": 0, "forward": 1, "backward": 2, "optimizer": 3, "recompute": 4}


class region(contextlib.ContextDecorator):
    """A layer of your own, around a `with` statement's body or a function.

    What it allocates is charged to `name`, and so is the backward of its operations. Modules inside it keep their own
    rows. It does nothing while nothing is recorded, or inside compiled code.
    """

    __module__ = "layermem"

    def __init__(self, name: str, phase: str = "forward") -> None:
        if not isinstance(name, str) or not name:
            raise Error(f"region: the name must be text that is not empty, not {name!r}")
        if phase not in PHASES:
            raise Error(f"region: there is no phase {phase!r}; use one of {', '.join(PHASES)}")
        self._name, self._phase = name, phase
        self._calls: tuple[tuple[Callable[[int], None], int], ...] = ()

    def _recreate_cm(self) -> region:
        return region(self._name, self._phase)

    def __enter__(self) -> None:
        if is_being_compiled():
            return
        tracker = sys.modules.get("layermem._torch.tracker")
        calls = tracker.current.native if tracker is not None and tracker.current is not None else _api.core()
        self._calls += ((calls.exit, calls.enter(_api.layer(self._name), PHASES[self._phase])),)

    def __exit__(self, *exception: object) -> None:
        if self._calls:
            (exit_call, call), self._calls = self._calls[-1], self._calls[:-1]
            exit_call(call)


def is_being_compiled() -> bool:
    return "torch" in sys.modules and sys.modules["torch"].compiler.is_compiling()
