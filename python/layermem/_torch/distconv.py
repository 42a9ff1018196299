"""LBANN's DistConv: halos, their exchange, the padded copies that hold them, and the border to unsharded layers."""

import dataclasses
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from layermem import _api
from layermem._api import Role
from layermem._torch import native, tensors
from layermem._torch.patches import Patches
from layermem._torch.sharding import exchange


@dataclasses.dataclass
class Input:
    """A layer's sharded input, as it was before the call."""

    name: str
    storage: StorageWeakRef
    padded_before: int


class DistConv:
    def __init__(self, patches: Patches) -> None:
        self._patches, self._native = patches, native.functions()
        self._padded: list[tuple[int, _api.Tensor, int, StorageWeakRef, StorageWeakRef]] = []
        patches.after_import("distconv.distconv", self._patch)

    def _patch(self, module: ModuleType) -> None:
        for name in ("forward_halo_exchange", "backward_halo_exchange"):
            self._patches.wrap(module, name, self._exchange)
        for name in ("to_ddp", "to_replicate"):
            self._patches.wrap(module.DCTensor, name, self._cross_border)

    def _exchange(self, original: Callable[..., Any], tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        # The buffers are no larger than the shard, and the padded copy is.
        with exchange(self._native.current_layer(), largest=tensor.nbytes):
            return original(tensor, *args, **kwargs)

    def _cross_border(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        copy = original(*args, **kwargs)
        self._patches.guarded(self._describe_border_copy, original.__name__, copy)
        return copy

    def _describe_border_copy(self, name: str, copy: torch.Tensor) -> None:
        if (description := tensors.description(name, copy, Role.ACTIVATION)) is not None:
            description.border_copy = True
            _api.core().describe(self._native.current_layer(), description)

    def before_call(self, args: tuple[Any, ...]) -> dict[int, Input]:
        return {
            index: Input(f"in[{index}]" if index else "in", _weak(vars(t)["_tensor"]), id(_padded(t)))
            for index, t in enumerate(args)
            if isinstance(t, torch.Tensor) and tensors.is_distconv(t) and type(vars(t)["_tensor"]) in tensors.PLAIN
        }

    def after_call(self, layer: int, args: tuple[Any, ...], inputs: dict[int, Input]) -> None:
        """The innermost layer around a convolution returns first, and takes its padded copy."""
        for index, given in inputs.items():
            tensor, padded = args[index], _padded(args[index])
            if padded is None or id(padded) == given.padded_before or padded.shape == tensor.shape:
                continue
            storage = _weak(padded)
            description = tensors.description(given.name, tensor, Role.ACTIVATION, stored=padded)
            if description is not None and all(storage != entry[-1] for entry in self._padded):
                _api.core().describe(layer, description)
                self._padded.append((layer, description, tensor._tensor.nbytes, given.storage, storage))

    def after_forward(self) -> None:
        """An original that is still live is kept for backward, or by the program, beside its padded copy."""
        while self._padded:
            layer, description, local_bytes, original, padded = self._padded.pop()
            if not original.expired() and not padded.expired():
                description.duplicate_bytes = local_bytes
                _api.core().describe(layer, description)


def _weak(tensor: torch.Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())


def _padded(tensor: torch.Tensor) -> torch.Tensor | None:
    return getattr(tensor, "_tensor_with_halo", None)
