"""Optimizers' calls, and the owners of their state. It keeps no optimizer alive."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.optim import Optimizer

from layermem import _api, _core
from layermem._api import Phase, Role
from layermem._torch import native, tensors
from layermem._torch.models import Models

MOST_DESCRIBED = 4
# A search for models goes through every object, so a program that makes an optimizer in each step gets only a few.
MOST_SEARCHES = 16


def _kind_of_step(optimizer: Optimizer, group: dict[str, Any]) -> str:
    """Empty for an optimizer whose scratch is not known."""
    if type(optimizer) not in (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD):
        return ""
    if group.get("differentiable") or group.get("nesterov"):
        return ""
    foreach = group["params"][0].is_cuda if group.get("foreach") is None else group["foreach"]
    return "fused" if group.get("fused") else "foreach" if foreach else "single"


def _copies_gradients(group: dict[str, Any]) -> bool:
    decay = group.get("weight_decay")
    decays = isinstance(decay, int | float) and decay != 0 and not group.get("decoupled_weight_decay")
    return decays or group.get("maximize") is True


def parameters_of(optimizer: Optimizer) -> list[torch.Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


class OptimizerCall:
    """The call of `(optimizer)`. A closure runs forward and backward, so it is left out."""

    def __init__(self) -> None:
        self._native, self._call = native.functions(), 0

    def enter(self) -> None:
        self._call = self._native.enter(_api.layer("(optimizer)"), Phase.OPTIMIZER)

    def exit(self) -> None:
        self._native.exit(self._call)

    def around(self, closure: Callable[..., Any]) -> Callable[..., Any]:
        def outside_the_call(*args: Any, **kwargs: Any) -> Any:
            self.exit()
            try:
                return closure(*args, **kwargs)
            finally:
                self.enter()

        return outside_the_call


class Optimizers:
    def __init__(self, models: Models) -> None:
        self.alive: weakref.WeakValueDictionary[int, Optimizer] = weakref.WeakValueDictionary()
        self.wrappers: weakref.WeakValueDictionary[int, Optimizer] = weakref.WeakValueDictionary()
        self.flat: weakref.WeakValueDictionary[int, torch.Tensor] = weakref.WeakValueDictionary()  # of many layers
        self._searched: weakref.WeakValueDictionary[int, Optimizer] = weakref.WeakValueDictionary()
        self._described: weakref.WeakValueDictionary[int, Optimizer] = weakref.WeakValueDictionary()
        self._models, self._native, self._searches = models, native.functions(), 0

    def declare_parameters(self, optimizer: Optimizer) -> None:
        """With their gradients. Those that are in no module get the row `(weights)`."""
        groups = (None if self.flat else _core.plain_tensors(group["params"]) for group in optimizer.param_groups)
        if all(each is not None and native.call_with_all(self._native.declare_weights, each) == 0 for each in groups):
            return
        parameters = [each for each in parameters_of(optimizer) if each._cdata not in self.flat]
        pointers = [parameter._cdata for parameter in parameters]
        if native.call_with_all(self._native.declare_weights, pointers) != 0:
            if id(optimizer) not in self._searched and self._searches < MOST_SEARCHES:
                self._searched[id(optimizer)], self._searches = optimizer, self._searches + 1
                self._models.add_others(holding=set(pointers))
            pointers += [part._cdata for parameter in parameters for part in tensors.parts(parameter)]
            for pointer in pointers:
                if not self._native.owner(pointer):
                    self._native.set_owner(pointer, self._models.loose_layer, Role.WEIGHT)
            native.call_with_all(self._native.declare_weights, pointers)
        for parameter in parameters:
            if type(parameter) not in tensors.PLAIN and parameter.grad is not None:
                for part in tensors.parts(parameter.grad):
                    self._native.declare(part._cdata, self._native.owner(parameter._cdata), Role.GRADIENT)

    def describe(self, optimizer: Optimizer, is_outermost: bool) -> None:
        """Once, for plans of other kinds of step. docs/reference/file-format.md lists the clue's fields."""
        if not is_outermost or len(self._described) >= MOST_DESCRIBED or id(optimizer) in self._described:
            return
        self._described[id(optimizer)] = optimizer
        groups = [group for group in optimizer.param_groups if group["params"]]
        if not groups:
            return
        sizes = [sum(p.numel() * p.element_size() for p in group["params"] if p.requires_grad) for group in groups]
        gradients = [each.grad for each in parameters_of(optimizer) if each.grad is not None]
        first = groups[0]["params"][0]
        is_sharded = self.flat or type(first) not in tensors.PLAIN or hasattr(first, "_fqns")
        if is_sharded or type(optimizer).__name__ == "ZeroRedundancyOptimizer":
            state = "sharded"
        else:
            # A gradient's version counts what has changed it in place since backward made it.
            changed = sum(not each.is_inference() and each._version != 0 for each in gradients)
            state = "replicated" if self._models.data_parallel else "changed" if 2 * changed > len(gradients) else ""
            state = state or ("changed" if hasattr(optimizer, "found_inf") else "")
        _api.add_clue(
            "optimizer",
            ""
            if any(each.is_sparse or each.is_complex() for each in gradients)
            else _kind_of_step(optimizer, groups[0]),
            type(optimizer).__name__,
            state,
            count=any(map(_copies_gradients, groups)),
            bytes=sum(sizes),
            used_bytes=max(sizes),
        )

    def find_wrappers(self) -> None:
        """Those that never call Optimizer's constructor, such as Lookahead, but have a state of their own."""
        for optimizer in _core.find(Optimizer):
            if id(optimizer) not in self.alive and isinstance(vars(optimizer).get("state"), dict):
                self.wrappers[id(optimizer)] = optimizer

    def declare_state(self, optimizer: Optimizer) -> None:
        # L-BFGS keeps the history of all parameters under the first.
        if isinstance(optimizer, torch.optim.LBFGS):
            return
        if (plain := _core.plain_state(optimizer.state)) is not None:
            native.call_with_all(self._native.declare_state, plain)
            return
        pairs: list[int] = []
        for parameter, state in optimizer.state.items():
            if isinstance(parameter, torch.Tensor):
                pointer = parameter._cdata
                for value in state.values() if isinstance(state, dict) else (state,):
                    for _, tensor in tensors.named_in(value, ""):
                        pairs += (each for part in tensors.parts(tensor) for each in (pointer, part._cdata))
        native.call_with_all(self._native.declare_state, pairs)

    def any_trains(self, weights: set[int]) -> bool:
        return bool(self.flat) or any(
            p._cdata in weights for optimizer in self.alive.values() for p in parameters_of(optimizer)
        )
