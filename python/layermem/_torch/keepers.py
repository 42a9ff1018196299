"""Says who keeps the blocks of a leak, and the most memory at a failed allocation."""

import types
from collections.abc import Iterable

import torch

from layermem import _api
from layermem._api import Block, Role
from layermem._torch.holdings import MOST_TENSORS, Holdings, Item, Keeper, once_each

MOST_KEEPERS = 6
# No node of a graph, and no tensor's header, takes more.
MOST_BYTES_OF_AN_OBJECT = 2000


def explain_leak(untracked_bytes: int, old_nodes_end: int, nodes_a_step: int) -> bool:
    """Returns whether it has explained the growth of untracked memory."""
    blocks = {block.address: block for block in _api.live_blocks(MOST_TENSORS, only_leaked=True)}
    holdings = Holdings()
    items = once_each(
        (each for each in holdings.tensors if each.address in blocks), lambda each: blocks[each.address].step
    )
    leaked_bytes = sum(block.bytes for block in blocks.values())
    # One tensor may be all of it, as when each step's results are joined to those before.
    keepers = holdings.growing(items) or [
        each for each in holdings.heaviest(items)[:1] if each.weight * 3 >= leaked_bytes
    ]
    is_explained = False
    for keeper in reversed(keepers[:MOST_KEEPERS]):  # where two share a layer, the later wins
        explains = 0 < untracked_bytes <= len(keeper.items) * MOST_BYTES_OF_AN_OBJECT
        keeper.clue("leak", layers=_layers(keeper, blocks), explains_untracked=explains)
        is_explained |= explains

    reached = {item.held.address for item in items}
    saved = [block for block in blocks.values() if block.address not in reached]
    if len({block.step for block in saved}) < 2:  # a result that is on its way to its keeper
        saved = []
    graphs = holdings.with_old_graphs(old_nodes_end, nodes_a_step)
    for keeper in (holdings.growing(graphs) or holdings.heaviest(graphs))[:1]:
        saved_bytes = sum(block.bytes for block in saved)
        direct = next((each for each in keepers if (each.name, each.place) == (keeper.name, keeper.place)), None)
        graph_bytes = saved_bytes + keeper.weight * MOST_BYTES_OF_AN_OBJECT // 4
        is_mainly_tensors = direct is not None and direct.weight > 4 * graph_bytes
        explains = 0 < untracked_bytes <= keeper.weight * MOST_BYTES_OF_AN_OBJECT
        if (saved or explains or direct) and not is_mainly_tensors:
            layers = {block.layer for block in saved} | (_layers(direct, blocks) if direct else set())
            largest = max(saved, key=lambda block: block.bytes, default=Block())
            _clue_for_graphs(keeper, "leak", largest, saved_bytes, layers=layers, explains_untracked=True)
            return True
    return is_explained or (untracked_bytes > 0 and _blame_arrays(holdings, untracked_bytes))


def explain_failure(frames: Iterable[types.FrameType], old_nodes_end: int) -> None:
    """The report already has the weights, their gradients and the optimizer's state."""
    everything = _api.live_blocks(MOST_TENSORS, least_bytes=4096)
    blocks = {
        each.address: each for each in everything if each.role not in (Role.WEIGHT, Role.GRADIENT, Role.OPTIMIZER_STATE)
    }
    holdings, least = Holdings(frames), sum(block.bytes for block in everything) // 20
    items = once_each(each for each in holdings.tensors if each.address in blocks)
    for keeper in holdings.heaviest(items)[:3]:
        if keeper.weight > least:
            keeper.clue("failure")

    reached = {item.held.address for item in items}
    saved = [block for block in blocks.values() if block.address not in reached and block.role == Role.ACTIVATION]
    saved_bytes = sum(block.bytes for block in saved)
    for keeper in holdings.heaviest(holdings.with_old_graphs(old_nodes_end, 1))[:1]:
        if keeper.weight >= torch._C._autograd._get_sequence_nr() - old_nodes_end and saved_bytes > least:
            _clue_for_graphs(keeper, "failure", max(saved, key=lambda block: block.bytes), saved_bytes)


def _layers(keeper: Keeper, blocks: dict[int, Block]) -> set[int]:
    return {blocks[item.held.address].layer for item in keeper.items}


def _clue_for_graphs(keeper: Keeper, topic: str, largest: Block, size: int, **more: object) -> None:
    keeper.clue(topic, "graph", address=largest.address, bytes=size, **more)
    # A graph's nodes are on the host, wherever its tensors are.
    if topic == "leak" and keeper.items[0].held.space != _api.HOST:
        keeper.clue(topic, "graph", space=_api.HOST, address=None, bytes=0, **more)


def _blame_arrays(holdings: Holdings, untracked_bytes: int) -> bool:
    """NumPy's arrays have no known age, so only a container of many, with about the size of the growth, will do."""
    for keeper in holdings.heaviest([Item(each, each.bytes) for each in holdings.arrays])[:MOST_KEEPERS]:
        if len(keeper.items) >= 8 and untracked_bytes / 2 <= keeper.weight <= untracked_bytes * 2:
            keeper.clue("leak", address=None, explains_untracked=True)
            return True
    return False
