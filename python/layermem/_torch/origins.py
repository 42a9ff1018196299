"""Which module and line each node of a compiled graph comes from.

Dynamo's graph gives each a number. What Inductor caches has only those numbers, so it stays true when a model is
renamed or its source moves.
"""

import re
from collections.abc import Iterable, Iterator

import torch
from torch.fx import GraphModule, Node

from layermem import _api, _frames
from layermem._frames import Kind
from layermem._torch import native

UNKNOWN = -1
MOST_CALLS = 1 << 14
FRAME = re.compile(r'^\s*File "(.*)", line (\d+), in (.*)$', re.MULTILINE)

# The numbers of its modules and its line, its operator, whether it is of the forward pass, and whether it is a copy of
# a weight. It is pickled in PyTorch's caches, so it has built-in types only.
Value = tuple[int, int, str, bool, bool]
# Pairs of a layer's name when the graph was traced, and the name of the layer that is in its place now.
Renaming = tuple[tuple[str, str], ...]


class Origins:
    """Those of one graph of Dynamo's. The graphs that are made from it, forward and backward, share them."""

    def __init__(self, graph: GraphModule) -> None:
        self.stacks: dict[tuple[int, ...], int] = {(): 0}  # the ids of modules, outermost first
        self.traces: dict[str, int] = {}
        self.names: list[str] = []  # for each stack, once the graph has run
        self.renamings: dict[int, Renaming] = {}  # by the autograd node of a call
        self.is_followed = False
        for node in _nodes(graph):
            self.stacks.setdefault(_stack(node), len(self.stacks))
            if node.stack_trace:
                self.traces.setdefault(node.stack_trace, len(self.traces))

    def numbers(self, graph: GraphModule) -> list[tuple[int, int]]:
        return [self._numbers(node) for node in _nodes(graph)]

    def value(self, nodes: Iterable[Node], is_weight: bool = False) -> Value | None:
        """That of the first node that has an origin. An input has that of its first user."""
        for node in (user for each in nodes for user in (sorted(each.users) if each.op == "placeholder" else [each])):
            stack, trace = self._numbers(node)
            if stack != UNKNOWN:
                operator = node.meta.get("original_aten", node.target)
                name = operator._schema.name if isinstance(operator, torch._ops.OpOverload) else ""
                in_backward = node.meta.get("partitioner_tag") == "is_backward" or "fwd_nn_module_stack" in node.meta
                return stack, trace, name, not in_backward, is_weight
        return None

    def lines(self) -> list[int]:
        return [_define_lines(trace) for trace in self.traces]

    def remember(self, node: int, renaming: Renaming) -> None:
        self.renamings[node] = renaming
        if len(self.renamings) > MOST_CALLS:
            del self.renamings[next(iter(self.renamings))]

    def _numbers(self, node: Node) -> tuple[int, int]:
        stack, trace = _stack(node), self.traces.get(node.stack_trace or "", UNKNOWN)
        # An operation of the outermost module has a line and no stack. One that the compiler adds has neither.
        return self.stacks.get(stack, UNKNOWN) if stack or trace != UNKNOWN else UNKNOWN, trace


def renamed(name: str, renaming: Renaming) -> str:
    for old, new in renaming:
        if f"{name}.".startswith(f"{old}."):
            return new + name[len(old) :]
    return name


def differing_starts(old: str, new: str) -> tuple[str, str]:
    """Net.0.fc and Net.1.fc give Net.0 and Net.1."""
    while "." in old and "." in new and old.rpartition(".")[2] == new.rpartition(".")[2]:
        old, new = old.rpartition(".")[0], new.rpartition(".")[0]
    return old, new


def _nodes(graph: GraphModule) -> Iterator[Node]:
    """With those of its subgraphs, such as a checkpoint's."""
    return (node for part in graph.modules() if isinstance(part, GraphModule) for node in part.graph.nodes)


def _stack(node: Node) -> tuple[int, ...]:
    stack = node.meta.get("fwd_nn_module_stack", node.meta.get("nn_module_stack")) or ()
    ids = (key.partition("@")[0] for key in stack)
    return tuple(int(each) for each in ids if each.isdigit())


def _define_lines(trace: str) -> int:
    frames = [(_frames.kind_of(file), file, int(line), function) for file, line, function in FRAME.findall(trace)]

    def innermost(*kinds: Kind) -> tuple[bytes | None, int, bytes | None]:
        found = (
            (_api.encode(file), line, _api.encode(name)) for kind, file, line, name in frames[::-1] if kind in kinds
        )
        return next(found, (None, 0, None))

    site = innermost(Kind.OWN, Kind.INSTALLED)
    return native.functions().define_lines(*site, *innermost(Kind.OWN)) if site[0] else 0
