"""The GPU's monitors: on the stand-in NVML, whose figures are files, and on a GPU against nvidia-smi."""

import re
import sys
from pathlib import Path

import pytest
from machines import CONTEXT, MIB, ROOT, Machine

UUID = "5717d100-0000-0000-0000-0000000000"


@pytest.fixture
def nvml(stand_in):
    """GPU n is at 40 + n degrees, and its counter starts at 1,000 n joules."""
    for index in range(4):
        figures = {"utilization": 70, "memory": 30, "temperature": 40 + index, "milliwatts": 100_000, "used": 7 * MIB}
        Path(f"nvml/{index}").mkdir(parents=True)
        for name, value in {**figures, "millijoules": 1_000_000 * index}.items():
            Path(f"nvml/{index}/{name}").write_text(str(value))
    stand_in.env |= {"STAND_IN_NVML": "nvml", "LAYERMEM_POWERCAP": "none"}
    return stand_in


def play(machine, *words, energy=True, env=None):
    profile = machine.profile("layermem", "run", *["--energy"] * energy, "--", "driver_script", *words, env=env)
    profile.metrics = {each["name"]: each for each in profile.rank["metrics"] if each["device"] == "cuda:0"}
    profile.energy = profile.rank["energy"]
    return profile


def has_used(joules, index=0):
    return f"put={1000 * (1000 * index + joules)}:nvml/{index}/millijoules"


def mean(profile, name, window="run"):
    return profile.metrics[name]["windows"][window]["mean"]


def test_each_step_has_its_peak_and_its_failures(machine):
    words = ["use=0", "begin=epoch", "take=64", "give", "step", "take=16", "refuse", "step", "memory", "step"]
    profile = play(machine, *words, energy=False)
    active = profile.metrics["max_active"]
    assert active["windows"]["step"]["series"] == [64 * MIB, 16 * MIB, 16 * MIB]
    assert active["windows"]["epoch"]["share_of_capacity"] == pytest.approx(64 * MIB / active["capacity"])
    assert active["capacity"] == int(profile.output.split()[1])
    assert profile.metrics["num_ooms"]["windows"]["step"]["series"] == [0, 1, 0]
    assert "1 out-of-memory error" in profile.text


def test_use_temperature_and_power_are_read_and_what_is_missing_says_why(nvml):
    profile = play(nvml, "use=0", "step", "put=90:nvml/0/utilization", "sleep=150", "step", energy=False)
    assert profile.metrics["utilization.gpu"]["windows"]["step"]["series"] == [70, 90]
    means = [mean(profile, name) for name in ("utilization.memory", "temperature.gpu", "power.draw", "memory.process")]
    assert means == [30, 40, 100, 7 * MIB]
    fan = profile.metrics["fan.speed"]
    assert (fan["windows"]["run"], fan["unavailable"]) == (None, "NVML does not support it on this GPU")
    assert (profile.rank["target"], profile.rank["versions"]["nvidia_driver"]) == ("stand-in-4gb", "580.1")
    assert profile.energy is None


@pytest.mark.parametrize("visible", ["3,1", f"GPU-{UUID}03,1", "1,3", "nonsense"])
def test_a_device_is_matched_by_its_uuid_whatever_the_list_says(nvml, visible):
    env = {"CUDA_VISIBLE_DEVICES": visible, "STAND_IN_UUIDS": "03 01"}
    profile = play(nvml, "use=0", "step", has_used(5, 3), has_used(700, 1), "step", env=env)
    (device,) = profile.energy["run"]["devices"]
    assert (device["device"], device["device_id"], device["joules"]) == ("cuda:0", f"GPU-{UUID}03", 5)
    assert (mean(profile, "temperature.gpu"), profile.rank["energy_unavailable"].count("GPU")) == (43, 0)


def test_energy_counts_from_before_the_context_is_made(nvml):
    profile = play(nvml, "start", has_used(2), has_used(50, 1), "step", "use=0", has_used(5), "step")
    assert profile.metrics["energy.gpu"]["windows"]["step"]["series"] == [2, 3]
    assert profile.energy["run"]["joules"] == 5


def test_a_mig_instance_has_no_figure_of_the_whole_gpu(nvml):
    env = {"CUDA_VISIBLE_DEVICES": f"MIG-{UUID}f2", "STAND_IN_UUIDS": "f2"}
    profile = play(nvml, "start", "use=0", "take=8", has_used(5, 2), "step", env=env)
    assert (profile.energy, profile.gpu["peak_bytes"]) == (None, 8 * MIB)
    assert "MIG" in profile.rank["energy_unavailable"]
    assert "MIG" in profile.metrics["utilization.gpu"]["unavailable"]


def test_in_a_container_the_processs_own_use_is_unavailable(nvml):
    profile = play(nvml, "put=1:nvml/0/pid", "use=0", "step")
    own = profile.metrics["memory.process"]
    assert own["windows"]["run"] is None
    assert "container" in own["unavailable"]


def test_without_a_counter_power_is_integrated(nvml):
    Path("nvml/0/millijoules").unlink()
    profile = play(nvml, "use=0", "begin=ten", "sleep=10000", "end=ten")
    ten = profile.energy["ten"]
    assert ten["joules"] == pytest.approx(1000, 0.1)
    assert ten["watts"] == pytest.approx(100, 0.02)
    assert ten["integrated"] is True
    assert "integrated from power" in profile.text


def test_power_is_integrated_between_the_edges_too(nvml):
    Path("nvml/0/millijoules").unlink()
    surge = ["put=300000:nvml/0/milliwatts", "sleep=1500", "put=100000:nvml/0/milliwatts"]
    assert 200 < play(nvml, "use=0", "begin=surge", *surge, "end=surge").energy["surge"]["watts"] < 301


