"""The caches of keys and values in Hugging Face's transformers."""

import collections
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch._C._dynamo.eval_frame import set_eval_frame

from layermem import _api, _core
from layermem._api import Role
from layermem._torch import native, tensors
from layermem._torch.models import Known, Models
from layermem._torch.patches import Patches


class KvCaches:
    def __init__(self, models: Models, patches: Patches) -> None:
        self._models, self._guarded, self._native = models, patches.guarded, native.functions()
        self._described: collections.Counter[tuple[int, str]] = collections.Counter()  # elements, by layer and name
        self._cache_type: type | tuple[()] = ()
        self._has_cache_in_training = False
        patches.after_import("transformers.cache_utils", self._intercept)

    def _intercept(self, module: ModuleType) -> None:
        self._cache_type = module.Cache
        for kind in vars(module).values():
            is_part = isinstance(kind, type) and issubclass(kind, getattr(module, "CacheLayerMixin", ()))
            if is_part and isinstance(update := vars(kind).get("update"), FunctionType):
                _core.intercept(update, self._on_update, set_eval_frame)

    def _on_update(self, function: FunctionType, dynamo: object, args: Any, kwargs: Any, _: bool) -> Any:
        result = _core.proceed(function, dynamo, args, kwargs)
        self._guarded(self._declare, args[0], self._native.current_layer())
        return result

    def after_compiled_forward(self, known: Known, arguments: dict[str, Any], output: object) -> None:
        """Compiled code calls no `update`. The module of each part of a cache is the one that has its `layer_idx`."""
        values = (*(dict.values(output) if isinstance(output, dict) else ()), *arguments.values())
        cache = next((value for value in values if isinstance(value, self._cache_type)), None)
        if cache is None or torch.is_grad_enabled():
            return
        members = (each for member in known.root.members if (each := member()) is not None)
        modules = {index: each for each in members if isinstance(index := vars(each).get("layer_idx"), int)}
        for index, part in _parts(cache):
            module = self._models.known(modules[index]) if index in modules else None
            self._declare(part, (module or known).layer)

    def _declare(self, part: object, layer: int) -> None:
        """In training they are what attention keeps for backward, and so they stay activations."""
        if torch.is_grad_enabled() and not self._has_cache_in_training:
            self._has_cache_in_training = True
            _api.add_clue("cache_in_training", "", "", "")  # a checkpoint would fill it twice
        if torch.is_grad_enabled() or tensors.is_tracing():
            return
        for name, tensor in vars(part).items():
            if not isinstance(tensor, torch.Tensor) or tensor.dim() < 2:
                continue
            for each in tensors.parts(tensor):
                self._native.declare_storage(each._cdata, layer, Role.KV_CACHE)
            if name in ("keys", "values") and tensor.numel() * 8 > self._described[layer, name] * 9:
                self._described[layer, name] = tensor.numel()
                tensors.describe(layer, name, tensor, Role.KV_CACHE)


def _parts(cache: object) -> Iterator[tuple[int, object]]:
    members = getattr(cache, "__dict__", {})
    yield from enumerate(members.get("layers", ()))
    for name in ("self_attention_cache", "cross_attention_cache"):
        yield from _parts(members[name]) if name in members else ()
