"""A CUDA build of PyTorch, against its own memory_stats(). On the stand-ins too, the allocator is the real one."""

import json
import os
import sys
from pathlib import Path

import pytest
from machines import CUPTI, MIB, STAND_INS, Profile, real_devices
from torch_runs import LAYERMEM, PROGRAMS, SECONDS, check_device, under_pytorch

SCENES = [sys.executable, PROGRAMS / "torch_scenes.py"]
WEIGHT, OUTPUT = 4 * 1000, 4 * 1000 * 300
settings = pytest.mark.parametrize("setting", ["", "expandable_segments:True"], ids=["fixed", "expandable"])


def play(machine, scene, *options, setting="", run=True, faults=()):
    env = {"PYTORCH_CUDA_ALLOC_CONF": setting, **under_pytorch(machine)}
    command = [*LAYERMEM, "run", *options, "--"] if run else []
    profile = Profile(machine, machine.run(*command, *SCENES, scene, env=env, seconds=SECONDS).stdout)
    facts = json.loads(Path("facts.json").read_text())
    assert set(profile.faults) == set(faults)
    return profile, facts, facts["stats"][0]


def check_peaks(space, stats):
    assert space["peak_bytes"] == stats["requested_bytes.all.peak"] > 0
    assert space["reserved_peak_bytes"] == stats["reserved_bytes.all.peak"]


@settings
def test_tensors_are_blocks_and_segments_are_reserved(machine, setting):
    profile, facts, stats = play(machine, "plain", setting=setting)
    check_peaks(profile.gpu, stats)
    assert (profile.gpu["sources"], profile.rank["steps"]) == (["torch"], 3)
    assert facts["backward_thread"] != "MainThread"
    for name in ("Sequential.0", "Sequential.1"):
        most, phases = profile.layer(name)["max"], profile.layer(name)["phases"]
        assert [most[role] for role in ("weight", "gradient", "optimizer_state")] == [WEIGHT, WEIGHT, 2 * WEIGHT]
        assert (most["activation"], phases["backward"]["calls"]) == (OUTPUT, 3)
    assert profile.layer("Sequential.1")["max"]["activation_gradient"] >= OUTPUT
    assert "--cupti follows it" in profile.notices[0]
    check_device(machine, profile, facts)


def test_cuptis_subscription_is_left_free(stand_in):
    play(stand_in, "rounded")
    assert "initialised" in stand_in.log()
    assert "subscribed" not in stand_in.log()


@settings
def test_with_cupti_nothing_counts_twice(machine, setting):
    profile, facts, stats = play(machine, "plain", "--cupti", setting=setting)
    assert (sorted(profile.gpu["sources"]), profile.notices) == (["cupti", "torch"], [])
    check_peaks(profile.gpu, stats)
    assert profile.gpu["reading"]["outside_framework_bytes"] == 0  # the scene calls no library that allocates
    check_device(machine, profile, facts)


def test_no_reading_holds_the_gil(stand_in):
    stand_in.env["STAND_IN_READING_MS"] = "0"
    play(stand_in, "phases", "--energy")
    readings = [line for line in stand_in.log() if line.startswith("read ")]
    assert set(readings) == {"read memory", "read processes", "read energy"}
    assert readings.count("read memory") >= 3 * 5


def test_doctor_finds_pips_cupti_and_follows_a_tensor(machine):
    env = under_pytorch(machine)
    if not machine.is_real:
        pips = Path("site/nvidia/stand_in/lib").absolute()  # under its real name, PyTorch would load it too
        pips.mkdir(parents=True)
        (pips / CUPTI).symlink_to(env.pop("LAYERMEM_CUPTI_LIBRARY"))
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(pips.parents[2]), os.environ.get("PYTHONPATH")]))
        env |= {"LD_LIBRARY_PATH": f"{STAND_INS}/driver:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")}
    output = machine.run(*LAYERMEM, "doctor", env=env, seconds=SECONDS).stdout
    assert output.count("works: saw") >= 8
    assert f"works on GPUs: saw a tensor of {8 * MIB + 1} bytes" in output


@pytest.mark.parametrize(("build", "vendor", "module"), [("hip", "AMD", "cuda"), ("xpu", "Intel", "xpu")])
def test_a_build_for_another_makers_gpus_gets_the_hosts_figures_and_one_notice(stand_in, build, vendor, module):
    """By imitation. Under ROCm, as here, tensors are on `cuda` devices, but there is no driver of NVIDIA's to read."""
    env = {**under_pytorch(stand_in), "LAYERMEM_CUDA": "0"}
    result = stand_in.run(sys.executable, PROGRAMS / "other_gpus.py", build, env=env, seconds=SECONDS)
    profile = Profile(stand_in, result.stdout)
    (notice,) = profile.notices
    assert f"{vendor}'s GPUs" in notice
    assert f"torch.{module}.memory._record_memory_history()" in notice
    assert result.stderr.splitlines() == [f"layermem: {notice}"]
    assert (list(profile.spaces), profile.faults, profile.rank["steps"]) == (["host"], {}, 2)
    held = {layer["name"]: layer["max"].get("weight") for layer in profile.spaces["host"]["layers"]}
    assert (held["Model.on_host"], held.get("Model.on_gpu")) == (WEIGHT, None)
    assert f"is built for another maker's GPUs: {notice}" in result.stdout


def test_convolutions_under_autocast(machine):
    profile, _, stats = play(machine, "convolutions")
    check_peaks(profile.gpu, stats)
    assert profile.layer("Sequential.3")["max"]["activation"] >= 2 * 32 * 64 * 60 * 60
    assert profile.layer("Sequential.3")["live"]["optimizer_state"] == 2 * 4 * (64 * 64 * 9 + 64)


