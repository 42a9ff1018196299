from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from layermem import _api, loggers
from layermem._error import Error, warn
from layermem._report import Options, Report, load, read

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

    from layermem._torch.tracker import Tracker


class Profile:
    """One recording: a context manager, or call `start` and `stop`."""

    __module__ = "layermem"
    _latest: ClassVar[Profile | None] = None

    def __init__(
        self,
        model: Any = None,
        optimizer: Any = None,
        *,
        output: str | os.PathLike[str] | None = None,
        energy: bool = False,
        target: str | None = None,
        tags: Mapping[str, object] | None = None,
        log: loggers.Choice | Iterable[loggers.Choice] | None = None,
        log_every: int = 1,
        sites: bool = True,
    ):
        if not hasattr(log_every, "__index__") or not 0 < log_every < 2**31:
            raise Error(f"log_every: {log_every!r} is not a whole number of 1 or more")
        if not isinstance(tags, Mapping | None):
            raise Error(f"tags: {tags!r} is not a mapping, such as {{'batch': 8}}")
        self._energy, self._target, self._tags = energy, target, dict(tags or {})
        self._loggers, self._log_every = loggers.chosen(log), int(log_every)
        self._given, self._sites = (model, optimizer), sites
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
        with _variables({**_shared_run_id(), **({} if self._sites else {"LAYERMEM_SITES": "0"})}):
            if _api.core().start(self._output and os.fsencode(self._output)) != 0:
                raise Error(f"cannot record in {self._output or 'the output directory'}; the line above says why")
        try:
            self._tracker = tracker.attach(models, optimizers)
        except BaseException:
            _api.core().stop()
            raise
        self._set_up_monitors()
        self._given, self._path, Profile._latest = (None, None), _api.profile_path(), self
        if self._output and not self._path.startswith(self._output):
            warn(f"a recording is on already, so the profile goes to {os.path.dirname(self._path)}")
        return self

    def _set_up_monitors(self) -> None:
        if self._energy:
            _api.core().measure_energy()
        if self._target:
            _api.core().set_target(_api.encode(str(self._target)))
        for key, value in self._tags.items():
            _api.core().tag(_api.encode(str(key)), _api.encode(str(value)))
        loggers.attach(self._loggers, self._log_every)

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


def profile(
    model: Any = None,
    optimizer: Any = None,
    *,
    output: str | os.PathLike[str] | None = None,
    energy: bool = False,
    target: str | None = None,
    tags: Mapping[str, object] | None = None,
    log: loggers.Choice | Iterable[loggers.Choice] | None = None,
    log_every: int = 1,
    sites: bool = True,
) -> Profile:
    """Records PyTorch inside a `with` statement.

    `model` and `optimizer` may each be one, several, or None; whatever is left out is found when it is used. `output`
    is a directory, by default LAYERMEM_OUTPUT or ./layermem-out. `energy`, `target` and `tags` are as for
    `layermem run`, and hold for the process's later recordings too. `log` is "jsonl", "tensorboard", "wandb", one of
    `layermem.loggers`, a function of a Record, or a list of those; each gets `log_every` steps as one record.
    `sites=False` is `--no-sites`.
    """
    return Profile(
        model,
        optimizer,
        output=output,
        energy=energy,
        target=target,
        tags=tags,
        log=log,
        log_every=log_every,
        sites=sites,
    )


@contextlib.contextmanager
def _variables(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _shared_run_id() -> dict[str, str]:
    """Ranks that torch.multiprocessing or Lightning started have no launcher to give them a name for their run."""
    import multiprocessing

    from layermem._torch.sharding import rank_and_world_size

    shared = ""
    if "LAYERMEM_RUN_ID" not in os.environ and "RANK" not in os.environ and (rank_and_world_size() or (0, 1))[1] > 1:
        if "MASTER_PORT" in os.environ:
            shared = f"torch-{os.environ.get('MASTER_ADDR')}-{os.environ['MASTER_PORT']}"
        elif (parent := multiprocessing.parent_process()) is not None:
            shared = f"torch-{parent.pid}"
    jobs = (os.environ.get(name) for name in ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID"))
    return {"LAYERMEM_RUN_ID": "-".join([shared, *filter(None, jobs)]).replace("/", "_")} if shared else {}
