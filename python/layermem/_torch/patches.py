"""Changes to PyTorch's classes that last as long as a recording, and bookkeeping that cannot fail the job."""

import functools
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any, ParamSpec, TypeVar

import torch

from layermem import _api
from layermem._error import Error, raise_if_the_jobs, warn
from layermem._imports import after_import

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

MOST_SECONDS_FOR_OTHER_THREAD = 20


class Patches:
    def __init__(self) -> None:
        self._undo: list[Callable[[], None]] = []
        self._lock: Any = threading.RLock()
        self._patience: float = MOST_SECONDS_FOR_OTHER_THREAD
        self._failures: set[str] = set()

    def guarded(
        self, work: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result | None:
        """Runs it alone, and unseen by tensor subclasses. If it fails, that is said once and the job goes on."""
        lock = self._lock
        is_nested = lock._is_owned()
        try:
            try:
                # The holder may be running a signal handler or a finalizer that waits for this thread.
                if not is_nested and not lock.acquire(timeout=self._patience):
                    self._patience = 0.005
                    raise Error("another thread has stalled inside layermem")
                with torch._C.DisableTorchFunction():
                    return work(*args, **kwargs)
            finally:
                # No call comes before this one, because a signal handler may raise after any.
                if not is_nested:
                    try:
                        lock.release()
                    except RuntimeError as unheld:
                        raise_if_the_jobs(unheld)
        except Exception as error:
            raise_if_the_jobs(error)
            if (name := work.__qualname__) not in self._failures:
                self._failures.add(name)
                message = f"some owners or roles may be wrong, because {name} failed: {error!r}"
                warn(message)
                _api.notice(message)
            return None

    def forget_other_threads(self) -> None:
        """For a forked child."""
        self._lock = threading.RLock()

    def replace(self, owner: Any, name: str, value: object) -> None:
        original, own = getattr(owner, name), name in vars(owner)
        setattr(owner, name, value)
        self._undo.append(lambda: setattr(owner, name, original) if own else delattr(owner, name))

    def wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        """`around` gets the original function, and then the arguments."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_dynamo_compiling():
                return original(*args, **kwargs)
            return around(original, *args, **kwargs)

        self.replace(owner, name, wrapper)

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
