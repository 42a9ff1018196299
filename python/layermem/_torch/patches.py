"""Changes to PyTorch's classes that last as long as a recording, and bookkeeping that cannot fail the job."""

import functools
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

import torch

from layermem import _api
from layermem._error import warn
from layermem._imports import after_import

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Patches:
    def __init__(self) -> None:
        self._undo: list[Callable[[], None]] = []
        self._lock = threading.RLock()
        self._failures: set[str] = set()

    def guarded(
        self, work: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result | None:
        """Runs it alone, and unseen by tensor subclasses. If it fails, that is said once and the job goes on."""
        try:
            with self._lock, torch._C.DisableTorchFunction():
                return work(*args, **kwargs)
        except Exception as error:
            if (name := work.__qualname__) not in self._failures:
                self._failures.add(name)
                message = f"some owners or roles may be wrong, because {name} failed: {error!r}"
                warn(message)
                _api.notice(message)
            return None

    def wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        """`around` gets the original function, and then the arguments."""
        original, own = getattr(owner, name), name in vars(owner)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_dynamo_compiling():
                return original(*args, **kwargs)
            return around(original, *args, **kwargs)

        setattr(owner, name, wrapper)
        self._undo.append(lambda: setattr(owner, name, original) if own else delattr(owner, name))

    def after(self, owner: Any, name: str, work: Callable[[Any], None]) -> None:
        """Calls `work` with the object, after each call of a method."""

        def around(original: Callable[..., Any], this: Any, /, *args: Any, **kwargs: Any) -> Any:
            result = original(this, *args, **kwargs)
            self.guarded(work, this)
            return result

        self.wrap(owner, name, around)

    def after_import(self, name: str, work: Callable[[ModuleType], None]) -> None:
        self._undo.append(after_import(name, lambda module: self.guarded(work, module)))

    def undo(self) -> None:
        while self._undo:
            self._undo.pop()()
