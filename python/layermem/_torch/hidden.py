"""Weights that are not where a module's parameters say: packed by torch.ao, or moved away by another library."""

import ctypes
import weakref

import torch
from torch.nn import Module

from layermem import _api
from layermem._api import Role
from layermem._torch import native, tensors

HAVE_WEIGHTS = (torch.nn.Linear, torch.nn.Embedding, torch.nn.modules.conv._ConvNd)

_freeing: set[int] = set()  # the addresses of packed weights, until their objects die


def declare_packed(module: Module, layer: int) -> bool:
    """Returns whether it has any."""
    objects = [value for value in vars(module).values() if type(value) is torch.ScriptObject]
    packed = [value for value in objects if ".quantized." in value._type().qualified_name()]
    for value in packed:
        size, address = ctypes.c_size_t(), None
        if "fbgemm" in torch.backends.quantized.supported_engines:
            address = native.packed_functions().packed_weight(native.object_in(value), ctypes.byref(size))
        if address is None:
            _notice(_api.layer_name(layer).partition(".")[0])
            continue
        # An embedding's is a tensor's block, whose free is seen.
        if "Embedding" not in value._type().qualified_name():
            _api.core().on_alloc(_api.HOST, address, size)
            if address not in _freeing:
                _freeing.add(address)
                weakref.finalize(value, _end_packed, address).atexit = False  # type: ignore[misc]
        _api.core().declare(_api.HOST, address, size, layer, Role.WEIGHT)
    return bool(packed)


def _end_packed(address: int) -> None:
    _freeing.discard(address)
    _api.core().on_free(_api.HOST, address)


def check(module: Module, model: str, output: object) -> None:
    """After a module's first call, which cannot have made a real result without weights."""
    held = [(name, tensor) for name, tensor in module._parameters.items() if tensor is not None]
    has_none = isinstance(module, HAVE_WEIGHTS) and not held and not module._modules and not module._buffers
    if (has_none or any(_is_hidden(*each) for each in held)) and any(
        _has_bytes(t) for _, t in tensors.named_in(output, "")
    ):
        _notice(model)


def _has_bytes(tensor: torch.Tensor) -> bool:
    return any(native.functions().address(part._cdata) for part in tensors.parts(tensor))


def _is_hidden(name: str, parameter: torch.Tensor) -> bool:
    # A rank's shard may be empty, and an empty parameter is a common way to follow a module's device.
    is_shard = type(parameter).__name__ == "DTensor" or tensors.is_partitioned(parameter)
    if is_shard or "sparse" in str(parameter.layout) or (parameter.numel() == 0 and name != "weight"):
        return False
    return not _has_bytes(parameter)


def _notice(model: str) -> None:
    _api.notice(
        f"a library keeps weights of {model} outside their modules' parameters, so some roles may be wrong: "
        "those weights may count as activations, workspace or other memory, or not at all"
    )
