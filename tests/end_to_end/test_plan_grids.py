"""Plans by a grid, for a program that is not the example: images, with a halo only towards a neighbour."""

import itertools

import pytest
from models import COMMUNICATION, WEIGHT, Program, plan, refusal
from running import MIB, report, run

HALO = 3


def rank_of(grid, place, size):
    local = [len(range(size)[index::parts]) for parts, index in zip(grid, place, strict=True)]
    sides = [(index > 0) + (index < parts - 1) for parts, index in zip(grid, place, strict=True)]
    stored = [extent + HALO * count for extent, count in zip(local, sides, strict=True)]
    program = Program()
    program.say("gpu", 0)
    program.declared(MIB, "conv", WEIGHT)
    program.declared(2 * 4 * HALO * (sides[0] * local[1] + sides[1] * local[0]) or 1, "conv", COMMUNICATION)
    if place == (0, 0):
        program.alloc(5000)
    for _ in range(2):
        with program.call("conv"):
            padded = program.alloc(4 * stored[0] * stored[1])
            program.say("describe", padded, "conv", size, size, *local, *stored)
            output = program.alloc(4 * 7 * local[0] * local[1])
        with program.call("head"):
            program.free(program.alloc(30_000))
        program.free(padded, output)
        program.say("step")
    return program


def ranks_of(grid, size=601):
    return [rank_of(grid, place, size) for place in itertools.product(*map(range, grid))]


def recorded(grid, size=601, **tags):
    ranks = ranks_of(grid, size)
    for rank, program in enumerate(ranks):
        name = program.record(f"{grid[0]}x{grid[1]}-{size}", rank, len(ranks), **tags)
    return name


def peaks(result):
    return [rank["spaces"]["cuda:0"]["peak_bytes"] for rank in result["ranks"]]


@pytest.mark.parametrize("grid", [(4, 4), (1, 7), (5, 3)])
def test_every_rank_is_predicted_with_its_own_halos_and_buffers(grid):
    result = plan(recorded((2, 1), gpus=2), recorded((2, 2), gpus=4), "--grid", "x".join(map(str, grid)))
    assert peaks(result) == [program.peak for program in ranks_of(grid)]
    assert result["run"]["tags"] == {"grid": f"1x{grid[0]}x{grid[1]}", "gpus": str(grid[0] * grid[1])}
    assert result["plan"]["fixed_bytes"] - MIB - 30_000 in (0, 5000)
    real = report(recorded(grid))
    for ours, theirs in zip(result["ranks"], real["ranks"], strict=True):
        assert ours["spaces"]["cuda:0"]["layers"] == theirs["spaces"]["cuda:0"]["layers"]


