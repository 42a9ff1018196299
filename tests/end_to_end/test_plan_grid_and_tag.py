"""Plans for another size on another grid: a sharded layer, and then layers that are whole."""

import itertools

import pytest
from models import COMMUNICATION, WEIGHT, Program, plan, refusal
from running import MIB, report, run


def rank_of(grid, place, size):
    local = [len(range(size)[index::parts]) for parts, index in zip(grid, place, strict=True)]
    sides = [(index > 0) + (index < parts - 1) for parts, index in zip(grid, place, strict=True)]
    stored = [extent + count for extent, count in zip(local, sides, strict=True)]
    small = size // 4
    program = Program()
    program.say("gpu", 0)
    program.declared(MIB, "conv", WEIGHT)
    program.declared(2 * 4 * (sides[0] * local[1] + sides[1] * local[0]), "conv", COMMUNICATION)
    program.declared(400 * (small * small + 1), "head", WEIGHT)
    for _ in range(2):
        with program.call("conv"):
            held = [program.alloc(4 * stored[0] * stored[1]), program.alloc(4 * 3 * local[0] * local[1])]
            program.say("describe", held[0], "conv", size, size, *local, *stored)
        with program.call("whole"):
            held += [program.alloc(4 * small * small), program.alloc(8 * small * small)]
            program.say("describe", held[-2], "whole", *[small] * 6)
        with program.call("head"):
            held.append(program.alloc(30_000))
        program.free(*held)
        program.say("step")
    return program


def recorded(grid, width, charge=0, **tags):
    ranks = grid[0] * grid[1]
    name = "-".join(map(str, [*grid, width, *tags.values()]))
    for rank, place in enumerate(itertools.product(*map(range, grid))):
        program = rank_of(grid, place, width)
        if charge:
            program.say("charge", sum(program.live.values()) + charge)
        program.record(name, rank, ranks, **(tags or {"size": width, "gpus": ranks}))
    return name


@pytest.mark.parametrize(
    "runs",
    [
        [((2, 1), 64), ((2, 2), 128)],
        [((2, 1), 128), ((2, 2), 64)],
        [((2, 2), 64), ((2, 2), 96)],
        [((2, 1), 64), ((2, 2), 64), ((1, 3), 100)],
    ],
    ids=["both rise", "the finer grid is smaller", "one grid", "three runs"],
)
def test_every_layer_of_every_rank_is_that_of_the_real_run(runs):
    result = plan(*(recorded(*each) for each in runs), "--grid=3x4", "--set=size=5.12e2")
    assert result["plan"]["set"] == {"tag": "size", "value": "512"}
    ranks = {"gpus": "12"} if runs[0][0] != runs[1][0] else {}
    assert result["run"]["tags"] == {"grid": "1x3x4", "size": "512", **ranks}
    for ours, theirs in zip(result["ranks"], report(recorded((3, 4), 512))["ranks"], strict=True):
        assert ours["spaces"]["cuda:0"]["layers"] == theirs["spaces"]["cuda:0"]["layers"]


def test_a_grid_that_is_too_fine_for_the_runs_may_suit_the_larger_size():
    runs = recorded((2, 1), 16), recorded((2, 2), 32)
    assert "size 128 on grid 1x1x64" in run("layermem", "plan", *runs, "--grid=1x64", "--set=size=128").stdout
    assert "too fine" in refusal(*runs, "--grid=1x64", "--set=size=48")


def test_untracked_memory_that_rose_with_the_shard_rises_on():
    runs = recorded((2, 1), 64, charge=10 * MIB), recorded((2, 2), 128, charge=12 * MIB)
    for grid, untracked in [("2x2", 24), ("4x4", 12), ("1x2", 40)]:
        assert plan(*runs, "--grid", grid, "--set=size=256")["plan"]["untracked_bytes"] == untracked * MIB


def test_what_the_runs_cannot_answer_is_refused():
    small, large = recorded((2, 1), 64), recorded((2, 2), 128)
    for runs, setting, cause in [
        ([small, recorded((2, 2), 64)], "size=512", "every run has size 64"),
        ([small, large], "width=512", "no tag 'width'"),
        ([small, large], "size=wide", "not a number above 0"),
        ([small, large], "size=2", "of the layer whole would be empty"),
        ([small, large], "size=1e9", "over 1,048,576 wide"),
        ([small, recorded((2, 2), 32, size=128, gpus=4)], "size=512", "conv in does not follow size"),
        ([small, large, recorded((2, 2), 140, size=256, gpus=4)], "size=512", "conv in does not follow size"),
        ([small, large, recorded((2, 2), 96, size=64, gpus=4)], "size=512", "Both have the same size"),
        ([small, recorded((4, 2), 128)], "size=512", "shards of the same size"),
        ([small, recorded((2, 1), 64, size=128, gpus=2)], "size=512", "grids of the same size"),
        ([small, recorded((2, 2), 128, size=128, seed=1)], "size=512", "differs too"),
    ]:
        assert cause in refusal(*runs, "--grid=2x2", "--set", setting)
    assert "add --set TAG=VALUE" in refusal(small, large, "--grid=2x2")
