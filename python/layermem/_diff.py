from __future__ import annotations

import json
import os
from typing import TYPE_CHECKING, Any

from layermem._error import Error
from layermem._report import Options, Report, read

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Diff:
    """What changed from one run to another. `print` shows it."""

    __module__ = "layermem"

    def __init__(self, passes: bool, *rendered: bytes) -> None:
        self.passes = passes
        """False if a peak grew by more than `fail_above`, or if that was given and a peak may be too low."""
        self._rendered = dict(zip(("text", "markdown", "json"), rendered, strict=True))

    def render(self, format: str = "text") -> str:
        """`format` is text, markdown or json."""
        if (rendered := self._rendered.get(format.strip().lower())) is None:
            raise Error(f"diff has no format {format!r}; use text, markdown or json")
        return rendered.decode(errors="replace")

    def to_dict(self) -> dict[str, Any]:
        """What `layermem diff --format json` prints."""
        result: dict[str, Any] = json.loads(self.render("json"))
        return result

    @property
    def warnings(self) -> list[str]:
        """Why a peak may be too low, and how else the runs differ."""
        data = self.to_dict()
        return [*data["gaps"], *data["warnings"]]

    def __repr__(self) -> str:
        return self.render().rstrip("\n")


def diff(
    before: Report | str | os.PathLike[str],
    after: Report | str | os.PathLike[str],
    *,
    fail_above: str | int | None = None,
    **options: Unpack[Options],
) -> Diff:
    """Compares two runs, as `layermem diff` does. `fail_above` is "5%", "64MiB" or bytes. Options apply to paths."""
    from layermem import _core

    def report_of(run: Report | str | os.PathLike[str]) -> Report:
        if isinstance(run, Report):
            return run
        if not os.fspath(run):
            raise Error("diff: the name of a run is empty")
        return read(os.fsencode(os.path.expanduser(run)), True, **options)

    budget = f"{fail_above}B" if isinstance(fail_above, int) else fail_above if fail_above is None else str(fail_above)
    return Diff(*_core.diff(report_of(before)._capsule, report_of(after)._capsule, budget))
