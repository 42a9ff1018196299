"""The example on dlib, a framework that is not ours, against the arithmetic of its shapes."""

import pytest
from running import BUILD, host, layers, report, run

pytestmark = pytest.mark.skipif(
    not (BUILD / "bin/dlib_training").exists(), reason="it needs libdlib-dev, and a build without sanitizers"
)
BATCH, FLOAT = 64, 4
# Parameters, one sample's input and output, and scratch, in floats. A convolution's scratch is one sample's patches and
# a copy of its filters. A dense layer's is a copy of its input's gradient. A ReLU works in place.
SHAPES = {
    "conv1": (16 * (1 * 5 * 5 + 1), 1 * 32 * 32, 16 * 32 * 32, (32 * 32 + 16) * 1 * 5 * 5),
    "relu1": (0, 0, 0, 0),
    "pool1": (0, 16 * 32 * 32, 16 * 16 * 16, 0),
    "conv2": (32 * (16 * 3 * 3 + 1), 16 * 16 * 16, 32 * 16 * 16, (16 * 16 + 32) * 16 * 3 * 3),
    "relu2": (0, 0, 0, 0),
    "pool2": (0, 32 * 16 * 16, 32 * 8 * 8, 0),
    "fc1": (128 * (32 * 8 * 8 + 1), 32 * 8 * 8, 128, BATCH * 32 * 8 * 8),
    "relu3": (0, 0, 0, 0),
    "fc2": (8 * (128 + 1), 128, 8, BATCH * 128),
    "loss": (0, 8, 0, 0),
}


def without_zeros(sizes):
    return {role: size for role, size in sizes.items() if size}


def test_each_layer_has_the_bytes_of_its_shapes_and_the_network_learns():
    losses = [
        float(line.split()[-1])
        for line in run("layermem", "run", "--malloc", "--", "dlib_training").stdout.splitlines()
    ]
    assert losses[-1] < losses[0] / 2
    result = report()
    kept = BATCH * 32 * 32  # the input
    for name, (parameters, inputs, outputs, scratch) in SHAPES.items():
        floats = dict.fromkeys(("weight", "gradient", "optimizer_state"), parameters)
        floats |= {"activation": BATCH * outputs, "activation_gradient": BATCH * inputs}
        kept += sum(floats.values())
        expected = {role: count * FLOAT for role, count in (floats | {"workspace": scratch}).items()}
        assert without_zeros(layers(result)[name]["max"]) == without_zeros(expected), name
    outside = layers(result)["(outside)"]["at_peak"]["other"]
    assert outside < 16384
    assert host(result)["peak_bytes"] == (kept + max(shape[-1] for shape in SHAPES.values())) * FLOAT + outside
    assert result["warnings"] == []
    assert not any(result["ranks"][0]["quality"].values())
