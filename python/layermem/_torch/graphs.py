"""CUDA graphs. A replay runs no module and no optimizer, so it ends the steps that its capture would have."""

import weakref
from collections.abc import Callable
from typing import Any

import torch

from layermem import _api
from layermem._torch import native
from layermem._torch.patches import Patches
from layermem._torch.steps import Ends, Steps


class Graphs:
    def __init__(self, steps: Steps, patches: Patches) -> None:
        self._steps, self._guarded = steps, patches.guarded
        self._ends: weakref.WeakKeyDictionary[object, Ends] = weakref.WeakKeyDictionary()
        if torch.version.cuda is None:
            return
        for kind in filter(None, (torch.cuda.CUDAGraph, getattr(torch.accelerator, "Graph", None))):
            patches.after(kind, "capture_begin", self._begin_capture)
            patches.wrap(kind, "capture_end", self._end_capture)
            patches.after(kind, "replay", self._after_replay)
        if torch.__version__ >= "2.8":  # before that, a private pool cannot be told from the others
            patches.wrap(torch._C, "_cuda_setCheckpointPoolState", _unrecorded)

    def _begin_capture(self, graph: object) -> None:
        self._steps.captured = self._ends[graph] = []

    def _end_capture(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._steps.captured = None
        return original(*args, **kwargs)

    def _after_replay(self, graph: object) -> None:
        self._steps.after_replay(id(graph), self._ends.get(graph), native.functions().call_depth() == 0)


def _unrecorded(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """To restore a pool's state, PyTorch allocates all of it and frees most again. No tensor has those blocks."""
    try:
        _api.core().pause()
        return original(*args, **kwargs)
    finally:
        _api.core().resume()
