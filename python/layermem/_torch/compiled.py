"""Runs compiled graphs between the calls of callbacks/torch/compiled.cpp, with the layers of their values."""

import ctypes
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch._C._dynamo.eval_frame import set_eval_frame
from torch._guards import CompileContext

from layermem import _api, _core
from layermem._api import Phase
from layermem._torch import compilers, native
from layermem._torch.compilers import ONE_ROW, Program
from layermem._torch.models import Known, Models
from layermem._torch.origins import UNKNOWN, Renaming, differing_starts, renamed
from layermem._torch.patches import Patches


class Origin(ctypes.Structure):
    _fields_ = (
        ("layer", ctypes.c_uint32),
        ("phase", ctypes.c_uint32),
        ("lines", ctypes.c_uint32),
        ("is_weight", ctypes.c_bool),
        ("operator_name", ctypes.c_char_p),
    )


class Runs:
    """One graph may serve many modules of a class. The open layer and the owners of its weights say which."""

    def __init__(self, program: Program, layer: int, inputs: list[Any]) -> None:
        self._origins, self._values, self._is_backward = program.origins, program.values, program.is_backward
        self._owner = native.functions().owner
        owners = {i: self._owner(each._cdata) for i, each in enumerate(inputs) if isinstance(each, torch.Tensor)}
        weights = [i for i, owner in owners.items() if owner]
        self._watched = weights[:1] + weights[-1:]
        self._traced = (layer, *(owners[i] for i in self._watched))
        self._renamings: dict[tuple[int, ...], Renaming] = {}
        self._tables: dict[tuple[int, Renaming], Any] = {}

    def renaming(self, layer: int, inputs: list[Any]) -> Renaming:
        if self._is_backward:
            node = torch._C._current_autograd_node()
            return () if node is None else self._origins.renamings.get(node._sequence_nr(), ())
        layers = (layer, *(self._owner(inputs[i]._cdata) for i in self._watched))
        if (renaming := self._renamings.get(layers)) is None:
            pairs = [(old, new) for old, new in zip(self._traced, layers, strict=True) if old and new and old != new]
            names = [(_api.layer_name(old), _api.layer_name(new)) for old, new in pairs]
            renaming = self._renamings[layers] = tuple(differing_starts(*each) for each in names)
        if renaming:
            self._origins.remember(torch._C._autograd._get_sequence_nr() - 1, renaming)
        return renaming

    def table(self, layer: int, renaming: Renaming) -> Any:
        if (table := self._tables.get((layer, renaming))) is None:
            table = self._tables[layer, renaming] = (Origin * len(self._values))()
            layers = [_api.layer(renamed(name, renaming)) if name else layer for name in self._origins.names]
            lines = self._origins.lines()
            for i, value in enumerate(self._values):
                if value is not None:
                    stack, trace, operator, is_forward, is_weight = value
                    phase = (
                        Phase.FORWARD if not self._is_backward else Phase.RECOMPUTE if is_forward else Phase.BACKWARD
                    )
                    own_layer = 0 if layers[stack] == layer and not self._is_backward else layers[stack]
                    table[i] = Origin(
                        own_layer, phase, 0 if trace == UNKNOWN else lines[trace], is_weight, operator.encode()
                    )
        return table


class Compiled:
    def __init__(
        self,
        models: Models,
        patches: Patches,
        before_forward: Callable[[Known], None],
        after_forward: Callable[[Known], None],
    ) -> None:
        self._models, self._guarded, self._native = models, patches.guarded, native.functions()
        self._before_forward, self._after_forward = before_forward, after_forward
        self.has_run = self._has_module = self._has_followed = self._has_function = False
        self.on_inputs: Callable[[list[Any]], None] = lambda _: None
        compilers.Compilers(patches)
        _core.intercept(compilers.run_graph, self.on_graph, set_eval_frame)  # type: ignore[arg-type]
        patches.after_import("torch._inductor.output_code", self._intercept_inductor)

    def mark(self, known: Known, type_name: str) -> None:
        known.compiled = self._has_module = True
        _api.layer(known.name, f"{type_name} (compiled)")

    def check(self) -> None:
        """For the end of a step. Other backends' graphs run unseen, if they are older than the recording."""
        if self._has_module and not self._has_followed:
            _api.notice(ONE_ROW)

    def _intercept_inductor(self, module: ModuleType) -> None:
        _core.intercept(module.CompiledFxGraph.__call__, self.on_graph, set_eval_frame)

    def on_graph(self, function: FunctionType, dynamo: object, args: Any, kwargs: Any, outermost: bool) -> Any:
        if CompileContext.try_get() is not None:
            return _core.proceed(function, dynamo, args, kwargs)
        in_backward = torch._C._current_graph_task_id() != -1
        # A compiled function, unlike a compiled module, has no layer around it.
        is_bare = self._native.current_layer() == _api.OUTSIDE
        table, known = self._guarded(self._prepare, args, is_bare, outermost and not in_backward) or ((), None)
        depth, outer = self._native.call_depth(), (ctypes.c_uint64 * 8)()
        try:
            if is_bare:
                self._native.enter(_api.layer("(compiled)"), Phase.BACKWARD if in_backward else Phase.FORWARD)
            if known is not None:
                self._native.check_for_no_backward()
            self._native.begin_graph(table or None, len(table), outer)
            result = _core.proceed(function, dynamo, args, kwargs)
        finally:
            self._native.end_graph(outer, depth)
        if known is not None:
            self._guarded(self._after_forward, known)
        return result

    def _prepare(self, args: Any, is_bare: bool, outermost: bool) -> tuple[Any, Known | None]:
        """Returns the graph's table of origins, and the module whose forward it counts as."""
        self.has_run = True
        self.on_inputs(args[1] if len(args) > 1 and isinstance(args[1], list) else args[1:])
        if (is_bare or outermost) and not self._has_function:
            self._has_function = True
            self._models.add_others()
        if (program := compilers.programs.get(id(args[0]))) is None:
            _api.notice(ONE_ROW)
            return (), None
        self._has_followed = True
        origins, layer = program.origins, self._native.current_layer()
        if not origins.names:
            if outermost and any(self._models.with_id(key) is None for stack in origins.stacks for key in stack):
                self._models.add_others()
            modules = [[known for key in stack if (known := self._models.with_id(key))] for stack in origins.stacks]
            origins.names = [stack[-1].name if stack else "" for stack in modules]
        if program.runs is None:
            program.runs = Runs(program, layer, args[1])
        table = program.runs.table(layer, program.runs.renaming(layer, args[1]))
        outer = (self._models.with_id(stack[0]) for stack in origins.stacks if stack) if outermost else ()
        if (known := next((each for each in outer if each and each.root.has_weights()), None)) is not None:
            self._before_forward(known)
        return table, known
