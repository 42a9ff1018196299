"""The paths from a program's variables to its objects, and their names. Nothing here runs the program's own code."""

import collections
import contextlib
import gc
import inspect
import itertools
import os
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from layermem import _core, _frames
from layermem._frames import Kind

GARBAGE, FIRST_ROOT = -1, -4  # as in extension/paths.cpp
SILENT = ("_modules", "_parameters", "_buffers")  # a Module shows their items as its attributes
LONGEST_NAME, DEEPEST = 120, 24


class Root(NamedTuple):
    name: str
    place: str
    value: object


@contextlib.contextmanager
def collector_off() -> Iterator[None]:
    """A collection would free what the search is to find."""
    was_on = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_on:
            gc.enable()


class Paths:
    """A forest. Its leaves are all instances of `kinds` that Python holds, each at the end of its shortest path."""

    def __init__(self, kinds: tuple[type, ...], seconds: float, frames: Iterable[types.FrameType] = ()) -> None:
        own, others, modules = _roots([*frames, *_running_frames()])
        self._roots = own + others + modules
        values = [root.value for root in self._roots]
        self.objects, self.parents = _core.paths(values, len(own), len(own) + len(others), kinds, seconds, gc)
        self.roots: list[int] = []  # for each node
        self._ends: list[int] = []
        depths: list[int] = []
        for node, parent in enumerate(self.parents):
            self.roots.append(node if parent < 0 else self.roots[parent])
            depths.append(0 if parent < 0 else depths[parent] + 1)
            self._ends.append(node if depths[node] <= DEEPEST else self._ends[parent])

    def is_garbage(self, node: int) -> bool:
        return self.parents[self.roots[node]] == GARBAGE

    def ancestry(self, node: int) -> list[int]:
        """From its root to itself, or as far as DEEPEST."""
        nodes = [self._ends[node]]
        while self.parents[nodes[-1]] >= 0:
            nodes.append(self.parents[nodes[-1]])
        return nodes[::-1]

    def name(self, node: int) -> tuple[str, str]:
        """As the program would write it, such as `self.history['loss']`, and where. Garbage goes by its class."""
        chain = [self.objects[each] for each in self.ancestry(node)]
        if self.is_garbage(node):
            holders = [i for i, each in enumerate(chain[:-1]) if type(each).__flags__ & 1 << 9]  # classes in Python
            chain = chain[holders[-1] if holders else 0 :]
            root = Root(_class_name(type(chain[0])), "", None)
        else:
            root = self._roots[FIRST_ROOT - self.parents[self.roots[node]]]
        name, has_attributes = root.name, not root.place and not self.is_garbage(node)
        for parent, child in itertools.pairwise(chain):
            step, has_attributes = _step(parent, child, has_attributes)
            if step is None or len(name) > LONGEST_NAME:
                break
            name += step
        return name, root.place


def held_by(roots: list[Any], kinds: tuple[type, ...], seconds: float) -> list[Any]:
    """The instances of `kinds` that these lead to, other than through a module."""
    modules = [each.value for each in _roots([])[2]]
    objects, _ = _core.paths(roots + modules, len(roots), len(roots), kinds, seconds, None)
    return [each for each in objects if issubclass(type(each), kinds)]


def _running_frames() -> list[types.FrameType]:
    """The outermost first. No variable may be left with this function's own frame, which would then keep them all."""
    frames: list[types.FrameType] = []
    left: list[types.FrameType | None] = list(sys._current_frames().values())
    while left:
        if (frame := left.pop()) is not None:
            left.append(frame.f_back)
            frames += [frame] if _frames.kind_of(frame.f_code.co_filename) != Kind.PROFILER else []
    return frames[::-1]


def _roots(frames: list[types.FrameType]) -> tuple[list[Root], list[Root], list[Root]]:
    """The user's variables, those of libraries' functions, and the dictionaries of all modules."""
    own: list[Root] = []
    others: list[Root] = []
    modules: list[Root] = []
    for frame in frames:
        file = frame.f_code.co_filename
        if (kind := _frames.kind_of(file)) != Kind.PROFILER:
            place = (
                f"{os.path.basename(file)}, in {frame.f_code.co_name}"
                if _is_function(frame)
                else os.path.basename(file)
            )
            (own if kind == Kind.OWN else others).extend(Root(name, place, value) for name, value in _variables(frame))
    for name, module in list(sys.modules.items()):
        if issubclass(type(module), types.ModuleType):
            members = vars(types.ModuleType)["__dict__"].__get__(module)
            modules.append(Root(name, "", members))
            file = members.get("__file__")
            if name == "__main__" or (type(file) is str and _frames.kind_of(file) == Kind.OWN):
                place = os.path.basename(file) if type(file) is str else name
                own += (
                    Root(key, place, value) for key, value in list(members.items()) if _is_its_own(key, value, name)
                )
    return [root for root in own if _is_variable(root)], [root for root in others if _is_variable(root)], modules


def _is_function(frame: types.FrameType) -> bool:
    return bool(frame.f_code.co_flags & inspect.CO_OPTIMIZED)


def _is_variable(root: Root) -> bool:
    return (
        type(root.name) is str and not root.name.startswith("__") and not issubclass(type(root.value), types.ModuleType)
    )


def _is_its_own(name: object, value: object, module: str) -> bool:
    """A class that it has imported is not."""
    return not issubclass(type(value), type) or vars(type)["__dict__"].__get__(value).get("__module__") == module


def _variables(frame: types.FrameType) -> list[tuple[str, Any]]:
    if not _is_function(frame):
        module = frame.f_globals.get("__name__", "")
        return [each for each in list(frame.f_globals.items()) if _is_its_own(*each, module)]
    return _frames.variables(frame)


def _class_name(kind: type) -> str:
    return str(vars(type)["__name__"].__get__(kind))


def _attributes(owner: object) -> Iterator[tuple[str, object]]:
    """Its dictionary, under no name; and what is in that and in its slots."""
    for kind in vars(type)["__mro__"].__get__(type(owner)):
        for name, member in vars(type)["__dict__"].__get__(kind).items():
            is_slot = type(member) is types.MemberDescriptorType
            if is_slot or (name == "__dict__" and type(member) is types.GetSetDescriptorType):
                with contextlib.suppress(AttributeError):
                    value = member.__get__(owner)
                    yield ("" if name == "__dict__" else name), value
                    if name == "__dict__":
                        yield from list(value.items()) if type(value) in (dict, types.MappingProxyType) else ()


def _step(parent: Any, child: object, has_attributes: bool) -> tuple[str | None, bool]:
    """What leads from one to the other, if that can be written; and whether the child's keys are attributes."""
    kind = type(parent)
    if issubclass(kind, dict):
        for key, value in list(dict.items(parent)):
            if value is child:
                if has_attributes and type(key) is str:
                    return ("", True) if key in SILENT else (f"[{key}]" if key.isdigit() else f".{key}", False)
                return f"[{key!r}]" if type(key) in (str, int) else "[...]", False
    for sequence in (list, tuple, collections.deque):
        if issubclass(kind, sequence):
            places = (place for place, item in enumerate(list(sequence.__iter__(parent))) if item is child)
            if (place := next(places, None)) is not None:
                return f"[{place}]", False
    for name, value in _attributes(parent):
        if value is child:
            return ("", True) if name in ("", *SILENT) else (f".{name}", False)
    return ("", True) if issubclass(kind, type) and type(child) is dict else (None, False)
