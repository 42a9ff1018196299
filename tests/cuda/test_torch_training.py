"""Real training, against PyTorch's counters, NVML, and the arithmetic of the model's shapes."""

import math
import pickle

import pytest
from machines import MIB
from torch_runs import Training, check_device

TOKENS, LENGTH, WIDTH, HEADS, VOCABULARY = 8 * 256, 256, 256, 4, 32768


def test_a_transformers_peaks_are_pytorchs_in_every_step(machine):
    run = Training(machine, "transformer")
    run.check_peaks()
    assert run.profile.gpu["peak_at"]["layer"] == "Transformer.loss"


def test_a_transformers_layers_have_the_bytes_of_their_shapes(machine):
    run = Training(machine, "transformer")
    run.check_state("Transformer")
    up, attention = (run.profile.layer(f"Transformer.blocks.1.{name}")["max"] for name in ("up", "attention"))
    assert up["weight"] == (4 + 2) * (WIDTH + 1) * 4 * WIDTH  # with autocast's copy
    assert up["activation"] == 2 * TOKENS * (WIDTH + 4 * WIDTH)  # its input's copy, and its output
    assert 2 * TOKENS * WIDTH <= attention["activation"] < 2 * TOKENS * HEADS * LENGTH  # a fused kernel keeps no scores


def test_the_devices_figure_is_cudarts_and_nvmls(machine):
    run = Training(machine, "transformer")
    check_device(machine, run.profile, run.facts)
    assert "nvml_error" not in run.facts
    gpu, nvml = run.profile.gpu, run.facts["nvml"]
    assert gpu["limit_bytes"] - gpu["last_charged_bytes"] == pytest.approx(nvml["free"], abs=machine.slack)
    (own,) = [metric for metric in run.profile.rank["metrics"] if metric["name"] == "memory.process"]
    if nvml["process"] is None:
        assert own["unavailable"]
    else:
        assert own["windows"]["run"]["max"] == pytest.approx(nvml["process"], abs=machine.slack)


def test_the_job_allocates_and_computes_the_same_without_layermem(machine):
    run, bare = Training(machine, "transformer"), Training(machine, "transformer", bare=True)
    for counter in ("requested_bytes.all.peak", "requested_bytes.all.current", "allocation.all.allocated"):
        assert [stats[counter] for stats in run.steps] == [stats[counter] for stats in bare.steps]
    ours, theirs = ([step["loss"] for step in each.facts["steps"]] for each in (run, bare))
    assert all(map(math.isfinite, ours))
    assert ours == pytest.approx(theirs, rel=0.01)  # attention's backward adds in no fixed order
    assert run.facts["free"] == pytest.approx(bare.facts["free"], abs=machine.slack)


def test_no_activation_outlives_training(machine):
    run = Training(machine, "transformer")
    layers = run.profile.gpu["layers"]
    roles = {"activation", "activation_gradient"}
    assert {layer["name"]: layer["live"] for layer in layers if roles & set(layer["live"])} == {}


def test_what_pytorch_keeps_for_cublas_is_workspace_from_its_birth(machine):
    run = Training(machine, "dense")
    run.check_peaks()
    assert run.facts["workspaces"] > 2 * 8 * MIB  # the other stream's, backward's, and cuBLASLt's
    assert run.profile.layer("(cuBLAS)")["max"] == {"workspace": run.facts["workspaces"]}
    for layer in run.profile.gpu["layers"]:
        assert all(layer["max"].get(role, 0) < MIB for role in ("activation", "activation_gradient", "other"))


def test_a_resnets_peaks_include_the_trials_of_cudnn_benchmark(machine):
    pytest.importorskip("torchvision", reason="there is no torchvision")
    run = Training(machine, "resnet")
    run.check_peaks()
    run.check_state("ResNet", roles=("gradient", "optimizer_state"))  # a norm's weights include its buffers
    assert run.profile.layer("ResNet.conv1")["max"]["activation"] >= 4 * 8 * 64 * 112 * 112


def test_a_fatal_lack_of_memory_is_named_with_its_layer_and_holders(machine):
    run = Training(machine, "out_of_memory", status=1)
    assert "torch.OutOfMemoryError" in (run.folder / "commands.log").read_text()
    rank, logits = run.profile.rank, 2 * 128 * LENGTH * VOCABULARY
    (failure,) = rank["failures"]
    assert rank["state"] == "out_of_memory"
    assert failure["recovered"] is False
    assert failure["cause"] == "full"
    assert [failure[key] for key in ("step", "layer", "phase", "bytes")] == [3, "Transformer.head", "forward", logits]
    assert failure["live_bytes"] == run.facts["at_failure"]["requested_bytes.all.current"]
    assert (failure["holders"][0]["layer"], failure["holders"][0]["bytes"]) == ("ballast", run.facts["ballast"])
    assert "ran out of memory in step 3, forward of Transformer.head" in run.profile.text
    trace = pickle.loads((run.folder / "snapshot.pickle").read_bytes())["device_traces"][0]
    assert [entry["size"] for entry in trace if entry["action"] == "oom"] == [logits]


@pytest.mark.parametrize("options", [(), ("--cupti",)], ids=["default", "cupti"])
def test_torch_profiler_runs_beside_it(machine, options):
    run = Training(machine, "profiled", *options)
    assert run.facts["updates"] == run.profile.rank["steps"] == len(run.steps)
    assert run.profile.gpu["reserved_peak_bytes"] == run.most("reserved_bytes")
    run.check_state("Transformer")
    if not options:
        run.check_peaks()


def test_torch_profiler_still_sees_the_kernels(gpu):
    run = Training(gpu, "profiled")
    assert run.facts["kernels"] > 50 * len(run.steps)


def test_ddps_buckets_are_each_modules_communication(machine):
    run = Training(machine, "ddp")
    run.check_peaks()
    run.check_state("Transformer", roles=("weight", "gradient", "optimizer_state", "communication"))


def test_with_cupti_nccls_memory_is_followed(machine):
    run = Training(machine, "ddp", "--cupti")
    marks, gpu = run.profile.marks(), run.profile.gpu
    assert 0 < marks["connected"] - marks["alone"] <= run.facts["taken_to_connect"]
    outside = gpu["reading"]["outside_framework_bytes"]
    assert 0 < gpu["peak_bytes"] - run.most("requested_bytes") <= outside
    assert (gpu["reserved_peak_bytes"], run.profile.faults) == (run.most("reserved_bytes"), {})


def test_fsdp2s_shards_are_weights_and_what_it_gathers_is_communication(machine):
    run = Training(machine, "fsdp2")
    run.check_peaks()
    run.check_state("Transformer")
    assert run.profile.layer("Transformer.blocks.1.up")["max"]["communication"] >= 2 * (WIDTH + 1) * 4 * WIDTH


def test_a_data_loader_with_pinned_memory_changes_no_peak(machine):
    run = Training(machine, "loader")
    run.check_peaks()
    run.check_state("Sequential")


@pytest.mark.parametrize("options", [(), ("--cupti",)], ids=["default", "cupti"])
def test_a_data_loaders_pinned_memory_is_what_pytorch_took(machine, options):
    run = Training(machine, "loader", *options)
    pinned = run.profile.spaces.get("pinned", {})
    taken = run.facts["pinned"]["allocated_bytes.current"]  # it gives none back
    assert taken >= 4 * MIB  # a batch of 3 MiB is rounded up
    assert (pinned.get("reserved_peak_bytes") or pinned.get("peak_bytes")) == pytest.approx(taken, abs=MIB)