def styled(grid, place, width=1, is_padded=False, buffers=lambda *_: [], role=COMMUNICATION, is_coarse=False):
    """Two layers, on images of 512 and 256. `buffers` has each dimension's face in bytes, neighbours and parts."""
    program, held = Program(), []
    program.say("gpu", 0)
    for layer, size in [("a", 512), ("b", 256)]:
        if is_coarse and layer == "b":
            grid, place = (grid[0], 1), (place[0], 0)
        local = [size // parts for parts in grid]
        sides = [(index > 0) + (index < parts - 1) for parts, index in zip(grid, place, strict=True)]
        stored = [n + width * (2 * bool(count) if is_padded else count) for n, count in zip(local, sides, strict=True)]
        with program.call(layer):
            held += [program.alloc(local[0] * local[1]), program.alloc(4 * stored[0] * stored[1])]
            program.say("describe", held[-1], layer, size, size, *local, *stored)
            for each in buffers(list(zip([4 * width * n for n in reversed(local)], sides, grid, strict=True))):
                held.append(program.declared(each, layer, role) if role else program.alloc(each))
    program.free(*held)
    program.say("step")
    return program


def planned(grids, target, **style):
    """The answer, after its error in bytes."""

    def programs(grid):
        return [styled(grid, place, **style) for place in itertools.product(*map(range, grid))]

    for grid in grids:
        for rank, program in enumerate(programs(grid)):
            program.record(f"g{grid[0]}x{grid[1]}", rank, grid[0] * grid[1])
    answer = plan(*(f"g{h}x{w}" for h, w in grids), f"--grid={target[0]}x{target[1]}")["plan"]
    return answer["peak_bytes"] - max(program.peak for program in programs(target)), answer


STYLES = {
    "for each neighbour": {"buffers": lambda faces: [face for face, sides, _ in faces for _ in range(2 * sides)]},
    "for each split dimension": {"buffers": lambda faces: [face for face, _, parts in faces if parts > 1] * 4},
    "for each face": {"buffers": lambda faces: [face for face, _, _ in faces for _ in range(4)]},
    "for each neighbour, with its corners": {
        "buffers": lambda faces: [
            face + 8 * (faces[1 - d][2] > 1) for d, (face, sides, _) in enumerate(faces) for _ in range(2 * sides)
        ]
    },
    "undeclared": {"buffers": lambda faces: [2 * sum(face * sides for face, sides, _ in faces)], "role": None},
    "a coarser layer": {"is_coarse": True},
}


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("target", [(8, 1), (4, 4)])
def test_other_ways_to_exchange_and_to_split(style, target):
    assert planned([(2, 1), (2, 2)], target, is_padded=True, **STYLES[style])[0] == 0


def in_turns(grid, place):
    """As DistConv: each split dimension in turn exchanges the faces of the last padded copy, and makes the next."""
    program = Program()
    program.say("gpu", 0)
    local = [48 // parts for parts in grid]
    stored = list(local)
    with program.call("conv"):
        copy = program.alloc(4 * local[0] * local[1])
        for d, (parts, index) in enumerate(zip(grid, place, strict=True)):
            if parts > 1:
                count = 2 + (index > 0) + (index < parts - 1)
                buffers = [program.declared(4 * stored[1 - d], "conv", COMMUNICATION) for _ in range(count)]
                stored[d] += 2
                last, copy = copy, program.alloc(4 * stored[0] * stored[1])
                program.free(*buffers, last)
        program.say("describe", copy, "conv", 48, 48, *local, *stored)
    program.free(copy)
    program.say("step")
    return program


@pytest.mark.parametrize(
    ("grids", "target"), [([(2, 1), (2, 2)], (4, 4)), ([(2, 1), (4, 1)], (3, 2)), ([(2, 1), (2, 2)], (1, 4))]
)
def test_dimensions_that_are_exchanged_in_turn_hold_the_buffers_of_the_largest(grids, target):
    def exchanged(result):
        layers = (layer for rank in result["ranks"] for layer in rank["spaces"]["cuda:0"]["layers"])
        return [layer["max"]["communication"] for layer in layers if layer["name"] == "conv"]

    for h, w in [*grids, target]:
        for rank, place in enumerate(itertools.product(range(h), range(w))):
            in_turns((h, w), place).record(f"{h}x{w}", rank, h * w)
    *runs, real = (f"{h}x{w}" for h, w in [*grids, target])
    assert exchanged(plan(*runs, "--grid", real)) == pytest.approx(exchanged(report(real)), abs=2)  # whole bytes


def test_a_halo_that_edges_leave_open_is_less_certain_until_a_run_has_an_inner_rank():
    error, answer = planned([(2, 1), (2, 2)], (4, 4), width=2)
    assert error < 0
    assert "between two others" in answer["less_certain"]["layers"][0]["reasons"][0]
    assert "twice that" in answer["assumptions"][1]
    error, answer = planned([(1, 2), (4, 2)], (4, 4), width=2)
    assert (error, answer["less_certain"]["bytes"], len(answer["assumptions"])) == (0, 0, 1)


def test_the_grids_that_fit_are_ranked_fewest_ranks_first():
    runs = recorded((2, 1)), recorded((2, 2))
    few = [grid for grid in itertools.product(range(1, 13), repeat=2) if grid[0] * grid[1] <= 12]
    worst = {grid: max(program.peak for program in ranks_of(grid)) for grid in few}
    limit = worst[3, 3]
    answer = plan(*runs, "--fit", limit, "--margin=0")["plan"]
    listed = [(each["ranks"], each["need_bytes"], each["grid"]) for each in answer["grids_that_fit"]]
    expected = [(h * w, peak, f"1x{h}x{w}") for (h, w), peak in worst.items() if peak <= limit]
    assert sorted(each for each in listed if each[0] <= 12) == sorted(expected)
    assert listed == sorted(listed, key=lambda each: each[:2])
    assert answer["value"] == listed[0][2] == "1x3x3"

    least = min(each["need_bytes"] for each in answer["best_grids"])
    assert answer["enough"] == next(each for each in answer["best_grids"] if each["need_bytes"] <= 1.05 * least)
    assert f"stop helping at {answer['enough']['ranks']} " in run("layermem", "plan", *runs, "--fit", limit).stdout
    assert "no grid fits" in run("layermem", "plan", *runs, "--fit=1MiB", status=1).stdout


def test_a_grid_has_the_untracked_memory_of_the_nearest_run_below_it():
    for grid, contexts in [((2, 1), [7, 9]), ((2, 2), [3, 3, 5, 4])]:
        for rank, program in enumerate(ranks_of(grid)):
            program.say("charge", sum(program.live.values()) + contexts[rank] * MIB)
            program.record(f"g{len(contexts)}", rank, len(contexts))
    for grid, context in [("1x1", 7), ("2x1", 9), ("3x1", 9), ("2x2", 5), ("4x4", 5)]:
        assert plan("g2", "g4", "--grid", grid)["plan"]["untracked_bytes"] == context * MIB


def test_grids_that_cannot_be_predicted_are_refused():
    two, four = recorded((2, 1)), recorded((2, 2))
    assert "too fine for the layer conv" in refusal(two, four, "--grid=1x602x1")
    assert "thinner than their halo" in refusal(two, four, "--grid=1x1x201")
    assert "an extent of 1 in D" in refusal(two, four, "--grid=2x2x2")
    assert "2 dimensions" in refusal(two, four, "--grid=8")
    assert "grids of the same size" in refusal(two, recorded((1, 2)), "--grid=4x4")
    assert "1x1x300x300 and 1x1x601x601" in refusal(two, recorded((2, 2), 300), "--grid=4x4")
