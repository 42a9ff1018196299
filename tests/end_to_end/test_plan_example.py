"""Plans for the distconv example, against its real runs. docs/reference/planning.md has the errors."""

import math

import pytest
from models import plan, refusal
from running import MIB, mpirun, report, run, without_sanitizers

pytestmark = without_sanitizers("the example is too slow")


def recorded(grid, size, batch, *more):
    name, ranks = f"{grid}-{size}-{batch}", math.prod(map(int, grid.split("x")))
    options = ["--grid", grid, "--size", size, "--batch", batch, "--steps", 2, "--report", "none", *more]
    run(*mpirun(ranks), "layermem", "run", "--malloc", "-o", name, "--", "distconv", *options)
    return name


def worst(result):
    return max((rank["spaces"]["host"] for rank in result["ranks"]), key=lambda space: space["peak_bytes"])


def error_of(runs, question, real):
    """As a share of the real peak, after checking the peak's layer."""
    ours, theirs = worst(plan(*runs, question)), worst(report(real))
    error = ours["peak_bytes"] / theirs["peak_bytes"] - 1
    print(f"{question}: {theirs['peak_bytes'] / MIB:.1f} MiB, error {error:+.2%}")
    assert ours["peak_at"]["layer"] == theirs["peak_at"]["layer"]
    return abs(error)


def test_batch_64_from_4_and_8():
    *runs, real = (recorded("2x1x1", 32, batch) for batch in (4, 8, 64))
    assert error_of(runs, "--set=batch=64", real) < 0.00005  # 0.00%


def test_other_grids_from_two():
    runs = [recorded(grid, 64, 1) for grid in ("2x1x1", "2x2x1")]
    for grid in ("2x2x2", "1x2x2", "3x2x1"):
        assert error_of(runs, f"--grid={grid}", recorded(grid, 64, 1)) < 0.01
    assert "too fine for the layer pool4" in refusal(*runs, "--grid=8x1x1")


def test_twice_the_width_on_a_new_grid():
    sizes = [("2x1x1", 16), ("2x2x1", 32), ("2x2x2", 64)]
    *runs, real = (recorded(grid, size, 4, "--blocks", 4) for grid, size in sizes)
    ours, theirs = worst(plan(*runs, "--grid=2x2x2", "--set=size=64")), worst(report(real))
    error = ours["peak_bytes"] / theirs["peak_bytes"] - 1
    print(f"{theirs['peak_bytes'] / MIB:.1f} MiB, error {error:+.2%}")
    assert abs(error) < 0.02
    # Most of that peak is the weights of fc1, so the shards are checked too.
    for name in ("conv1", "conv2", "fc1"):
        one, other = (next(layer for layer in space["layers"] if layer["name"] == name) for space in (ours, theirs))
        for role in ("weight", "activation", "communication"):
            assert one["max"].get(role, 0) == pytest.approx(other["max"].get(role, 0), rel=0.02)
        assert [each["stored_shape"] for each in one["tensors"]] == [each["stored_shape"] for each in other["tensors"]]


def most_resident(batch):
    """As the kernel counts it. A child of this process would start with this one's size."""
    command = f"layermem run --malloc -o b{batch} -- distconv --size 16 --batch {batch} --steps 2 --report none"
    return int(run("/usr/bin/time", "--format=%M", *command.split()).stderr.split()[-1]) * 1024


def test_fit_gives_a_batch_that_really_takes_the_limit(monkeypatch):
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "131072")  # so that malloc keeps no freed tensors
    most_resident(16), most_resident(32)
    batch = int(plan("b16", "b32", "--fit=128MiB", "--vary=batch", "--margin=0")["plan"]["value"])
    resident = most_resident(batch)
    print(f"batch {batch}: {resident / MIB:.1f} MiB")
    assert resident == pytest.approx(128 * MIB, rel=0.02)  # untracked memory differs between equal runs
