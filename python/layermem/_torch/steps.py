"""Decides where steps end."""

import sys
import weakref
from collections.abc import Callable

import torch
from torch.optim import Optimizer

from layermem import _api, _logs
from layermem._torch.models import Known, Models
from layermem._torch.optimizers import Optimizers

# A warm-up's optimizer may stay alive beside the one that follows it.
MOST_UPDATES_WITHOUT_LEADER = 16


class Steps:
    def __init__(self, models: Models, optimizers: Optimizers, before_end: Callable[[], None]) -> None:
        self.number = 1
        self.by_hand = self.given_models = self.given_optimizers = False
        self._models, self._optimizers, self._before_end = models, optimizers, before_end
        self._leader: Callable[[], Optimizer | None] = lambda: None
        self._updates_without_leader = 0
        self._first_part: Known | None = None  # of a model that is not called as a whole

    def end(self) -> None:
        self._before_end()
        self.number, self._first_part, self._updates_without_leader = self.number + 1, None, 0
        _api.core().end_step()
        _logs.deliver()

    def after_optimizer(self, optimizer: Optimizer) -> None:
        self._updates_without_leader += 1
        if self._leader() is None or self._updates_without_leader >= MOST_UPDATES_WITHOUT_LEADER:
            self._leader = weakref.ref(optimizer)
        if not self.by_hand and self._leader() is optimizer:
            self.end()

    def before_forward(self, known: Known) -> None:
        """This and the next are for outermost calls."""
        if known is self._first_part and self._is_inference(known):
            self.end()

    def after_forward(self, known: Known) -> None:
        if not self._is_inference(known):
            return
        if known.name == known.root.name:
            self.end()
        elif self._first_part is None:
            self._first_part = known

    def finish(self) -> None:
        # A step that an error cut short has not ended; if it had, a failed allocation would count as recovered from.
        failed = sys.exc_info()[0] is not None or (hasattr(sys, "last_value") and not hasattr(sys, "ps1"))
        if self._first_part is not None and not self.by_hand and not failed:
            self.end()

    def _is_inference(self, known: Known) -> bool:
        """Whether its forwards make the steps. Those of a loss or a transform, which has no weights, do not."""
        if self.by_hand or self.given_optimizers or self._leader() is not None:
            return False
        if not self.given_models:
            return bool(known.root.weights) and not self._optimizers.alive
        given = {weight for root in self._models.roots if root.given for weight in root.weights}
        return known.root.given and not (torch.is_grad_enabled() and self._optimizers.any_trains(given))
