"""Hooks into Dynamo, Inductor and aot_eager as they compile, and keeps a Program for each graph that they make."""

import dataclasses
import functools
import weakref
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch._guards import CompileContext
from torch.fx import GraphModule

from layermem import _api
from layermem._torch import generated
from layermem._torch.origins import Origins, Value
from layermem._torch.patches import Patches

ONE_ROW = (
    "the layers inside some compiled code cannot be told apart, so their activations are in one row; "
    "to see them, compile while recording, with aot_eager or with Inductor and no cpp_wrapper"
)
# It is in the keys of PyTorch's caches. It must change when the meaning of a Value does.
CACHE_VERSION = 1
COPYING = (torch.ops.prims.convert_element_type.default, torch.ops.aten.permute.default)


@dataclasses.dataclass
class Program:
    origins: Origins
    values: list[Value | None]
    is_backward: bool
    graph: weakref.ref[Any]
    runs: Any = None  # compiled.py's


# By the id of the graph. They outlast a recording, as compiled code does.
programs: dict[int, Program] = {}
_origins: weakref.WeakKeyDictionary[CompileContext, Origins] = weakref.WeakKeyDictionary()


def run_graph(graph: GraphModule, inputs: list[Any], run: Callable[[list[Any]], Any]) -> Any:
    """What there is to intercept for aot_eager."""
    return run(inputs)


class Compilers:
    def __init__(self, patches: Patches) -> None:
        self._patches, self._guarded = patches, patches.guarded
        patches.after_import("torch._dynamo.output_graph", self._patch_dynamo)
        patches.after_import("torch._dynamo.backends.debugging", self._patch_aot_eager)
        patches.after_import("torch._inductor.codecache", self._patch_inductor)

    def _wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        """A graph that lacks any of these hooks gets no Program."""
        if hasattr(owner, name):
            self._patches.wrap(owner, name, around)

    def _patch_dynamo(self, module: ModuleType) -> None:
        def around(original: Callable[..., Any], this: Any, graph: GraphModule, /, *args: Any, **kwargs: Any) -> Any:
            origins = self._guarded(_number, graph)
            result = original(this, graph, *args, **kwargs)
            if origins is not None and len(origins.stacks) > 1 and not origins.is_followed and not this.export:
                _api.notice(ONE_ROW)
            return result

        self._wrap(module.OutputGraph, "call_user_compiler", around)

    def _patch_aot_eager(self, module: ModuleType) -> None:
        def around(original: Callable[..., Any], graph: GraphModule, /, *args: Any, **kwargs: Any) -> Any:
            run = original(graph, *args, **kwargs)
            if not isinstance(run, FunctionType) or not self._guarded(_follow_fx, graph):
                return run
            return functools.wraps(run)(lambda inputs: run_graph(*(graph, inputs, run)))  # see intercept.cpp for the *

        self._wrap(module, "boxed_nop", around)

    def _patch_inductor(self, module: ModuleType) -> None:
        def after(work: Callable[..., None]) -> Callable[..., None]:
            def around(original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
                original(*args, **kwargs)
                self._guarded(work, *args, **kwargs)

            return around

        def post_compile(original: Callable[..., None], /, *args: Any, **kwargs: Any) -> None:
            self._guarded(_follow_inductor, *args, **kwargs)  # first, as CUDA graphs wrap the function
            original(*args, **kwargs)

        if hasattr(module, "FxGraphHashDetails") and hasattr(module, "CompiledFxGraph"):
            self._wrap(module.FxGraphHashDetails, "__init__", after(_add_to_cache_key))
            self._wrap(module.CompiledFxGraph, "__init__", after(_name_buffers))
            self._wrap(module.CompiledFxGraph, "post_compile", post_compile)


def _number(graph: GraphModule) -> Origins | None:
    if (context := CompileContext.try_get()) is None:
        return None
    _origins[context] = Origins(graph)
    return _origins[context]


def _current_origins() -> Origins | None:
    """A backward that is compiled when it first runs has the context of its forward."""
    context = CompileContext.try_get()
    return None if context is None else _origins.get(context)


def _add_program(graph: object, origins: Origins, values: list[Value | None], is_backward: bool) -> None:
    # A built-in callback, as a graph may die where torch.compile would look at one in Python.
    reference = weakref.ref(graph, functools.partial(programs.pop, id(graph)))
    programs[id(graph)] = Program(origins, values, is_backward, reference)
    origins.is_followed = True


def _follow_fx(graph: GraphModule) -> bool:
    if (origins := _current_origins()) is None:
        return False
    nodes, source = list(graph.graph.nodes), graph.code
    generated.instrument([type(graph).forward], source, [node.name for node in nodes])
    is_backward = any(node.name.startswith("tangents") for node in nodes)
    _add_program(
        graph,
        origins,
        [None if getattr(node.target, "is_view", False) else origins.value([node]) for node in nodes],
        is_backward,
    )
    return True


def _add_to_cache_key(details: Any, gm: GraphModule | None, *_: Any, **__: Any) -> None:
    """Entries with layermem's numbers are apart from the user's own. Kernels and their tuning are still shared."""
    if (origins := _current_origins()) is not None and gm is not None:
        details.layermem = CACHE_VERSION, origins.numbers(gm)


def _name_buffers(compiled: Any, current_callable: object, graph: Any, *_: Any, **__: Any) -> None:
    """A buffer is the result of its own node, or else of the last of those that were fused into it."""
    if (origins := _current_origins()) is None or graph.cpp_wrapper:
        return
    static = set(() if graph.is_backward else compiled.fx_kwargs.get("static_input_idxs") or ())
    weights = {name for i, name in enumerate(graph.graph_input_names) if i in static}
    compiled.layermem_buffers = {}
    for buffer in graph.buffers:
        nodes = [*filter(None, [buffer.get_origin_node()]), *sorted(buffer.origins, reverse=True)]
        is_copy = all(node.op == "placeholder" or node.target in COPYING for node in nodes)
        is_weight = is_copy and len(read := buffer.get_read_names()) == 1 and weights.issuperset(read)
        compiled.layermem_buffers[buffer.get_name()] = origins.value(nodes, is_weight)


def _follow_inductor(compiled: Any, example_inputs: object, constants: object, graph_kwargs: dict[str, Any]) -> None:
    origins, buffers = _current_origins(), getattr(compiled, "layermem_buffers", None)
    call = getattr(compiled.current_callable, "__func__", compiled.current_callable)
    if origins is not None and buffers is not None and getattr(call, "__name__", "") == "call":
        partitions = [value for name, value in call.__globals__.items() if name.startswith("partition_")]
        weights = {name for name, value in buffers.items() if value is not None and value[-1]}
        generated.instrument([call, *partitions], compiled.source_code, list(buffers), weights)
        _add_program(compiled, origins, list(buffers.values()), bool(graph_kwargs["is_backward"]))
