"""Looks inside tensors, and describes them. Call these with `__torch_function__` disabled."""

import ctypes
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch._guards import CompileContext

from layermem import _api, _core
from layermem._api import Role
from layermem._torch import native

PLAIN = (torch.Tensor, torch.nn.Parameter)
MOST_DIMENSIONS, MOST_ITEMS = 16, 8

_is_jit_tracing = getattr(torch._C, "_is_tracing", bool)


def parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    """The tensors that hold a subclass's bytes, such as a DTensor's local shard."""
    if type(tensor) in PLAIN:
        return [tensor]
    subclass: Any = tensor
    if is_distconv(tensor):
        return parts(subclass._tensor)
    if not hasattr(type(tensor), "__tensor_flatten__"):
        return [tensor]
    inner = [getattr(tensor, name) for name in subclass.__tensor_flatten__()[0]]
    return [part for value in inner if isinstance(value, torch.Tensor) for part in parts(value)]


def held_by(parameter: torch.Tensor) -> list[torch.Tensor]:
    """Each tensor that is, or holds bytes of, a parameter or a buffer."""
    if is_partitioned(parameter):
        return [
            each for name in ("ds_tensor", "ds_secondary_tensor") if (each := vars(parameter).get(name)) is not None
        ]
    if type(parameter) in PLAIN:
        return [parameter]
    # bitsandbytes keeps scales beside the packed bytes, and may have quantised those too.
    state = getattr(vars(parameter).get("quant_state"), "__dict__", {})
    scales = (vars(parameter).get("SCB"), *state.values(), *getattr(state.get("state2"), "__dict__", {}).values())
    return [parameter, *parts(parameter), *(each for each in scales if isinstance(each, torch.Tensor))]


def is_partitioned(parameter: torch.Tensor) -> bool:
    """By ZeRO's stage 3, which leaves it empty while it is not in use."""
    return hasattr(parameter, "ds_tensor")


def is_tracing() -> bool:
    """For torch.compile, torch.export or torch.jit.trace, which must not see layermem's questions to a tensor."""
    return (
        CompileContext.try_get() is not None
        or torch.compiler.is_compiling()
        or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
        or _is_jit_tracing()
    )


def is_distconv(tensor: object) -> bool:
    return type(tensor) not in PLAIN and hasattr(tensor, "_parallel_strategy") and hasattr(tensor, "_tensor")


def named_in(value: object, name: str, depth: int = 3) -> Iterator[tuple[str, torch.Tensor]]:
    """The first tensors in nested tuples, lists, dictionaries and dataclasses."""
    items: Any = ()
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, dict):
        items = ((f"{name}.{key}", item) for key, item in dict.items(value))
    elif isinstance(value, tuple | list):
        items = ((f"{name}[{index}]", item) for index, item in enumerate(value))
    elif dataclasses.is_dataclass(value):
        items = ((f"{name}.{key}", item) for key, item in getattr(value, "__dict__", {}).items())
    for _, (item_name, item) in zip(range(MOST_ITEMS if depth else 0), items, strict=False):
        yield from named_in(item, item_name, depth - 1)


def follow_links() -> None:
    """Asking a tensor for its `_cdata` may run the job's code. So this finds where a tensor's object has that."""
    with torch._C._DisableTorchDispatch():
        probe = torch.Tensor()
    word = ctypes.sizeof(ctypes.c_void_p)
    for offset in range(object.__basicsize__, torch._C.TensorBase.__basicsize__, word):
        if ctypes.c_void_p.from_address(id(probe) + offset).value == probe._cdata:
            link = ctypes.cast(native.functions().link, ctypes.c_void_p).value or 0
            _core.follow_tensors(*PLAIN, offset, link)
            return
    _api.notice("this PyTorch's tensors cannot be read in a layer's arguments, so checkpoints cannot be planned")


def _extents(values: Sequence[int]) -> Any:
    return (ctypes.c_int64 * len(values))(*values)


def description(
    name: str, tensor: torch.Tensor, role: Role, stored: torch.Tensor | None = None, unpadded: torch.Size | None = None
) -> _api.Tensor | None:
    """None unless its bytes are one range of memory. A shard has its copy with a halo, and its shape without."""
    local, *others = parts(tensor) or [tensor]
    stored, shape = local if stored is None else stored, unpadded or local.shape
    address = native.functions().address(stored._cdata)
    if others or not address or not tensor.dim() == local.dim() <= MOST_DIMENSIONS:
        return None
    result = _api.Tensor(
        size=ctypes.sizeof(_api.Tensor),
        name=_api.encode(name),
        role=role,
        space=native.functions().space(stored._cdata),
        address=address,
        dtype=str(local.dtype).removeprefix("torch.").encode(),
        element_bytes=local.element_size(),
        dimensions=local.dim(),
        global_shape=_extents(tensor.shape if local.numel() <= tensor.numel() else local.shape),
        local_shape=_extents(shape),
        stored_shape=_extents(stored.shape),
    )
    if is_distconv(tensor):
        strategy = vars(tensor)["_parallel_strategy"]
        counts, index = [1] * local.dim(), [0] * local.dim()
        splits = [strategy.shard_dim, strategy.num_shards, strategy.shard_ind]
        for dimension, count, place in zip(*([s] if isinstance(s, int) else s for s in splits), strict=True):
            if dimension < local.dim():
                counts[dimension], index[dimension] = count, place
        result.global_shape = _extents([extent * count for extent, count in zip(shape, counts, strict=True)])
        result.shard_counts, result.shard_index = _extents(counts), _extents(index)
    return result


def describe(layer: int, name: str, tensor: torch.Tensor, role: Role) -> None:
    if (described := description(name, tensor, role)) is not None:
        _api.core().describe(layer, described)
