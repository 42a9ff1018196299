"""Checks what `layermem.profile` is given."""

from collections.abc import Iterable, Mapping
from typing import Any

import torch

from layermem._error import Error


def _listed(given: Any, kind: type, name: str) -> list[Any]:
    if given is None:
        return []
    if isinstance(given, Mapping):
        given = given.values()
    several = isinstance(given, Iterable) and not isinstance(given, kind | str | torch.Tensor)
    items = list(given) if several else [given]
    for item in items:
        if not isinstance(item, kind):
            raise Error(f"profile: {name} must be a {kind.__name__}, several, or None; it has a {type(item).__name__}")
    return items


def models(given: Any) -> list[torch.nn.Module]:
    return _listed(given, torch.nn.Module, "model")


def optimizers(given: Any) -> list[torch.optim.Optimizer]:
    return _listed(given, torch.optim.Optimizer, "optimizer")
