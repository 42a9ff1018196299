"""Layers under torch.compile and other wrappers. A GPU has Inductor; the stand-ins have ATen's kernels."""

import importlib.util

import pytest
from machines import real_devices
from torch_runs import Training, peak_with_private_pools


def compiled(machine, scene):
    return Training(machine, scene, seconds=150)


def test_a_compiled_models_peaks_are_pytorchs_in_every_step(machine):
    run = compiled(machine, "compiled")
    run.check_peaks()
    run.check_state("Transformer")
    assert run.facts["graphs"] == 1


@pytest.mark.parametrize("scene", ["compiled", "compiled_blocks"])
def test_a_compiled_models_activations_are_in_its_layers(machine, scene):
    profile = compiled(machine, scene).profile
    assert (profile.faults, [each for each in profile.rank["notices"] if "--cupti" not in each]) == ({}, [])
    for block in (0, 1):
        assert profile.layer(f"Transformer.blocks.{block}.gelu")["max"]["activation"] >= 8 * 256 * 1024 * 2
    layers = profile.gpu["layers"]
    held = {layer["name"]: layer["at_peak"].get("activation", 0) for layer in layers}
    assert sum(size for name, size in held.items() if name.startswith("Transformer.")) > 0.9 * sum(held.values())


def test_under_cuda_graphs_the_steps_the_state_and_the_runs_peaks_are_right(machine):
    run = compiled(machine, "reduce_overhead")
    assert (run.facts["graphs"], run.facts["skipped_cuda_graphs"]) == (1, 0)
    assert run.facts["private_pool"] > 0
    assert run.profile.rank["steps"] == len(run.steps)
    assert run.profile.gpu["peak_bytes"] == peak_with_private_pools(run.folder / "snapshot.pickle")
    assert run.profile.gpu["reserved_peak_bytes"] == run.most("reserved_bytes")
    run.check_state("Transformer")
    assert run.profile.faults == {}


def test_a_replayed_step_holds_what_its_recording_did(machine):
    run = compiled(machine, "reduce_overhead")
    ours, theirs = run.step_peaks()
    assert ours[-1] >= theirs[1]  # the second step records the graphs


def needs(package):
    return pytest.mark.skipif(importlib.util.find_spec(package) is None, reason=f"there is no {package}")


def test_replicas_have_their_originals_layers(machine):
    if machine.is_real and real_devices() < 2:
        pytest.skip("there is only one GPU")
    profile = Training(machine, "data_parallel").profile
    assert not [layer for space in profile.spaces.values() for layer in space["layers"] if "#" in layer["name"]]
    assert profile.layer("Transformer.head", "cuda:1")["max"]["weight"] >= 32768 * 256 * 4
    assert profile.rank["steps"] == 6


@needs("transformers")
def test_a_kv_cache(machine):
    profile = Training(machine, "generation").profile
    assert profile.gpu["kv_cache_bytes_per_token"] == 2 * 2 * 64 * 4
    assert profile.layer("LlamaForCausalLM.model.layers.0.self_attn")["live"]["kv_cache"] == 8 * 40 * 2 * 64 * 4
    assert profile.gpu["leaks"] == []


@needs("deepspeed")
def test_zero_3(machine):
    if not machine.is_real:
        pytest.skip("DeepSpeed needs NCCL for a GPU; tests/torch has it on the CPU")
    head = Training(machine, "zero3").profile.layer("Transformer.head")["live"]
    assert head == {"weight": 32768 * 256 * 4, "gradient": 32768 * 256 * 4, "optimizer_state": 32768 * 256 * 8}
