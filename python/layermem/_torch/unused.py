"""Finds large blocks from the first step that no operator uses afterwards."""

import array
from collections.abc import Iterable

import torch

from layermem import _api, _core, _paths
from layermem._api import Role
from layermem._torch import native
from layermem._torch.holdings import MOST_TENSORS, SECONDS, Held, Holdings, Keeper, once_each, pointer_of
from layermem._torch.models import Models, Root

LEAST_BYTES = 4 << 20


def is_watched_in_full(step: int) -> bool:
    """To see an operator's inputs takes time. In other steps that is done only from the end of a step to the next
    forward that trains, which is where data is fetched, averages are updated and evaluation runs."""
    return step <= 4 or step % (4 if step <= 64 else 32) == 0


class Unused:
    def __init__(self, models: Models) -> None:
        self._models, self._native = models, native.functions()
        self._watched: set[int] = set()
        self._idle: set[str] = set()  # the models that have not run
        self._reported: list[tuple[str, str, int, array.array[int]]] = []  # a name, its place and space, and addresses

    def after_step(self, step: int) -> None:
        if step == 1:
            self._watch(self._candidates())
        elif step == 2 and self._watched:
            self._report()
        elif self._watched:
            self.take_back(self._old_blocks() if step.bit_count() == 1 else None)
            self._native.pause_watch(False)

    def before_forward(self, step: int, root: Root) -> None:
        if root.name in self._idle:
            self._idle.remove(root.name)
            self.note_uses(self._models.weights_of(root))
        if self._watched and not is_watched_in_full(step) and torch.is_grad_enabled():
            self._native.pause_watch(True)

    def note_uses(self, inputs: Iterable[object]) -> None:
        """A compiled kernel is no operator."""
        if self._watched:
            native.call_with_all(
                self._native.note_uses, [each._cdata for each in inputs if isinstance(each, torch.Tensor)]
            )

    def take_back(self, live: dict[int, int] | None = None) -> None:
        """The clues of which a block has been used, or is no longer among the `live` ones."""
        for entry in list(self._reported):
            name, place, space, addresses = entry
            is_freed = live is not None and not any(address in live for address in addresses)
            if is_freed or self._native.count_unused(*addresses.buffer_info()) < len(addresses):
                _api.add_clue("unused", "", name, place, space=space)
                self._reported.remove(entry)
                if not self._reported:
                    self.stop()

    def stop(self) -> None:
        self._watch(set())

    def _watch(self, addresses: set[int]) -> None:
        if self._watched or addresses:
            self._watched = addresses
            native.call_with_all(self._native.watch_blocks, list(addresses))

    def _candidates(self) -> set[int]:
        """What has no role, and the weights of models that have not run."""
        idle = self._idle = {root.name for root in self._models.roots if root.declared_in_step == 0}
        blocks = _api.live_blocks(MOST_TENSORS, least_bytes=16 << 10)
        layers = {
            layer
            for layer in {each.layer for each in blocks}
            if idle and _api.layer_name(layer).partition(".")[0] in idle
        }
        found = [each for each in blocks if each.step == 1 and (each.role == Role.OTHER or each.layer in layers)]
        return {each.address for each in found} if sum(each.bytes for each in found) >= LEAST_BYTES else set()

    def _is_unused(self, address: int) -> bool:
        return bool(native.call_with_all(self._native.count_unused, [address]))

    def _old_blocks(self) -> dict[int, int]:
        """The sizes of those that are watched and live, by address."""
        blocks = _api.live_blocks(MOST_TENSORS, least_bytes=16 << 10)
        return {each.address: each.bytes for each in blocks if each.step == 1 and each.address in self._watched}

    def _report(self) -> None:
        old = self._old_blocks()
        unused = set(filter(self._is_unused, old))
        if sum(old[address] for address in unused) >= LEAST_BYTES:
            with _paths.collector_off():
                self._report_keepers(set(old), unused)
        if not self._reported:
            self.stop()

    def _report_keepers(self, old: set[int], unused: set[int]) -> None:
        # A loader's workers use a dataset unseen.
        in_datasets = set(
            map(pointer_of, _paths.held_by(_core.find(torch.utils.data.Dataset), (torch.Tensor,), SECONDS / 8))
        )
        holdings = Holdings()
        held = [each for each in holdings.tensors if each.address in old]
        used = [
            each
            for each in held
            if each.address not in unused or each.tensor in in_datasets or _shape(holdings, each) is None
        ]
        in_use, shapes = {each.address for each in used}, {_shape(holdings, each) or () for each in used}
        samples = {shape[1:] for shape in shapes if len(shape) > 1}

        def is_data(keeper: Keeper) -> bool:
            """Other batches in a list whose first are in use, or a validation set with samples like those in use."""
            its = [_shape(holdings, item.held) or () for item in keeper.items]
            is_alike = all(
                shape[1:] in samples and (shape not in shapes or len(its) > 2) for shape in its if len(shape) > 1
            )
            return any(item.held.address in in_use for item in keeper.items) or (
                is_alike and any(len(shape) > 1 for shape in its)
            )

        for keeper in holdings.heaviest(once_each(held))[:6]:
            if keeper.weight >= LEAST_BYTES and not keeper.is_garbage and not is_data(keeper):
                keeper.clue("unused")
                addresses = array.array("Q", {item.held.address for item in keeper.items})
                space = max(keeper.items, key=lambda item: item.held.bytes).held.space
                self._reported.append((keeper.name, keeper.place, space, addresses))


def _shape(holdings: Holdings, held: Held) -> tuple[int, ...] | None:
    """None for NumPy's view of a tensor, whose use cannot be seen."""
    tensor = holdings.paths.objects[held.node]
    return tuple(torch._C.TensorBase.size(tensor)) if issubclass(type(tensor), torch.Tensor) else None
