"""DataParallel copies a model for each GPU at each forward. A copy counts as its original."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import Module

from layermem._api import Role
from layermem._torch import native, tensors
from layermem._torch.models import Models
from layermem._torch.patches import Patches


def follow(models: Models, patches: Patches) -> None:
    def around(original: Callable[..., Any], module: Module) -> Any:
        replica = original(module)
        patches.guarded(models.add_replica, replica, module)
        return replica

    patches.wrap(Module, "_replicate_for_data_parallel", around)


def is_replica(module: Module) -> bool:
    return "_is_replica" in vars(module)


def declare_weights(models: Models, replica: Module) -> None:
    """A tied weight stays with its first module, as in the original."""
    seen: set[int] = set()
    for module in replica.modules():
        known = models.known(module)
        copies: list[torch.Tensor | None] = [
            *vars(module).get("_former_parameters", {}).values(),
            *module._buffers.values(),
        ]
        for part in (part for copy in copies if copy is not None for part in tensors.parts(copy)):
            if known is not None and part._cdata not in seen:
                seen.add(part._cdata)
                native.functions().declare(part._cdata, known.layer, Role.WEIGHT)
