"""What the callbacks for training frameworks share."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from layermem._profile import Profile
from layermem._report import Options, Report, load

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Callback:
    def __init__(self, output: str | os.PathLike[str] | None = None, *, print_report: bool = True) -> None:
        """`output` is as for `layermem.profile`. With `print_report`, rank 0 prints its own report at the end."""
        self._output, self._print_report = output, print_report
        self._profile: Profile | None = None

    def report(self, **options: Unpack[Options]) -> Report:
        """Of this process's latest recording; or from the files, if the framework trained in other processes."""
        return load(self._output, **options) if self._profile is None else self._profile.report(**options)

    def _start(self, model: Any, optimizers: Any) -> None:
        self._stop(first_rank=False)  # the last one is still on if it ended in an exception
        self._profile = Profile(model, optimizers, output=self._output).start()
        if not optimizers and self._profile._tracker is not None:
            self._profile._tracker.steps.by_hand = True

    def _step(self) -> None:
        if self._profile is not None:
            self._profile.step()

    def _stop(self, first_rank: bool) -> None:
        if self._profile is not None and self._profile._is_on():
            self._profile.stop()
            if first_rank and self._print_report:
                print(self._profile.report(), flush=True)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_profile": None}
