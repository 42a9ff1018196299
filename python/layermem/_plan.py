from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from layermem._error import Error
from layermem._report import Options, Report, view

if TYPE_CHECKING:
    from typing_extensions import Unpack

Path = str | os.PathLike[str]


class Plan(Report):
    """A predicted report. `to_dict()["plan"]` has the rest of the answer."""

    __module__ = "layermem"

    @functools.cached_property
    def _answer(self) -> dict[str, Any]:
        answer: dict[str, Any] = self.to_dict()["plan"]
        return answer

    @property
    def value(self) -> int | float | str:
        """The tag's value, or the grid. Where nothing fits, it is the one that needs the least."""
        text: str = self._answer["value"]
        return text if "x" in text else int(text) if text.isdigit() else float(text)

    @property
    def fits(self) -> bool | None:
        """None without `fit`."""
        fits: bool | None = self._answer["fits"]
        return fits

    @property
    def peak_bytes(self) -> int:
        """On the rank that needs the most."""
        return int(self._answer["peak_bytes"])

    @property
    def need_bytes(self) -> int:
        """The same with its cached and untracked memory."""
        return int(self._answer["need_bytes"])


def plan(
    *runs: Path | Iterable[Path],
    set: Mapping[str, float] | str | None = None,
    vary: str | None = None,
    grid: str | Iterable[int] | None = None,
    fit: str | int | None = None,
    margin: str | None = None,
    ignore_tags: Iterable[str] = (),
    **options: Unpack[Options],
) -> Plan:
    """Predicts a run that has not been made, as `layermem plan` does: `plan("b4", "b8", set={"batch": 64})`."""
    from layermem import _core

    paths = [path for run in runs for path in ([run] if isinstance(run, str | os.PathLike) else run)]
    if isinstance(set, Mapping):
        if len(set) != 1:
            raise Error(f"set: {set!r} does not have exactly one tag")
        set = next(f"{tag}={value}" for tag, value in set.items())
    if grid is not None and not isinstance(grid, str):
        grid = "x".join(map(str, grid))
    tags = [ignore_tags] if isinstance(ignore_tags, str) else ignore_tags
    return Plan(
        _core.plan(
            [os.fsencode(os.path.expanduser(path)) for path in paths],
            set,
            vary,
            grid,
            None if fit is None else str(fit),
            None if margin is None else str(margin),
            [tag.encode() for tag in tags],
            view(**options),
        )
    )