def test_recomputation_is_found_on_the_autograd_thread(machine):
    profile, _, stats = play(machine, "checkpointed")
    check_peaks(profile.gpu, stats)
    assert profile.layer("Checkpointed.0")["phases"]["recompute"]["calls"] == 3


def test_blocks_and_failed_requests_have_their_lines(machine):
    profile, _, _ = play(machine, "sited")
    source = (PROGRAMS / "torch_scenes.py").read_text().splitlines()

    def made(entry):
        assert entry["site"] == entry["own_site"]
        return entry["operator"], source[entry["site"]["line"] - 1].strip()

    large = [entry for entry in profile.gpu["blocks_live"] if entry["bytes"] == OUTPUT]
    assert [(entry["dtype"], entry["shape"]) for entry in large] == [("float32", [300, 1000])] * 3
    assert sorted(map(made, large)) == [
        ("aten::exp", "kept.extend([model, batch, batch.exp()])"),
        ("aten::mul", "y = (x.to(self.weight.device) * self.weight).tanh()"),  # on autograd's thread
        ("aten::ones", 'batch = torch.ones(BATCH, WIDTH, device="cuda", requires_grad=True)'),
    ]
    assert list(map(made, profile.rank["failures"])) == [
        ("aten::empty", 'return torch.empty(size, dtype=torch.uint8, device="cuda")')
    ]


def test_a_graph_may_pass_between_the_host_and_a_device(machine):
    profile, _, stats = play(machine, "mixed")
    check_peaks(profile.gpu, stats)
    for index, space in enumerate(["host", "cuda:0"] * 2):
        assert profile.layer(f"Sequential.{index}", space)["max"]["gradient"] == WEIGHT


def test_each_device_has_its_own_peak(machine):
    if machine.is_real and real_devices() < 2:
        pytest.skip("there is only one GPU")
    profile, facts, _ = play(machine, "two_devices")
    for device in (0, 1):
        check_peaks(profile.spaces[f"cuda:{device}"], facts["stats"][device])
    assert profile.layer("Sequential.1", "cuda:1")["max"]["gradient"] == WEIGHT


@settings
def test_a_later_profile_takes_over_what_the_allocator_holds(machine, setting):
    profile, _, stats = play(machine, "late", setting=setting, run=False)
    check_peaks(profile.gpu, stats)
    assert profile.layer("Sequential.0")["live"] == {
        "weight": WEIGHT,
        "gradient": WEIGHT,
        "optimizer_state": 2 * WEIGHT,
    }


@settings
@pytest.mark.parametrize("option", ["--no-cupti", "--cupti"])
def test_an_emptied_cache_is_no_longer_reserved(machine, setting, option):
    profile, _, stats = play(machine, "emptied", option, setting=setting)
    check_peaks(profile.gpu, stats)
    assert (profile.layer("large")["max_bytes"], profile.gpu["live_bytes"]) == (100 * MIB, 30 * MIB)
    assert profile.gpu["cached_bytes"] == stats["reserved_bytes.all.current"] - 30 * MIB


def test_rounding_is_given_beside_the_requested_bytes(machine):
    profile, _, _ = play(machine, "rounded")
    assert (profile.gpu["peak_bytes"], profile.gpu["allocator"]["rounding_bytes"]) == (1 + 513, 511 + 511)


def test_a_block_that_another_stream_uses_stays_live(machine):
    profile, _, _ = play(machine, "other_stream")
    assert profile.marks() == {"deleted": 30 * MIB, "finished": 0}


@pytest.mark.parametrize("option", ["--no-cupti", "--cupti"])
def test_retries_are_counted_and_a_refusal_is_named(machine, option):
    profile, facts, stats = play(machine, "full", option)
    figures = profile.gpu["allocator"]
    assert (figures["retries"], figures["out_of_memory_events"]) == (stats["num_alloc_retries"], 1)
    assert figures["retries"] >= 1
    last = profile.rank["failures"][-1]
    assert (last["layer"], last["space"]) == ("refused", "cuda:0")
    assert 0 <= last["bytes"] - facts["refused"] < 512
    assert (last["cause"], last["limit"]["kind"], profile.rank["state"]) == ("full", "device", "finished")
    assert profile.gpu["limit_bytes"] == facts["capacity"]
    assert option == "--cupti" or len(profile.rank["failures"]) == 1


def test_a_tensor_in_the_middle_of_a_segment_fragments_the_device(machine):
    profile, facts, _ = play(machine, "fragments")
    last = profile.rank["failures"][-1]
    assert (last["cause"], last["largest_hole_bytes"]) == ("fragmented", facts["hole"])
    assert [(pin["layer"], pin["bytes"]) for pin in last["pinned_by"]] == [("pin", 16 * MIB)]


def test_cuda_malloc_async_gets_a_notice_and_no_zeros(machine):
    profile, _, _ = play(machine, "plain", setting="backend:cudaMallocAsync", faults=["unseen_declarations"])
    assert any("cudaMallocAsync allocator" in notice and "--cupti" in notice for notice in profile.notices)
    assert profile.gpu["peak_bytes"] is None


def test_cuda_malloc_async_is_followed_through_cupti(machine):
    profile, _, _ = play(machine, "plain", "--cupti", setting="backend:cudaMallocAsync")
    most = profile.layer("Sequential.0")["max"]
    assert (most["weight"], most["gradient"], most["activation"]) == (WEIGHT, WEIGHT, OUTPUT)
