import math
import re
from array import array
from pathlib import Path

import pytest
from running import MIB, ROOT, layers, mpirun, report, run

FLOAT = 4


def train(grid, size=32, profile=False, steps=3, batch=2, validate=0):
    """The losses, and the bytes of the weights followed by their gradients."""
    ranks = math.prod(int(parts) for parts in grid.split("x"))
    options = ["--grid", grid, "--size", size, "--batch", batch, "--steps", steps, "--dump", "dump", "--report", "none"]
    options += ["--validate", validate]
    command = ["layermem", "run", "--malloc", "--", "distconv"] if profile else ["distconv", "--no-profile"]
    output = run(*mpirun(ranks), *command, *options).stdout
    return [float(line.split()[-1]) for line in output.splitlines()], Path("dump").read_bytes()


ONE_RANK = {}


@pytest.mark.parametrize(("grid", "size"), [("2x1x1", 32), ("1x1x3", 32), ("2x2x1", 32), ("2x2x2", 32), ("3x2x1", 27)])
def test_any_grid_trains_the_model_that_one_rank_does(grid, size):
    if size not in ONE_RANK:
        ONE_RANK[size] = train("1x1x1", size)
    (losses, dump), (expected_losses, expected_dump) = train(grid, size), ONE_RANK[size]
    assert len(losses) == 3
    assert losses == pytest.approx(expected_losses, rel=1e-5)
    values, expected = array("f", dump), array("f", expected_dump)
    differences = [abs(a - b) for a, b in zip(values, expected, strict=True)]
    half = len(values) // 2
    # Each step moves a weight by up to 1e-4. Adam hides the scale of a gradient, so gradients are compared too.
    assert max(differences[:half]) < 1e-5
    assert max(differences[half:]) < 1e-4 * max(map(abs, expected[half:]))


@pytest.mark.parametrize("grid", ["1x1x1", "2x1x1", "3x1x1", "2x2x1", "2x2x2"])
def test_results_are_bit_identical_under_the_profiler(grid):
    assert train(grid, profile=True) == train(grid)
    assert not any(count for rank in report()["ranks"] for count in rank["quality"].values())


def tensor(result, rank, layer, name):
    found = next(tensor for tensor in layers(result, rank)[layer]["tensors"] if tensor["name"] == name)
    assert found["measured"]
    return found


def test_the_figures_of_an_even_split_are_those_worked_out_by_hand():
    train("2x2x1", size=64, profile=True, steps=2, batch=1)
    result = report()
    assert result["run"]["tags"] == {"batch": "1", "size": "64", "grid": "2x2x1"}
    for rank in range(4):
        shard = tensor(result, rank, "conv2", "in")
        assert shard["global_shape"] == [1, 16, 32, 32, 32]
        assert (shard["local_shape"], shard["stored_shape"]) == ([1, 16, 16, 16, 32], [1, 16, 18, 18, 32])
        assert (shard["bytes"], shard["halo_bytes"]) == (663_552, 663_552 - 524_288)

        conv2 = layers(result, rank)["conv2"]["max"]
        weights = 32 * (16 * 27 + 1) * FLOAT
        assert (conv2["weight"], conv2["gradient"], conv2["optimizer_state"]) == (weights, weights, 2 * weights)
        assert tensor(result, rank, "conv2", "out")["bytes"] == MIB
        # The input with its halo, the output, and whatever lists Open MPI happens to grow during the exchange.
        assert 0 <= conv2["activation"] - (663_552 + MIB) < MIB // 4
        # Two faces of 16x32 and an edge of 32, in 16 channels, sent and received.
        assert conv2["communication"] == 2 * (2 * 16 * 32 + 32) * 16 * FLOAT
        assert conv2["workspace"] >= 16 * 27 * 16 * 32 * FLOAT  # im2col of one plane

        copy = tensor(result, rank, "gather", "out")
        assert copy["border_copy"] is True
        assert copy["local_shape"] == [1, 128, 4, 4, 4]
        assert copy["bytes"] == 32_768
        assert layers(result, rank)["fc1"]["max"]["optimizer_state"] == 2 * 2048 * 2049 * FLOAT


def test_the_figures_of_an_uneven_split_are_those_worked_out_by_hand():
    train("3x1x1", profile=True, steps=1)
    result = report()
    for rank, (depth, pooled_depth, neighbours) in enumerate([(11, 6, 1), (11, 5, 2), (10, 5, 1)]):
        plane = 2 * 4 * 32 * 32 * FLOAT
        shard = tensor(result, rank, "conv1", "in")
        assert (shard["local_shape"], shard["stored_shape"]) == ([2, 4, depth, 32, 32], [2, 4, depth + 2, 32, 32])
        assert (shard["bytes"], shard["halo_bytes"]) == ((depth + 2) * plane, 2 * plane)
        assert layers(result, rank)["conv1"]["max"]["communication"] == 2 * neighbours * plane
        assert tensor(result, rank, "conv2", "in")["stored_shape"] == [2, 16, pooled_depth + 2, 16, 16]


def test_a_copy_of_the_model_validates_in_the_same_recording():
    losses, _ = train("2x1x1", size=16, profile=True, steps=2, validate=2)
    result = report()
    assert losses[:3] == train("2x1x1", size=16, steps=3)[0]  # the same weights on the same batch
    assert len(losses) == 4
    weights = 32 * (16 * 27 + 1) * FLOAT
    for rank in result["ranks"]:
        assert (rank["state"], rank["steps"], any(rank["quality"].values())) == ("finished", 2, False)
        conv2 = layers(result, rank["rank"])["conv2"]
        for moment, models in (("max", 2), ("live", 1)):
            held = [conv2[moment][role] / models for role in ("weight", "gradient", "optimizer_state", "communication")]
            assert held == [weights, weights, 2 * weights, 2 * (2 * 16 * 8 * 8) * FLOAT]


def test_the_adapter_in_the_docs_is_the_examples():
    [shown] = re.findall(r"```cpp\n(.*?)```", (ROOT / "docs/how-to/training-callback.md").read_text(), re.DOTALL)
    pattern = ".*".join(re.escape(part) for part in shown.split("  // ...\n"))
    assert re.search(pattern, (ROOT / "examples/distconv/profiler.hpp").read_text(), re.DOTALL)


def test_the_example_prints_the_report_that_its_files_give():
    output = run(*mpirun(2), "layermem", "run", "--malloc", "--", "distconv", "--size", 16, "--steps", 1).stdout
    assert output.split("\n", 1)[1] == run("layermem", "report").stdout
    lbann = run("layermem", "report", "--format", "lbann").stdout
    for line in ["MEM: Total actual memory usage after setup", "MEM: Peak memory usage", "+ non-distconv adapter"]:
        assert lbann.count(line) == 2
