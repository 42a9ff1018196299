"""Programs on cudart, cuDNN and cuBLAS."""

import re

import pytest
from machines import CONTEXT, MIB, STAND_INS

SPACES = {
    "plain": "cuda:0",
    "managed": "managed",
    "pinned": "pinned",
    "registered": "pinned",
    "stream_ordered": "cuda:0",
}


def check_runtime_calls(profile):
    assert profile.output == "".join(f"{name} 0\n" for name in (*SPACES, "kept"))
    for name, space in SPACES.items():
        assert profile.layer(name, space)["max"] == {"workspace": 8 * MIB}
    assert profile.gpu["reading"]["charged_bytes"] > 0
    assert profile.faults == {}


def test_shared_cudart_counts_once(machine):
    check_runtime_calls(machine.profile("runtime_calls_shared"))


def test_shared_cudart_gives_the_devices_figure(stand_in):
    stand_in.run("runtime_calls_shared")
    assert "cudaMemGetInfo" in stand_in.log()


def test_static_cudart_on_a_gpu(gpu):
    check_runtime_calls(gpu.profile("runtime_calls_static"))


@pytest.fixture
def example(machine):
    computing = {} if machine.is_real else {"LD_PRELOAD": str(STAND_INS / "libraries/libcomputing.so.0")}
    return machine.profile("cuda_training", env=computing, seconds=60)


def test_the_example_has_the_bytes_of_its_shapes(machine, example):
    weights = {"conv1": 32 * 3 * 9, "conv2": 64 * 32 * 9, "conv3": 128 * 64 * 9, "fc": 10 * 128 * 16 * 16}
    outputs = {"conv1": 32 * 64 * 64, "conv2": 64 * 32 * 32, "conv3": 128 * 16 * 16, "fc": 10}
    asked = dict(re.findall(r"(\w+) asked for (\d+)", example.output))
    for name, count in weights.items():
        most = example.layer(name)["max"]
        assert [most[role] for role in ("weight", "gradient", "optimizer_state")] == [4 * count] * 3
        # A real library may take more for itself in any call.
        for role, size in (("activation", 4 * 32 * outputs[name]), ("workspace", int(asked[name]))):
            assert most.get(role, 0) >= size if machine.is_real else most.get(role, 0) == size
    assert int(asked["conv2"]) > 0
    assert (example.rank["steps"], example.faults) == (5, {})
    assert example.layer("fc")["max"]["other"] > 0  # cuBLAS's own
    if machine.is_real:
        losses = [float(loss) for loss in re.findall(r"loss (.*)", example.output)]
        assert losses[-1] < losses[0]
    else:
        assert [example.layer(name)["max"]["other"] for name in ("conv1", "fc")] == [MIB, 8 * MIB]
        assert (example.gpu["reading"]["outside_framework_bytes"], example.gpu["untracked_bytes"]) == (9 * MIB, CONTEXT)


def test_the_example_says_that_it_needs_a_gpu(no_driver):
    assert "this needs a GPU" in no_driver.run("cuda_training", status=1).stderr
