"""The tensors that Python holds, and the variables and containers that they add up to."""

import array
import collections
import dataclasses
import re
import sys
import time
import types
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch._subclasses import FakeTensor

from layermem import _api
from layermem._paths import Paths
from layermem._torch import native

SECONDS = 1.0
MOST_TENSORS = 30_000  # with more, the rest of a search would take too long


class Held(NamedTuple):
    node: int
    tensor: int  # its _cdata
    address: int  # of its block
    bytes: int
    used_bytes: int
    space: int
    autograd_node: int  # 1 above its number; 0 without one


class Item(NamedTuple):
    """A tensor's claim to attention."""

    held: Held
    weight: int
    step: int = 0


@dataclasses.dataclass
class Keeper:
    name: str
    place: str
    items: list[Item]
    is_garbage: bool = False

    @property
    def weight(self) -> int:
        return sum(item.weight for item in self.items)

    def clue(self, topic: str, cause: str = "", **more: Any) -> None:
        largest = max(self.items, key=lambda item: item.held.bytes).held
        sizes = {item.held.address: item.held.bytes for item in self.items}
        used = min(sum(sizes.values()), sum(item.held.used_bytes for item in self.items))
        cause = "cycle" if self.is_garbage else cause or ("view" if used * 2 <= sum(sizes.values()) else "container")
        facts = {"address": largest.address, "bytes": sum(sizes.values()), "used_bytes": used, "count": len(sizes)}
        _api.add_clue(topic, cause, self.name, self.place, **{"space": largest.space, **facts, **more})


class Holdings:
    """Make and use one inside `collector_off`. It keeps what it has found alive until it is dropped."""

    def __init__(self, frames: Iterable[types.FrameType] = ()) -> None:
        ndarray = getattr(sys.modules.get("numpy"), "ndarray", None)
        self.paths = Paths((torch.Tensor, ndarray) if ndarray else (torch.Tensor,), SECONDS * 0.8, frames)
        self.arrays: list[Held] = []  # NumPy's, with memory of their own
        found: list[tuple[int, int]] = []
        for node, each in enumerate(self.paths.objects):
            while ndarray and issubclass(type(each), ndarray) and len(found) + len(self.arrays) < MOST_TENSORS:
                if (base := ndarray.base.__get__(each)) is None:
                    size = ndarray.nbytes.__get__(each)
                    self.arrays.append(Held(node, 0, id(each), size, size, _api.HOST, 0))
                each = base
            # The compiler keeps the fake tensors that it has traced with, and their graphs.
            is_real = issubclass(type(each), torch.Tensor) and not issubclass(type(each), FakeTensor)
            if is_real and len(found) < MOST_TENSORS:
                found.append((node, pointer_of(each)))
        facts = array.array("Q", bytes(40 * len(found)))
        native.call_with_all(native.functions().inspect, [pointer for _, pointer in found], facts.buffer_info()[0])
        self.tensors = [Held(*each, *facts[5 * i : 5 * i + 5]) for i, each in enumerate(found)]
        self._deadline = time.thread_time() + SECONDS * 0.2

    def with_old_graphs(self, before: int, nodes_a_step: int) -> list[Item]:
        """The weight of each is its count of older nodes. Those that several share go to the oldest tensor."""
        held = sorted((each for each in self.tensors if each.autograd_node), key=lambda each: each.autograd_node)
        counts = array.array("Q", bytes(8 * len(held)))
        pointers = [each.tensor for each in held]
        native.call_with_all(native.functions().count_old_nodes, pointers, before, counts.buffer_info()[0])
        pairs = zip(held, counts, strict=True)
        return [Item(each, count, each.autograd_node // max(1, nodes_a_step)) for each, count in pairs if count]

    def growing(self, items: list[Item]) -> list[Keeper]:
        """The innermost containers that have something of most steps, the heaviest first. Those whose names differ only
        in subscripts are one."""

        def children_that_grow(items: list[Item], children: list[list[Item]]) -> list[list[Item]]:
            least = max(3, len({item.step for item in items}) * 0.6)
            return [child for child in children if len({item.step for item in child}) >= least]

        found = self._keepers(items, children_that_grow)
        return [each for each in found if each.is_garbage or len({item.step for item in each.items}) >= 3]

    def heaviest(self, items: list[Item]) -> list[Keeper]:
        """For each variable, the innermost thing in it that has most of its weight. The heaviest first."""

        def child_with_most(items: list[Item], children: list[list[Item]]) -> list[list[Item]]:
            least = 0.8 * sum(item.weight for item in items)
            return [child for child in children if sum(item.weight for item in child) >= least]

        return self._keepers(items, child_with_most)

    def _keepers(
        self, items: list[Item], choose: Callable[[list[Item], list[list[Item]]], list[list[Item]]]
    ) -> list[Keeper]:
        paths = self.paths
        garbage = [item for item in items if paths.is_garbage(item.held.node)]
        ancestry = {item.held.node: paths.ancestry(item.held.node) for item in items}

        def split(items: list[Item], depth: int) -> list[list[Item]]:
            groups = collections.defaultdict(list)
            for item in items:
                if depth < len(nodes := ancestry[item.held.node]):
                    groups[nodes[depth]].append(item)
            return list(groups.values())

        found: list[tuple[int, list[Item]]] = []
        queue = [(group, 0) for group in split([item for item in items if not paths.is_garbage(item.held.node)], 0)]
        for group, depth in queue:
            inner = choose(group, split(group, depth + 1)) if time.thread_time() < self._deadline else []
            queue += ((child, depth + 1) for child in inner)
            if not inner:
                found.append((ancestry[group[0].held.node][depth], group))

        keepers: dict[tuple[str, str], Keeper] = {}
        found.sort(key=lambda each: -sum(item.weight for item in each[1]))
        for node, group in found:
            if keepers and time.thread_time() > self._deadline:
                break
            name, place = paths.name(node)
            family = re.sub(r"\[.*?\]", "[*]", name)
            if (keeper := keepers.setdefault((family, place), Keeper(name, place, []))).items:
                keeper.name = family
            keeper.items += group
        if garbage:
            name, _ = paths.name(max(garbage, key=lambda item: item.weight).held.node)
            keepers["", ""] = Keeper(name, "", garbage, is_garbage=True)
        return sorted(keepers.values(), key=lambda keeper: -keeper.weight)


def pointer_of(tensor: object) -> int:
    """Past whatever a subclass has defined."""
    return int(vars(torch._C.TensorBase)["_cdata"].__get__(tensor))


def once_each(held: Iterable[Held], step_of: Callable[[Held], int] = lambda _: 0) -> list[Item]:
    """A block's weight is its bytes, and goes to the first tensor in it."""
    seen: set[int] = set()
    items = []
    for each in held:
        items.append(Item(each, 0 if each.address in seen else each.bytes, step_of(each)))
        seen.add(each.address)
    return items
