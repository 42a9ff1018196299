"""Where each Python keeps its frames, and whose code each file is. extension/frames.cpp reads them."""

import contextlib
import ctypes
import enum
import functools
import opcode
import os
import sys
import sysconfig
from collections.abc import Iterator
from types import CellType, CodeType, FrameType
from typing import Any, NamedTuple

from layermem import _api, _core
from layermem._error import Error


class Layout(NamedTuple):
    """Offsets in bytes, on a 64-bit machine. -1 is a field that the version lacks."""

    thread_frame: int  # in PyThreadState: frame, cframe or current_frame
    c_frame: int  # in _PyCFrame: current_frame
    previous: int  # in a frame: f_back or previous
    code: int  # f_code or f_executable
    instruction: int  # f_lasti, prev_instr or instr_ptr
    owner: int
    file: int  # in PyCodeObject: co_filename
    function: int  # co_name
    line_table: int  # co_linetable
    first_line: int  # co_firstlineno
    first_instruction: int  # _co_firsttraceable
    bytecode: int  # co_code_adaptive


LAYOUTS = {
    (3, 10): Layout(24, -1, 24, 32, 96, -1, 104, 112, 120, 40, -1, -1),
    (3, 11): Layout(56, 8, 48, 32, 56, 69, 112, 120, 136, 72, 168, 184),
    (3, 12): Layout(56, 0, 8, 0, 56, 70, 112, 120, 136, 68, 176, 192),
    (3, 13): Layout(72, -1, 8, 0, 56, 70, 112, 120, 136, 68, 184, 200),
    (3, 14): Layout(72, -1, 8, 0, 56, 74, 112, 120, 136, 68, 192, 208),
}


# In a frame object, the offset of the pointer to its data, if that is apart; and in the data, that of the variables.
LOCALS = {(3, 10): (0, 352), (3, 11): (24, 72), (3, 12): (24, 72)}


class Kind(enum.IntEnum):
    OWN, INSTALLED, INTERNAL, PROFILER = range(4)


_rules_in_force: list[tuple[bytes, bool, int]] = []


def set_internal(directories: list[str]) -> None:
    """Their code is a framework's. Only the first call counts."""
    _rules_in_force[:] = _rules_in_force or _rules(directories)


def reader(internal_directories: list[str]) -> int:
    """The address of the FrameReader. It passes over the code in these directories."""
    layout = LAYOUTS.get(sys.version_info[:2]) if sys.implementation.name == "cpython" else None
    set_internal(internal_directories)
    address = _core.frame_reader(layout, _rules_in_force) if layout and fits(layout) else 0
    if not address:
        version = "{}.{}.{}".format(*sys.version_info)
        raise Error(f"the frames of Python {version} cannot be read, so tensors have operators but no lines")
    return address


def kind_of(file: str) -> Kind:
    """As the reader decides it."""
    name = _api.encode(file)
    kinds = (kind for text, begins, kind in _rules_in_force if (name.startswith(text) if begins else text in name))
    return Kind(next(kinds, Kind.OWN))


def variables(frame: FrameType) -> list[tuple[str, Any]]:
    """Those of a function. Before Python 3.13, to read f_locals would change what its `locals()` returned."""
    if sys.version_info >= (3, 13):
        return list(frame.f_locals.items())
    if not _can_read_locals(object()):
        return []
    code = frame.f_code
    cells = [name for name in code.co_cellvars if sys.version_info < (3, 11) or name not in code.co_varnames]
    names = [*code.co_varnames, *cells, *code.co_freevars]
    found = []
    for name, value in zip(names, _core.fast_locals(frame, *LOCALS[sys.version_info[:2]], len(names)), strict=True):
        with contextlib.suppress(ValueError):  # an empty cell
            found.append((name, value.cell_contents if type(value) is CellType else value))
    return found


def _can_read_locals(first: object) -> bool:
    to_data, to_locals = LOCALS[sys.version_info[:2]]
    data = ctypes.c_size_t.from_address(id(sys._getframe()) + to_data).value if to_data else id(sys._getframe())
    return _has_frames() and ctypes.c_size_t.from_address(data + to_locals).value == id(first)


@functools.cache
def _has_frames() -> bool:
    return sys.implementation.name == "cpython" and fits(LAYOUTS[sys.version_info[:2]])


def fits(layout: Layout) -> bool:
    """Whether it gives what sys._getframe does, through a generator and a call from C."""

    def through_generator() -> Iterator[bool]:
        yield _agrees(layout)

    return all(through_generator())


def _agrees(layout: Layout) -> bool:
    expected = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if frame.f_lasti >= 0:
            expected.append((frame.f_lasti, *_fields(frame.f_code)))
        frame = frame.f_back
    return _core.frames(layout, 3 * len(expected) + 4)[1:] == expected


def _fields(code: CodeType) -> tuple[int, ...]:
    first = max(0, code.co_code[::2].find(opcode.opmap["RESUME"])) if "RESUME" in opcode.opmap else 0
    return id(code), id(code.co_filename), id(code.co_name), id(code.co_linetable), code.co_firstlineno, first


def _rules(internal_directories: list[str]) -> list[tuple[bytes, bool, int]]:
    """Text in a file's name, whether it must begin the name, and whose code the file then is. The first match holds."""

    def under(directory: str, kind: Kind) -> tuple[bytes, bool, int]:
        return _api.encode(os.path.join(directory, "")), True, kind

    return [
        under(os.path.dirname(__file__), Kind.PROFILER),
        *(under(directory, Kind.INTERNAL) for directory in internal_directories),
        (b"<eval_with_key>", True, Kind.INTERNAL),  # what torch.fx generates
        (b"/torchinductor_", False, Kind.INTERNAL),
        (b"/site-packages/", False, Kind.INSTALLED),
        (b"/dist-packages/", False, Kind.INSTALLED),
        under(sysconfig.get_path("scripts"), Kind.INSTALLED),
        under(sysconfig.get_path("stdlib"), Kind.INTERNAL),
        (b"<frozen ", True, Kind.INTERNAL),
    ]
