"""Decides when to look for why memory is alive."""

import collections
import ctypes
import sys
import traceback
import weakref
from collections.abc import Sequence
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch._C._dynamo.eval_frame import set_eval_frame

from layermem import _api, _core, _paths
from layermem._torch import keepers, mapped_files, native
from layermem._torch.models import Known, Models, Root
from layermem._torch.patches import Patches
from layermem._torch.unused import Unused

MOST_SHAPES, LEAST_SHAPES_FOR_CACHE = 4096, 8
CHECKPOINT_FLAGS = ("gradient_checkpointing", "activation_checkpointing", "grad_checkpointing", "use_checkpoint")


class Clues:
    def __init__(self, models: Models, patches: Patches) -> None:
        self._models, self._patches, self.unused = models, patches, Unused(models)
        # Autograd's next number at the ends of the last steps, and at the starts of the last forwards.
        self._step_ends = collections.deque([0], maxlen=3)
        self._forward_starts = collections.deque([0], maxlen=3)
        self._shapes: set[int] = set()
        self._checked: weakref.WeakSet[Root] = weakref.WeakSet()
        self._step, self._has_idle_checkpoint, self._has_searched = 1, False, False

    def start(self) -> None:
        self._patches.after_import("torch.utils.checkpoint", self._patch_checkpoint)

    def before_forward(self, known: Known, inputs: Sequence[torch.Tensor]) -> None:
        self._forward_starts.append(torch._C._autograd._get_sequence_nr())
        self.unused.before_forward(self._step, known.root)
        if len(self._shapes) < MOST_SHAPES:
            self._shapes.add(hash(tuple((each.dim(), int(each.numel())) for each in inputs if not each.is_nested)))
        if known.root not in self._checked and torch.is_grad_enabled():
            self._checked.add(known.root)
            self._check_checkpointing(known.root)

    def after_step(self) -> None:
        self._step_ends.append(torch._C._autograd._get_sequence_nr())
        step, self._step = self._step, self._step + 1
        untracked = ctypes.c_size_t()
        if _api.core().take_new_leak(ctypes.byref(untracked)):
            self._explain_leak(untracked.value)
        if _api.core().wants_sites():
            self.unused.after_step(step)
        if step == 1:
            mapped_files.explain(self._models)

    def finish(self) -> None:
        self.unused.take_back()
        self.unused.stop()
        error = sys.exc_info()[1] or (None if hasattr(sys, "ps1") else getattr(sys, "last_value", None))
        if error is not None and _is_out_of_memory(error):
            with _paths.collector_off():
                frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
                keepers.explain_failure(frames, self._forward_starts[0])
        if not self._has_searched and _api.live_blocks(1, only_leaked=True):  # a leak of only a few steps
            self._explain_leak(0)

    def _explain_leak(self, untracked_bytes: int) -> None:
        ends, self._has_searched = self._step_ends, True
        with _paths.collector_off():
            is_explained = keepers.explain_leak(untracked_bytes, ends[0], (ends[-1] - ends[0]) // 2)
        if untracked_bytes and not is_explained and len(self._shapes) >= LEAST_SHAPES_FOR_CACHE:
            modules = (member() for root in self._models.roots for member in root.members)
            if any(isinstance(module, torch.nn.modules.conv._ConvNd) for module in modules):
                _api.add_clue("leak", "library_cache", "", "", count=len(self._shapes), explains_untracked=True)

    def _check_checkpointing(self, root: Root) -> None:
        """The report says so only if nothing is then recomputed."""
        modules = [module for member in root.members if (module := member()) is not None]
        if asked := [each for each in modules if any(vars(each).get(flag) is True for flag in CHECKPOINT_FLAGS)]:
            cause = "" if any(module.training for module in asked) else "eval"
            space = max(
                (native.functions().space(each._cdata) for each in self._models.weights_of(root)), default=_api.HOST
            )
            _api.add_clue("idle_checkpointing", cause, root.name, "", space=space)

    def _patch_checkpoint(self, module: ModuleType) -> None:
        _core.intercept(module.CheckpointFunction.forward, self._on_reentrant_checkpoint, set_eval_frame)

    def _on_reentrant_checkpoint(self, function: FunctionType, dynamo: object, args: Any, kwargs: Any, _: bool) -> Any:
        if not self._has_idle_checkpoint:
            self._patches.guarded(self._check_inputs, args)
        return _core.proceed(function, dynamo, args, kwargs)

    def _check_inputs(self, args: Sequence[Any]) -> None:
        tensors = [each for each in args if isinstance(each, torch.Tensor)]
        if tensors and not any(each.requires_grad for each in tensors):
            self._has_idle_checkpoint, layer = True, native.functions().current_layer()
            name, space = _api.layer_name(layer) if layer else "", native.functions().space(tensors[0]._cdata)
            _api.add_clue("idle_checkpointing", "inputs", name, "", space=space)


def _is_out_of_memory(error: BaseException) -> bool:
    text = error.args[0] if type(error) is RuntimeError and error.args else ""
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (type(text) is str and "allocate memory" in text)