def test_a_window_shorter_than_the_counters_update_is_marked(nvml):
    profile = play(nvml, "use=0", "begin=long", "sleep=150", has_used(9), "begin=brief", "end=brief")
    assert [profile.energy[name]["short_windows"] for name in ("long", "brief")] == [0, 1]
    assert (profile.energy["long"]["joules"], profile.energy["brief"]["joules"]) == (9, None)


def test_slow_readings_back_off_and_the_last_is_still_taken(nvml):
    """Two readings of 0.3 s are paid for by half a minute."""
    steps = ["step", "sleep=100"] * 8
    profile = play(nvml, "use=0", *steps, "take=64", "stop", energy=False, env={"STAND_IN_READING_MS": "300"})
    assert [nvml.log().count(f"read {name}") for name in ("memory", "processes")] == [2 + 1, 2]
    assert (profile.gpu["last_charged_bytes"], profile.rank["steps"]) == (CONTEXT + 64 * MIB, 8)
    assert profile.metrics["memory.process"]["windows"]["step"]["series"] == [7 * MIB] * 8


def test_a_slow_energy_counter_still_gives_each_window_its_joules(nvml):
    windows = [word for joules in (1, 3, 6, 10) for word in (has_used(joules), "step")]
    profile = play(nvml, "start", "use=0", *windows, env={"STAND_IN_READING_MS": "110", "CUDA_VISIBLE_DEVICES": "0"})
    assert profile.metrics["energy.gpu"]["windows"]["step"]["series"] == [1, 2, 3, 4]


def test_a_gpu_that_is_lost_keeps_what_was_read(nvml):
    profile = play(nvml, "use=0", "step", has_used(4), "step", "put=-15:nvml/0/millijoules", "step")
    assert profile.metrics["energy.gpu"]["windows"]["step"]["series"][1:] == [4, None]
    assert "error 15" in profile.rank["energy_unavailable"]


def test_an_nvml_that_does_not_start_is_named(nvml):
    Path("nvml/init").write_text("-18")
    profile = play(nvml, "use=0", "step")
    assert profile.energy is None
    assert "NVML does not start: error 18" in profile.text


@pytest.mark.usefixtures("stand_in", "no_driver")
def test_without_nvml_the_memory_figures_remain():
    profile = play(Machine(["driver", "cupti"]), "use=0", "take=8", "step", env={"LAYERMEM_POWERCAP": "none"})
    assert (profile.energy, profile.metrics["max_active"]["windows"]["step"]["max"]) == (None, 8 * MIB)
    assert "there is no NVML" in profile.rank["energy_unavailable"]
    assert profile.metrics["temperature.gpu"]["windows"]["run"] is None


def test_doctor_says_which_devices_energy_can_be_read(nvml):
    Path("nvml/0/millijoules").unlink()
    lines = nvml.run("layermem", "doctor").stdout.splitlines()
    assert "--energy  cuda:0 works: 100 W" in lines
    assert "--energy  cpu is unavailable: none/intel-rapl has no RAPL package" in lines


def beside_zeus(machine, *arguments):
    pytest.importorskip("zeus", reason="there is no Zeus")
    profile = machine.profile(sys.executable, ROOT / "tests/cuda/programs/beside_zeus.py", *arguments)
    ours = {(name, each["kind"]): each["joules"] for name in "ab" for each in profile.rank["energy"][name]["devices"]}
    return ours, {(name, kind): float(joules) for name, kind, joules in map(str.split, profile.output.splitlines())}


def test_zeus_reads_the_same_joules(nvml):
    nvml.env |= {"CUDA_VISIBLE_DEVICES": "1", "LAYERMEM_POWERCAP": "tree"}
    ours, zeus = beside_zeus(nvml, "stand_in")
    assert ours == pytest.approx(zeus)
    assert [zeus[name, kind] for name in "ab" for kind in ("gpu", "cpu", "dram")] == pytest.approx(
        [30, 3, 0.3, 60, 6, 0.6]
    )


def test_on_a_gpu_zeus_reads_nearly_the_same_joules(gpu):
    gpu.env["CUDA_VISIBLE_DEVICES"] = "0"
    ours, zeus = beside_zeus(gpu, "gpu")
    assert [ours[name, "gpu"] for name in "ab"] == pytest.approx([zeus[name, "gpu"] for name in "ab"], rel=0.1)


def test_on_a_gpu_the_figures_agree_with_nvidia_smi_and_with_each_other(gpu):
    profile = play(gpu, "use=0", "take=256", "fill=1500", "step", "begin=busy", *["fill=200", "step"] * 15, "end=busy")
    query = ["--query-gpu=name,temperature.gpu,power.limit", "--format=csv,noheader,nounits"]
    listed = gpu.run("nvidia-smi", f"--id={profile.metrics['temperature.gpu']['device_id']}", *query).stdout
    name, temperature, limit = listed.strip().split(", ")
    assert profile.rank["hardware"]["gpu"] == name
    assert set(profile.rank["target"].split("-")) <= set(re.split("[ -]", name.lower()))
    assert mean(profile, "temperature.gpu", "busy") == pytest.approx(float(temperature), abs=15)
    assert 50 <= mean(profile, "utilization.gpu", "busy") <= 100
    assert 10 < mean(profile, "power.draw", "busy") < 1.2 * float(limit)
    (device,) = [each for each in profile.energy["busy"]["devices"] if each["kind"] == "gpu"]
    assert device["watts"] == pytest.approx(mean(profile, "power.draw", "busy"), rel=0.25)
