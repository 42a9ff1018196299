"""Real models against an independent counter, and against themselves without the profiler."""

import json
from pathlib import Path

import pytest
from profiles import PROGRAMS, Rank, run, torchrun

TRAIN = PROGRAMS / "train.py"
BATCH_BYTES = {"resnet": 4 * 3 * 64 * 64 * 4, "gpt2": 4 * 64 * 8, "conv3d": 4 * 32**3 * 4}


def result(rank=0):
    return json.loads(Path(f"result-{rank}.json").read_text())


def check(model, rank=0):
    profile = Rank(rank=rank)
    assert (profile.steps, profile.peak) == (3, result(rank)["peak"])
    assert sum(profile["(outside)"]["at_peak"].values()) - BATCH_BYTES[model] < profile.peak / 100
    return profile


@pytest.mark.parametrize("model", BATCH_BYTES)
def test_an_unchanged_script_has_the_counters_peak_and_its_own_results(model, counter):
    run("python", TRAIN, model, env=counter)
    bare = result()
    run("layermem", "run", "--", "python", TRAIN, model, env=counter)
    assert result() == bare
    assert check(model).host["sources"] == ["torch"]


def test_a_profile_that_starts_late_counts_what_is_older(counter):
    run("python", TRAIN, "gpt2", "api", env=counter)
    profile, weights = check("gpt2"), result()["weight_bytes"]
    assert profile.host["live_bytes"] == result()["live"]
    assert profile.sums("live") == {"weight": weights, "gradient": weights, "optimizer_state": 2 * weights + 28 * 4}
    head = profile.tensors("GPT2LMHeadModel.lm_head")["weight"]
    assert (head["owner"], head["bytes"]) == ("GPT2LMHeadModel.transformer.wte", 2001 * 64 * 4)
    assert "lm_head weight, 500.3 KiB, is counted once, under GPT2LMHeadModel.transformer.wte" in str(profile.report)


@pytest.mark.parametrize("how", [["ddp"], ["ddp-view", "api"], ["ddp", "api"]], ids=" ".join)
def test_ddp_buckets_are_counted_under_their_parameters(how, counter):
    command = [*torchrun(2), TRAIN, "conv3d", *how]
    if "api" not in how:
        run(*command, env=counter)
        bare = result(1)
        run("layermem", "run", "--", *command, env=counter)
        assert result(1) == bare
    else:
        run(*command, env=counter)
    for rank in range(2):
        profile, linear = check("conv3d", rank), (15 * 8**3 + 1) * 11 * 4
        assert profile.run["run"]["world_size"] == len(profile.run["ranks"]) == 2
        held = profile["Sequential.5"]["live" if "api" in how else "max"]
        assert held.get("communication") == (None if "ddp-view" in how else linear)
        assert (held["weight"], held["gradient"]) == (linear, linear)
        assert profile.calls("Sequential")["forward"] == 3


@pytest.mark.parametrize("how", [["fsdp"], ["fsdp", "api"]], ids=" ".join)
def test_fsdp_shards_are_weights_and_what_is_gathered_is_communication(how, counter):
    command = [*torchrun(2), TRAIN, "gpt2", *how]
    if "api" not in how:
        run(*command, env=counter)
        bare = result(1)
        run("layermem", "run", "--", *command, env=counter)
        assert (result(1)["losses"], result(1)["gradients"]) == (bare["losses"], bare["gradients"])
        assert result(1)["peak"] == bare["peak"]
    else:
        run(*command, env=counter)
    for rank, rows in enumerate([1001, 1000]):
        profile, name = check("gpt2", rank), "GPT2LMHeadModel.transformer.wte"
        assert profile[name]["max"]["weight"] == 1001 * 64 * 4  # the second shard is padded
        assert profile[name]["max"]["communication"] == 2002 * 64 * 4
        assert profile[name]["max"]["optimizer_state"] == 2 * rows * 64 * 4 + 4
        weight = profile.tensors(name)["weight"]
        assert (weight["global_shape"], weight["local_shape"]) == ([2001, 64], [rows, 64])
        assert profile["GPT2LMHeadModel.transformer.h.0"]["type"] == "GPT2Block"
        if "api" in how:
            assert profile[name]["live"]["gradient"] == rows * 64 * 4


def test_malloc_adds_native_memory_and_counts_no_tensor_twice():
    script = """if 1:
        import ctypes, torch
        libc = ctypes.CDLL(None)
        class Native(torch.nn.Linear):
            def forward(self, x):
                libc.malloc(32 << 20)
                return torch.ones(16 << 20)
        model = Native(2048, 2048, bias=False)
        kept = model(None)
    """
    run("layermem", "run", "--malloc", "--min-block", "2MiB", "--", "python", "-c", script)
    profile = Rank()
    assert profile["Native"]["live"] == {"weight": 16 << 20, "activation": 96 << 20}
    assert sorted(profile.host["sources"]) == ["malloc", "torch"]
