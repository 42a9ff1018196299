"""DeepSpeed's ZeRO, which keeps parts of many parameters, gradients and states in flat tensors."""

import array
import functools
import itertools
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

import torch

from layermem import _api, _core
from layermem._api import Role
from layermem._torch import native, tensors
from layermem._torch.models import Models
from layermem._torch.optimizers import Optimizers
from layermem._torch.patches import Patches
from layermem._torch.sharding import exchange

# Those that a class has move gradients between ranks.
REDUCTIONS = (
    "setup_buckets",
    "reduce_ready_partitions_and_remove_grads",
    "independent_gradient_partition_epilogue",
)
# These make the tensors in which a rank keeps its share of the gradients.
KEEPING = (
    "copy_grads_in_partition",
    "get_all_grad_tensors",
    "get_flat_partition",
    "_build_compact_grad_partition_buffer",
)


class Group(NamedTuple):
    """A rank's part of a group of parameters."""

    master: torch.Tensor  # what the optimizer updates
    is_copy: bool  # whether that is apart from the weights
    layout: "array.array[int]"  # a layer, and the element at which its part ends; for each in turn


class Zero:
    def __init__(
        self, models: Models, optimizers: Optimizers, patches: Patches, as_step: Callable[[Any, Callable[[], Any]], Any]
    ) -> None:
        self._models, self._optimizers, self._patches, self._as_step = models, optimizers, patches, as_step
        self._native = native.functions()
        self._layers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()  # of what a model's parts share
        self._layouts: weakref.WeakKeyDictionary[Any, list[array.array[int]]] = weakref.WeakKeyDictionary()
        for module, kind in (
            ("zero.stage_1_and_2", "DeepSpeedZeroOptimizer"),
            ("zero.stage3", "DeepSpeedZeroOptimizer_Stage3"),
            ("bf16_optimizer", "BF16_Optimizer"),
        ):
            patches.after_import(f"deepspeed.runtime.{module}", functools.partial(self._patch_optimizer, kind))
        patches.after_import("deepspeed.runtime.zero.partitioned_param_coordinator", self._patch_gathering)

    # Partitions

    def _patch_optimizer(self, name: str, module: ModuleType) -> None:
        kind = getattr(module, name)
        self._patches.after(kind, "__init__", self._add)
        self._patches.wrap(kind, "step", self._step)
        for method in (method for method in REDUCTIONS if hasattr(kind, method)):
            self._patches.wrap(kind, method, self._reduce)
        for method in (method for method in KEEPING if hasattr(kind, method)):
            self._patches.wrap(kind, method, _outside_exchange)
        if hasattr(kind, "_optimizer_step"):
            self._patches.wrap(kind, "_optimizer_step", self._update)
        for zero in _core.find(kind):
            self._add(zero)

    def _add(self, zero: Any) -> None:
        groups = vars(zero).get("fp16_groups") or vars(zero).get("bit16_groups") or zero.bf16_groups
        self._models.add_others(holding={parameter._cdata for group in groups for parameter in group})
        self._layers[zero] = _common_layer(self._layer_of(parameter) for group in groups for parameter in group)
        self._layouts[zero] = [self._layout(group, *_partition(zero, i)) for i, group in enumerate(groups)]
        for master, _, _ in self._groups(zero):
            self._optimizers.flat[master._cdata] = master
        self._declare_state(zero)
        for bucket in vars(zero).get("ipg_buckets", {}).values():
            if isinstance(bucket.buffer, torch.Tensor):
                self._native.declare(bucket.buffer._cdata, self._layers[zero], Role.COMMUNICATION)
        partitions = vars(zero).get("_DeepSpeedZeroOptimizer_Stage3__param_id_to_grad_partition")
        for parameter in (parameter for group in groups for parameter in group) if partitions else ():
            self._native.declare(partitions[parameter.ds_id]._cdata, self._layer_of(parameter), Role.GRADIENT)
        for group, flat in zip(groups, vars(zero).get("fp32_groups_gradients_flat", ()), strict=False):
            self._declare_flat(flat, self._layout(group, 0, flat.numel()), Role.GRADIENT)

    def _layer_of(self, parameter: Any) -> int:
        return self._owner(parameter) or self._models.loose_layer

    def _owner(self, parameter: Any) -> int:
        """Outside, until its model has been named."""
        return int(self._native.owner(vars(parameter).get("ds_tensor", parameter)._cdata))

    def _layout(self, group: list[Any], first: int = 0, count: int = 0) -> "array.array[int]":
        """Before stage 3, parameters are views of one tensor, and a rank has `count` elements of it from `first`."""
        if tensors.is_partitioned(group[0]):
            ends = list(itertools.accumulate(parameter.partition_numel() for parameter in group))
        else:
            group = sorted(group, key=lambda parameter: parameter.storage_offset())
            ends = [min(max(parameter.storage_offset() - first, 0), count) for parameter in group[1:]] + [count]
        return array.array("Q", itertools.chain(*zip(map(self._layer_of, group), ends, strict=True)))

    def _groups(self, zero: Any) -> Iterator[Group]:
        names = ("fp32_partitioned_groups_flat", "single_partition_of_fp32_groups", "fp32_groups_flat_partition")
        masters = next(vars(zero)[name] for name in names if name in vars(zero))
        weights = vars(zero).get("fp16_partitioned_groups_flat", ())
        for master, layout in zip(masters, self._layouts[zero], strict=True):
            yield Group(master, not any(master is each for each in weights), layout)

    def _declare_flat(self, flat: object, layout: "array.array[int]", role: Role) -> None:
        if isinstance(flat, torch.Tensor) and flat.numel() == layout[-1]:
            self._native.declare_flat(flat._cdata, *layout.buffer_info(), role)

    def _declare_state(self, zero: Any) -> None:
        for master, is_copy, layout in self._groups(zero):
            for flat in (master if is_copy else None, *zero.optimizer.state.get(master, {}).values()):
                self._declare_flat(flat, layout, Role.OPTIMIZER_STATE)
            self._declare_flat(master.grad, layout, Role.GRADIENT)

    def _declare_gradients(self, zero: Any) -> None:
        """Stages 1 and 2 make a rank's share anew in each backward."""
        for i, parameters in enumerate(vars(zero).get("params_in_partition", ())):
            if (flat := getattr(zero.averaged_gradients.get(i), "flat_partition", None)) is not None:
                self._declare_flat(flat, self._layouts[zero][i], Role.GRADIENT)
            for parameter, gradient in zip(parameters, zero.all_grad_tensors.get(i) or (), strict=False):
                self._native.declare(gradient._cdata, self._layer_of(parameter), Role.GRADIENT)

    def _reduce(self, original: Callable[..., Any], zero: Any, /, *args: Any, **kwargs: Any) -> Any:
        with exchange(self._layers.get(zero, _api.OUTSIDE)):
            result = original(zero, *args, **kwargs)
        if original.__name__ == REDUCTIONS[-1]:
            self._patches.guarded(self._declare_gradients, zero)
        return result

    def _update(self, original: Callable[..., Any], zero: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(zero, *args, **kwargs)
        self._patches.guarded(self._declare_state, zero)  # while the master has its gradient
        return result

    def _step(self, original: Callable[..., Any], zero: Any, /, *args: Any, **kwargs: Any) -> Any:
        """It steps its optimizer once for each group, and then gathers the new weights."""
        return self._as_step(zero.optimizer, lambda: self._update(original, zero, *args, **kwargs))

    # Stage 3's gathered parameters

    def _patch_gathering(self, module: ModuleType) -> None:
        def fetch(original: Callable[..., Any], this: Any, child: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            result = original(this, child, *args, **kwargs)
            self._patches.guarded(lambda: self._own_gathered(module.iter_params(child, module.z3_leaf_module(child))))
            return result

        def gather(original: Callable[..., Any], this: Any, parameters: Any, /, *args: Any, **kwargs: Any) -> Any:
            layer = self._patches.guarded(lambda: _common_layer(map(self._owner, parameters)))
            with exchange(layer or _api.OUTSIDE):
                result = original(this, parameters, *args, **kwargs)
            self._patches.guarded(self._own_gathered, parameters)
            return result

        self._patches.wrap(module.PartitionedParameterCoordinator, "fetch_sub_module", fetch)
        self._patches.wrap(
            module.PartitionedParameterCoordinator, "_PartitionedParameterCoordinator__all_gather_params_", gather
        )
        self._patches.wrap(module.Init, "_all_gather", gather)

    def _own_gathered(self, parameters: Iterable[Any]) -> None:
        for parameter in parameters:
            if parameter.numel() != 0 and (layer := self._owner(parameter)):
                self._native.set_owner(parameter._cdata, layer, Role.COMMUNICATION)  # for its gradient
                # With one rank, a parameter is a view of its partition.
                if self._native.address(parameter._cdata) != self._native.address(parameter.ds_tensor._cdata):
                    self._native.declare(parameter._cdata, layer, Role.COMMUNICATION)


def _outside_exchange(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with exchange(_api.OUTSIDE, 0):
        return original(*args, **kwargs)


def _partition(zero: Any, group: int) -> tuple[int, ...]:
    """The first element of this rank's, and their count. Stage 3 splits each parameter instead."""
    partitions = vars(zero).get("parallel_partitioned_bit16_groups") or vars(zero).get("bf16_partitioned_groups")
    if not partitions:
        return ()
    own = partitions[group][torch.distributed.get_rank(zero.real_dp_process_group[group])]
    return own.storage_offset(), own.numel()


def _common_layer(layers: Iterable[int]) -> int:
    """The innermost that has them all in it."""
    names = os.path.commonprefix([_path(layer) for layer in set(layers)])
    return _api.layer(".".join(names)) if names else _api.OUTSIDE


@functools.cache
def _path(layer: int) -> list[str]:
    return _api.layer_name(layer).split(".")
