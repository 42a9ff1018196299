"""Decides where steps end."""

import functools
import sys
import weakref
from collections.abc import Callable

import torch
from torch.optim import Optimizer

from layermem import _api, _logs
from layermem._torch.models import Known, Models
from layermem._torch.optimizers import Optimizers

# A warm-up's optimizer may stay alive beside the one that follows it.
MOST_ROUNDS_WITHOUT_LEADER = 16

# For each step that ends in a CUDA graph: the module whose forward ends it, or None for an optimizer.
Ends = list[Known | None]


class Steps:
    def __init__(
        self,
        models: Models,
        optimizers: Optimizers,
        before_end: Callable[[], None],
        after_end: Callable[[], None],
        guarded: Callable[[Callable[[], None]], None],
    ) -> None:
        self.number = 1
        self.by_hand = self.given_models = self.given_optimizers = False
        self._models, self._optimizers, self._before_end, self._guarded = models, optimizers, before_end, guarded
        self._after_end = after_end
        self._leader: Callable[[], Optimizer | None] = lambda: None
        self._round: set[int] = set()  # the optimizers that have stepped since the last forward, each once
        self._rounds_without_leader = 0
        self._first_part: Known | None = None  # of a model that is not called as a whole
        self._has_forward = False  # whether a model with weights has run in this step
        self._updates_in_backward = False
        self._updating_task: int | None = None  # the backward in which optimizers have stepped, until the step ends
        self.captured: Ends | None = None  # while a CUDA graph is being captured
        self._first_replay: int | None = None  # of a graph that does not say where steps end

    def end(self, forward: Known | None = None) -> None:
        """A capture computes nothing, so its step goes on until the graph is replayed."""
        self._before_end()
        self._rounds_without_leader, self._round = 0, set()
        self._first_part, self._has_forward, self._updating_task, self._first_replay = None, False, None, None
        if self.captured is not None:
            self.captured.append(forward)
            return
        self.number += 1
        _api.core().end_step()
        self._guarded(self._after_end)
        _logs.deliver()

    def end_by_hand(self) -> None:
        """The first call comes too late to turn detection off for its own step, whose end may have been detected."""
        was_detected = not self.by_hand and (self.number == 2 or (self.number > 2 and not self._has_forward))
        if not self.by_hand and self.number > 2:
            _api.notice(f"{self.number - 1} steps were detected before the first call of step(), and they stay steps")
        self.by_hand = True
        if not was_detected:
            self.end()

    def after_optimizer(self, optimizer: Optimizer) -> None:
        if self.by_hand:
            return
        if not self._round or id(optimizer) in self._round:
            self._round, self._rounds_without_leader = set(), self._rounds_without_leader + 1
        self._round.add(id(optimizer))
        if (task := torch._C._current_graph_task_id()) != -1:
            self._end_with_backward(task)
            return
        # Where some optimizers step in backward and others after it, the first step has ended with its backward.
        has_ended = self._updates_in_backward and self._leader() is None and not self._has_forward
        if self._leader() is None or self._rounds_without_leader >= MOST_ROUNDS_WITHOUT_LEADER:
            self._leader = weakref.ref(optimizer)
        if self._leader() is optimizer and not has_ended:
            self.end()

    def _end_with_backward(self, task: int) -> None:
        if not self._updates_in_backward or self._rounds_without_leader >= MOST_ROUNDS_WITHOUT_LEADER:
            self._updates_in_backward, self._leader = True, lambda: None
        if self._leader() is None and task != self._updating_task:
            self._updating_task = task
            callback = torch.compiler.disable(functools.partial(self._guarded, self._after_backward))
            torch.autograd.Variable._execution_engine.queue_callback(callback)

    def _after_backward(self) -> None:
        # A reentrant checkpoint's backward ends inside a node of another, and leaves the step to the next forward.
        if self._updating_task is not None and torch._C._current_autograd_node() is None and not self.by_hand:
            self.end()

    def before_forward(self, known: Known) -> None:
        """This and the next are for outermost calls."""
        was_updated = self._updating_task is not None and not self.by_hand
        if was_updated or (known is self._first_part and self._is_inference(known)):
            self.end(None if was_updated else known)
        self._round = set()
        self._has_forward |= known.root.has_weights()

    def after_forward(self, known: Known) -> None:
        if not self._is_inference(known):
            return
        if known.name == known.root.name:
            self.end(known)
        elif self._first_part is None:
            self._first_part = known

    def after_replay(self, graph: int, ends: Ends | None, outermost: bool) -> None:
        """`ends` is None for a graph that is older than the recording."""
        if self.by_hand:
            return
        # A forward that was captured as inference may since have got an optimizer, or a module around it.
        for forward in ends or ():
            if forward is None or (outermost and self._is_inference(forward)):
                self.end()
        has_updates = self._leader() is not None or self._updates_in_backward
        if ends or not outermost or has_updates or self._has_forward or (ends is not None and self._optimizers.alive):
            return
        if graph == self._first_replay:
            self.end()
        self._first_replay = self._first_replay or graph

    def finish(self) -> None:
        # A step that an error cut short has not ended; if it had, a failed allocation would count as recovered from.
        failed = sys.exc_info()[0] is not None or (hasattr(sys, "last_value") and not hasattr(sys, "ps1"))
        is_open = any(each is not None for each in (self._first_part, self._updating_task, self._first_replay))
        if is_open and not self.by_hand and not failed:
            self.end()

    def _is_inference(self, known: Known) -> bool:
        """Whether its forwards make the steps. Those of a loss or a transform, which has no weights, do not."""
        if self.by_hand or self.given_optimizers or self._updates_in_backward or self._leader() is not None:
            return False
        if not self.given_models:
            return known.root.has_weights() and not self._optimizers.alive
        given = {weight for root in self._models.roots if root.given for weight in root.weights}
        return known.root.given and not (_may_have_backward() and self._optimizers.any_trains(given))


def _may_have_backward() -> bool:
    """An autograd.Function, such as a compiled graph, turns both modes of differentiation off."""
    return torch.is_grad_enabled() or not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
