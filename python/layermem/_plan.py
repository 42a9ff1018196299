from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from layermem._error import Error
from layermem._report import Options, Report, default_output, view

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from layermem._core import Question

Path = str | os.PathLike[str]


class Plan(Report):
    """A predicted report. `to_dict()["plan"]` has the rest of the answer."""

    __module__ = "layermem"

    @functools.cached_property
    def _answer(self) -> dict[str, Any]:
        answer: dict[str, Any] = self.to_dict()["plan"]
        return answer

    @property
    def value(self) -> int | float | str | None:
        """The tag's value, or the grid. Where nothing fits, it is the one that needs the least. None for one run."""
        text: str | None = self._answer["value"]
        return text if text is None or "x" in text else int(text) if text.isdigit() else float(text)

    @property
    def fits(self) -> bool | None:
        """None without `fit`, unless the job ran out of memory on its GPU, or would."""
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
    checkpoint: Iterable[str] = (),
    chunk_loss: int | None = None,
    shard_optimizer: int | None = None,
    optimizer_step: str | None = None,
    allocator: str | None = None,
    peak_only: bool = False,
    **options: Unpack[Options],
) -> Plan:
    """Predicts a run that has not been made, as `layermem plan` does: `plan("b4", "b8", set={"batch": 64})`."""
    from layermem import _core

    for name, count in (("chunk_loss", chunk_loss), ("shard_optimizer", shard_optimizer)):
        if count is not None and not (hasattr(count, "__index__") and 0 <= count < 2**31):
            raise Error(f"{name}: {count!r} is not a whole number of 2 or more")
    if not isinstance(allocator, str | None) or "\0" in (allocator or ""):
        raise Error(f"allocator: {allocator!r} is not text such as 'expandable_segments:True'")
    question = _question(set, vary, grid, fit, margin, ignore_tags)
    what_ifs = _texts(checkpoint), chunk_loss, shard_optimizer, optimizer_step, allocator
    return Plan(_core.plan(_paths(runs), question, *what_ifs, peak_only, view(**options)))


def advise(
    *runs: Path | Iterable[Path],
    fit: str | int | None = None,
    margin: str | None = None,
    peak_only: bool = False,
    only: Iterable[str] = (),
    set: Mapping[str, float] | str | None = None,
    grid: str | Iterable[int] | None = None,
    ignore_tags: Iterable[str] = (),
    **options: Unpack[Options],
) -> Plan:
    """Chooses changes that lower the peak, as `layermem advise` does: `advise("out", fit="40GiB").advice`."""
    from layermem import _core

    paths = _paths(runs or [default_output()])
    question = _question(set, None, grid, fit, margin, ignore_tags)
    return Plan(_core.advise(paths, question, _texts(only), peak_only, view(**options)))


def _paths(runs: Iterable[Path | Iterable[Path]]) -> list[bytes]:
    paths = [path for run in runs for path in ([run] if isinstance(run, str | os.PathLike) else run)]
    return [os.fsencode(os.path.expanduser(path)) for path in paths]


def _texts(texts: Iterable[str]) -> list[bytes]:
    return [text.encode() for text in ([texts] if isinstance(texts, str) else texts)]


def _question(
    set: Mapping[str, float] | str | None,
    vary: str | None,
    grid: str | Iterable[int] | None,
    fit: str | int | None,
    margin: str | None,
    ignore_tags: Iterable[str],
) -> Question:
    if isinstance(set, Mapping):
        if len(set) != 1:
            raise Error(f"set: {set!r} does not have exactly one tag")
        set = next(f"{tag}={value}" for tag, value in set.items())
    if grid is not None and not isinstance(grid, str):
        grid = "x".join(map(str, grid))
    limit, room = (None if size is None else str(size) for size in (fit, margin))
    return set, vary, grid, limit, room, _texts(ignore_tags)
