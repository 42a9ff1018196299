from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from layermem import _api
from layermem._error import Error, warn
from layermem._report import Options, Report, load, read

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    from layermem._torch.tracker import Tracker


class Profile:
    """One recording: a context manager, or call `start` and `stop`."""

    __module__ = "layermem"
    _latest: ClassVar[Profile | None] = None

    def __init__(self, model: Any = None, optimizer: Any = None, *, output: str | os.PathLike[str] | None = None):
        self._given = (model, optimizer)
        self._output = os.path.abspath(os.path.expanduser(output)) if output else None
        self._tracker: Tracker | None = None
        self._path = ""

    def start(self) -> Self:
        """Under `layermem run` it joins the recording that is on."""
        if self._path:
            raise Error("this profile has been started before; make another with layermem.profile()")
        if Profile._latest is not None and Profile._latest._is_on():
            raise Error("a profile is already on in this process; stop it first")
        try:
            import torch  # noqa: F401  # first, because `layermem run` attaches when this import ends
        except ImportError as error:
            raise Error(f"layermem.profile needs PyTorch, which cannot be imported: {error}") from error
        from layermem._torch import arguments, native, tracker

        models, optimizers = arguments.models(self._given[0]), arguments.optimizers(self._given[1])
        native.functions()
        with _shared_run_id():
            if _api.core().start(self._output and os.fsencode(self._output)) != 0:
                raise Error(f"cannot record in {self._output or 'the output directory'}; the line above says why")
        try:
            self._tracker = tracker.attach(models, optimizers)
        except BaseException:
            _api.core().stop()
            raise
        self._given, self._path, Profile._latest = (None, None), _api.profile_path(), self
        if self._output and not self._path.startswith(self._output):
            warn(f"a recording is on already, so the profile goes to {os.path.dirname(self._path)}")
        return self

    def stop(self) -> None:
        if self._tracker is not None and self._is_on():
            self._tracker.finish()
            self._path = _api.profile_path()
        self._tracker = None

    def step(self) -> None:
        """Ends a step, and turns the detection of steps off."""
        if self._tracker is not None and self._is_on():
            self._tracker.end_step_by_hand()

    def report(self, **options: Unpack[Options]) -> Report:
        """Of this process, so far. `layermem.load` gives that of all ranks."""
        if not self._path:
            raise Error("this profile has not been started; use it in a with statement, or call start()")
        if Profile._latest is not self:
            return load(self._path, **options)
        if self._tracker is not None and self._is_on():
            self._tracker.declare_all()
        return read(b"", **options)

    def _is_on(self) -> bool:
        return self._tracker is not None and self._tracker.attached

    def __enter__(self) -> Self:
        return self if self._is_on() else self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()


def profile(model: Any = None, optimizer: Any = None, *, output: str | os.PathLike[str] | None = None) -> Profile:
    """Records PyTorch inside a `with` statement.

    `model` and `optimizer` may each be one, several, or None; whatever is left out is found when it is used. `output`
    is a directory, by default LAYERMEM_OUTPUT or ./layermem-out.
    """
    return Profile(model, optimizer, output=output)


@contextlib.contextmanager
def _shared_run_id() -> Iterator[None]:
    """Ranks that torch.multiprocessing or Lightning started have no launcher to give them a name for their run."""
    import multiprocessing

    from layermem._torch.sharding import rank_and_world_size

    shared = ""
    if "LAYERMEM_RUN_ID" not in os.environ and "RANK" not in os.environ and (rank_and_world_size() or (0, 1))[1] > 1:
        if "MASTER_PORT" in os.environ:
            shared = f"torch-{os.environ.get('MASTER_ADDR')}-{os.environ['MASTER_PORT']}".replace("/", "_")
        elif (parent := multiprocessing.parent_process()) is not None:
            shared = f"torch-{parent.pid}"
    if shared:
        os.environ["LAYERMEM_RUN_ID"] = shared
    try:
        yield
    finally:
        if shared:
            del os.environ["LAYERMEM_RUN_ID"]
