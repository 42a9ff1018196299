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

PADDED = "_tensor_with_halo"


@dataclasses.dataclass
class Input:
    """A sharded tensor, as it was before its convolution."""

    name: str
    identity: int
    shape: torch.Size
    storage: StorageWeakRef
    bytes: int

    @classmethod
    def of(cls, name: str, tensor: torch.Tensor) -> "Input":
        local = vars(tensor)["_tensor"]
        return cls(name, id(tensor), local.shape, _weak(local), local.nbytes)


class DistConv:
    def __init__(self, patches: Patches) -> None:
        self._patches, self._native = patches, native.functions()
        self._inputs: dict[int, list[Input]] = {}  # of the layers that are being described
        self._padded: list[tuple[int, _api.Tensor, Input, StorageWeakRef]] = []
        patches.after_import("distconv.distconv", self._patch)

    def _patch(self, module: ModuleType) -> None:
        for name in ("forward_halo_exchange", "backward_halo_exchange"):
            self._patches.wrap(module, name, self._exchange)
        for name in ("to_ddp", "to_replicate"):
            self._patches.wrap(module.DCTensor, name, self._cross_border)
        # A convolution leaves its padded copy on its own input. After a cast or a pad, that is not the layer's.
        self._patches.replace(module.DCTensor, PADDED, property(lambda t: vars(t).get(PADDED), self._keep_padded))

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

    def before_call(self, layer: int, args: tuple[Any, ...]) -> None:
        self._inputs[layer] = [
            Input.of(f"in[{index}]" if index else "in", tensor)
            for index, tensor in enumerate(args)
            if _is_shard(tensor)
        ]

    def after_call(self, layer: int) -> None:
        self._inputs.pop(layer, None)

    def _keep_padded(self, tensor: torch.Tensor, padded: torch.Tensor | None) -> None:
        vars(tensor)[PADDED] = padded
        if self._inputs and padded is not None:
            self._patches.guarded(self._describe_padded, tensor, padded)

    def _describe_padded(self, tensor: torch.Tensor, padded: torch.Tensor) -> None:
        layer = self._native.current_layer()
        if (inputs := self._inputs.get(layer)) is None or not _is_shard(tensor) or padded.shape == tensor.shape:
            return
        own = Input.of("in", tensor)
        # Circular padding has wrapped the dimensions that are not split already. Those planes are halo too.
        is_periodic = any(getattr(tensor, "_is_periodic", ()))
        given = (each for each in inputs if each.identity == id(tensor) or (is_periodic and _is_within(each, own)))
        original = next(given, own)
        description = tensors.description(original.name, tensor, Role.ACTIVATION, padded, original.shape)
        if description is not None:
            _api.core().describe(layer, description)
            self._padded.append((layer, description, original, _weak(padded)))

    def after_forward(self) -> None:
        """An original that is still live is kept for backward, or by the program, beside its padded copy."""
        while self._padded:
            layer, description, original, padded = self._padded.pop()
            if not original.storage.expired() and not padded.expired():
                description.duplicate_bytes = original.bytes
                _api.core().describe(layer, description)


def _weak(tensor: torch.Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())


def _is_shard(value: object) -> bool:
    return (
        isinstance(value, torch.Tensor) and tensors.is_distconv(value) and type(vars(value)["_tensor"]) in tensors.PLAIN
    )


def _is_within(inner: Input, outer: Input) -> bool:
    """Whether padding could make the one into the other."""
    is_alike = len(inner.shape) == len(outer.shape) and inner.shape[:2] == outer.shape[:2]
    return is_alike and all(a <= b for a, b in zip(inner.shape, outer.shape, strict=True))
