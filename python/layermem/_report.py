from __future__ import annotations

import json
import os
from typing import TYPE_CHECKING, Any, TypedDict

from layermem._error import Error

if TYPE_CHECKING:
    import pandas
    from typing_extensions import Unpack

    from layermem._core import Capsule, View


class Options(TypedDict, total=False):
    """Those of `layermem report`."""

    rank: int | None
    space: str
    depth: int
    top: int
    sort: str
    fold: bool
    full: bool
    width: int | None


class Report:
    """The per-layer report. `print` shows it, and so does a notebook."""

    __module__ = "layermem"

    def __init__(self, serialized: bytes | Capsule) -> None:
        from layermem import _core

        self._capsule = _core.deserialize(serialized) if isinstance(serialized, bytes) else serialized

    def __getstate__(self) -> dict[str, Any]:
        from layermem import _core

        state = {**vars(self), "_serialized": _core.render(self._capsule, None)}
        del state["_capsule"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        Report.__init__(self, vars(self).pop("_serialized"))

    def render(self, format: str = "text") -> str:
        """`format` is text, json, csv, markdown, html, trace, notebook, lbann or death."""
        from layermem import _core

        return _core.render(self._capsule, format).decode(errors="replace")

    def to_dict(self) -> dict[str, Any]:
        """What `layermem report --format json` prints."""
        result: dict[str, Any] = json.loads(self.render("json"))
        return result

    @property
    def advice(self) -> list[dict[str, Any]]:
        """The changes that would lower the peak, best first, as in the JSON."""
        advice: list[dict[str, Any]] = self.to_dict()["advice"]
        return advice

    def to_pandas(self) -> pandas.DataFrame:
        """A row for each rank, space and layer, with the columns of the CSV format."""
        import io

        try:
            import pandas
        except ImportError as error:
            raise Error("to_pandas needs pandas: pip install pandas") from error
        table = pandas.read_csv(io.StringIO(self.render("csv")), keep_default_na=False)
        if "list" in table:  # the rows and columns that `full` adds
            layers = table[table["list"] == ""].iloc[:, : list(table).index("list")].to_csv(index=False)
            table = pandas.read_csv(io.StringIO(layers), keep_default_na=False)
        # CSV escapes names for the sake of spreadsheets.
        spaces = [space for rank in self.to_dict()["ranks"] for space in rank["spaces"].values()]
        table["layer"] = [layer["name"] for space in spaces for layer in space["layers"]]
        table["type"] = [layer["type"] for space in spaces for layer in space["layers"]]
        return table

    def __repr__(self) -> str:
        return self.render().rstrip("\n")

    def _repr_html_(self) -> str:
        return self.render("notebook")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Report) and self.render("json") == other.render("json")


def view(
    *,
    rank: int | None = None,
    space: str = "",
    depth: int = 0,
    top: int = 12,
    sort: str = "",
    fold: bool = True,
    full: bool = False,
    width: int | None = None,
) -> View:
    if width is None:
        import shutil

        width = min(shutil.get_terminal_size((0, 0)).columns, 2**31 - 1)
    for name, count in (("rank", 0 if rank is None else rank), ("depth", depth), ("top", top), ("width", width)):
        if not hasattr(count, "__index__") or not 0 <= count < 2**31:
            raise Error(f"{name}: {count!r} is not a whole number of 0 or more")
    return -1 if rank is None else rank, space, depth, top, sort, fold, full, width


def read(path: bytes, brief: bool = False, /, **options: Unpack[Options]) -> Report:
    """An empty path is this process."""
    from layermem import _core

    return Report(_core.load(path, view(**options), brief))


def default_output() -> str:
    return os.environ.get("LAYERMEM_OUTPUT") or "layermem-out"


def load(path: str | os.PathLike[str] | None = None, **options: Unpack[Options]) -> Report:
    """Reads an output directory's newest run, one run in it, one profile, or PyTorch's memory snapshots."""
    return read(os.fsencode(os.path.expanduser(path or default_output())), **options)
