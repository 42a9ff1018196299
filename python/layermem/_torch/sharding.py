"""DistributedDataParallel and FSDP2: the memory that they use to communicate."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import torch

from layermem import _api
from layermem._api import Role
from layermem._torch import native, tensors
from layermem._torch.models import Models
from layermem._torch.patches import Patches


def rank_and_world_size() -> tuple[int, int] | None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return None


@contextlib.contextmanager
def exchange(layer: int, largest: int = 2**63) -> Iterator[None]:
    """What this thread allocates inside, in blocks of up to `largest` bytes, is the layer's communication."""
    swap, outer = native.functions().swap_exchange, (ctypes.c_uint64 * 2)()
    swap(outer)  # for none, so that an exception before the next line leaves none
    try:
        swap((ctypes.c_uint64 * 2)(layer, largest))
        yield
    finally:
        swap(outer)


def declare_buckets(ddp: Any) -> None:
    reducer = vars(ddp).get("reducer")
    if type(reducer) is not torch._C._distributed_c10d.Reducer:
        return
    address = native.object_in(reducer)
    role = Role.GRADIENT if ddp.gradient_as_bucket_view else Role.COMMUNICATION
    if not native.functions().declare_buckets(address, role) or getattr(ddp, "lazy_bucket_allocation", False):
        _api.notice("DistributedDataParallel makes its buckets in backward, so they count as activation gradients")


class Fsdp:
    def __init__(self, models: Models, patches: Patches) -> None:
        self._models, self._patches, self._native = models, patches, native.functions()
        patches.after_import("torch.distributed.fsdp._fully_shard._fsdp_param_group", self._patch)

    def _patch(self, module: ModuleType) -> None:
        for name in ("unshard", "wait_for_unshard", "reshard", "post_backward"):
            self._charge(module.FSDPParamGroup, name, lambda group: group.modules[0])
        for name in ("init_all_gather_outputs", "alloc_all_gather_outputs"):
            self._charge(module.FSDPParam, name, lambda parameter: parameter._module_info.module)
        self._patches.after(module.FSDPParam, "init_unsharded_param", self._own_gathered)
        self._patches.after(module.FSDPParamGroup, "post_backward", self._declare_gradients)

    def _charge(self, kind: type, name: str, module_of: Callable[[Any], torch.nn.Module]) -> None:
        def layer_of(this: Any) -> int:
            return self._models.add(module_of(this)).layer

        def around(original: Callable[..., Any], this: Any, /, *args: Any, **kwargs: Any) -> Any:
            with exchange(self._patches.guarded(layer_of, this) or _api.OUTSIDE):
                return original(this, *args, **kwargs)

        self._patches.wrap(kind, name, around)

    def _own_gathered(self, parameter: Any) -> None:
        layer = self._models.add(parameter._module_info.module).layer
        self._native.declare(parameter._sharded_param_data._cdata, layer, Role.WEIGHT)  # with its padding
        gathered = parameter._unsharded_param
        self._models.gathered[gathered._cdata] = gathered
        for tensor in (gathered, *tensors.parts(gathered)):
            self._native.set_owner(tensor._cdata, layer, Role.COMMUNICATION)

    def _declare_gradients(self, group: Any) -> None:
        for parameter in group.fsdp_params:
            if (gradient := parameter.sharded_param.grad) is not None:
                layer = self._models.add(parameter._module_info.module).layer
                for part in tensors.parts(gradient):
                    self._native.declare(part._cdata, layer, Role.GRADIENT)
