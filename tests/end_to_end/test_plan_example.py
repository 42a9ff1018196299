"""Plans for the distconv example, against its real runs. docs/reference/planning.md has the errors."""

import math

from models import plan, refusal
from running import MIB, mpirun, report, run, without_sanitizers

pytestmark = without_sanitizers("the example is too slow")


def recorded(grid, size, batch):
    name, ranks = f"{grid}-{size}-{batch}", math.prod(map(int, grid.split("x")))
    options = ["--grid", grid, "--size", size, "--batch", batch, "--steps", 2, "--report", "none"]
    run(*mpirun(ranks), "layermem", "run", "--malloc", "-o", name, "--", "distconv", *options)
    return name


def worst(result):
    return max((rank["spaces"]["host"] for rank in result["ranks"]), key=lambda space: space["peak_bytes"])


def compared(runs, question, real):
    ours, theirs = worst(plan(*runs, question)), worst(report(real))
    error = ours["peak_bytes"] / theirs["peak_bytes"] - 1
    print(f"{question}: {theirs['peak_bytes'] / MIB:.1f} MiB, error {error:+.2%}")
    return abs(error), ours["peak_at"]["layer"], theirs["peak_at"]["layer"]


def test_batch_64_from_4_and_8():
    *runs, real = (recorded("2x1x1", 32, batch) for batch in (4, 8, 64))
    error, our_layer, real_layer = compared(runs, "--set=batch=64", real)
    assert error < 0.01
    assert our_layer == real_layer


def test_other_grids_from_two():
    runs = [recorded(grid, 64, 1) for grid in ("2x1x1", "2x2x1")]
    for grid in ("2x2x2", "1x2x2", "3x2x1"):
        assert compared(runs, f"--grid={grid}", recorded(grid, 64, 1))[0] < 0.05
    assert "too fine for the layer pool4" in refusal(*runs, "--grid=8x1x1")


def most_resident(batch):
    """As the kernel counts it. A child of this process would start with this one's size."""
    command = f"layermem run --malloc -o b{batch} -- distconv --size 16 --batch {batch} --steps 2 --report none"
    return int(run("/usr/bin/time", "--format=%M", *command.split()).stderr.split()[-1]) * 1024


def test_fit_gives_the_largest_batch_that_really_fits(monkeypatch):
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "131072")  # so that malloc keeps no freed tensors
    most_resident(16), most_resident(32)
    batch = int(plan("b16", "b32", "--fit=128MiB", "--vary=batch", "--margin=0")["plan"]["value"])
    slack = max(1, batch // 20)
    below, above = most_resident(batch - slack), most_resident(batch + slack + 1)
    print(f"batch {batch}: {below / MIB:.1f} MiB at {batch - slack}, {above / MIB:.1f} MiB at {batch + slack + 1}")
    assert below <= 128 * MIB < above
