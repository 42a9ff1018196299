"""The job runs on, and the report says what is missing."""

import pytest
from machines import CONTEXT, CUPTI, MIB, STAND_INS, Machine, naming_cupti

HOLDER = "Nsight or torch.profiler," if CUPTI.endswith("12") else "Another Profiler"  # only CUDA 13 names it


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"STAND_IN_CUPTI": "taken"}, f"{HOLDER} has CUPTI's one subscription"),
        ({"STAND_IN_CUPTI": "broken"}, "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES"),
        ({"LAYERMEM_CUPTI_LIBRARY": "missing.so"}, "missing.so, cannot be loaded"),
        ({"LAYERMEM_CUPTI_LIBRARY": "libm.so.6"}, "libm.so.6, cannot be loaded as CUPTI"),
        ({"LAYERMEM_CUPTI": "0"}, "CUPTI is switched off"),
    ],
)
def test_without_cupti_the_devices_figure_remains_and_no_zero_is_shown(stand_in, variables, cause):
    profile = stand_in.profile("driver_scenes", "phases", env=variables)
    (notice,) = profile.notices
    assert cause in notice
    assert notice in " ".join(profile.text.split())
    gpu = profile.gpu
    assert (gpu["peak_bytes"], gpu["live_bytes"], gpu["reading"]["used_bytes"]) == (None, None, None)
    assert gpu["reading"]["charged_bytes"] == gpu["untracked_bytes"] == CONTEXT + 40 * MIB
    assert " 0 B" not in profile.text


def test_the_option_leaves_the_subscription_free(stand_in):
    stand_in.run("layermem", "run", "--no-cupti", "--", "driver_scenes", "phases")
    assert "subscribed" not in stand_in.log()


def test_the_source_can_be_switched_off(stand_in):
    profile = stand_in.profile("layermem", "run", "--", "driver_scenes", "phases", env={"LAYERMEM_CUDA": "0"})
    assert "cuda:0" not in profile.spaces
    assert "subscribed" not in stand_in.log()


def test_a_refused_callback_is_named_and_the_rest_work(stand_in):
    profile = stand_in.profile("driver_scenes", "phases", env={"STAND_IN_CUPTI": "cuMemCreate"})
    assert profile.notices == ["GPU figures may be wrong, because CUPTI refused to report cuMemCreate"]
    assert profile.gpu["peak_bytes"] == 40 * MIB


def test_a_block_older_than_the_source_is_an_unknown_free(machine):
    profile = machine.profile("driver_scenes", "late")
    assert (profile.gpu["live_bytes"], profile.faults) == (2 * MIB, {"unknown_frees": 1})
    assert "before the first recording" in profile.notices[0]


def test_under_run_no_block_is_older_than_the_source(machine):
    profile = machine.profile("layermem", "run", "--", "driver_scenes", "late")
    assert (profile.marks(), profile.faults, profile.notices) == ({"before the free": 10 * MIB}, {}, [])


def test_beside_the_malloc_source_its_own_tables_are_not_counted(machine):
    profile = machine.profile("layermem", "run", "--malloc", "--min-block=0", "--", "driver_scenes", "threads")
    assert profile.layer("thread4")["max"] == {"workspace": 4 * MIB}
    assert (profile.gpu["live_bytes"], profile.spaces["host"]["sources"]) == (0, ["malloc"])


def test_with_no_driver_a_cuda_program_runs_on_and_is_told_so(no_driver):
    profile = no_driver.profile("runtime_calls_shared")
    assert profile.output.startswith("plain 35\n")  # cudaErrorInsufficientDriver
    assert "there is no NVIDIA driver" in profile.notices[0]
    assert not any("cuda" in name for name in profile.spaces)


def test_with_no_driver_other_programs_hear_of_it_only_if_they_asked(no_driver):
    assert no_driver.profile("layermem", "run", "--", "runtime_calls_static").notices == []
    assert (
        "no NVIDIA driver" in no_driver.profile("layermem", "run", "--cupti", "--", "runtime_calls_static").notices[0]
    )


@pytest.mark.usefixtures("stand_in", "no_driver")
def test_the_real_cupti_refuses_a_driver_that_is_not_real():
    profile = Machine(["driver"]).profile("driver_scenes", "phases", env={"LAYERMEM_CUPTI_LIBRARY": naming_cupti()})
    assert "CUPTI refused to start, with CUPTI_ERROR_" in profile.notices[0]
    assert profile.gpu["peak_bytes"] is None


def test_cupti_is_kept_from_a_stub_driver(stand_in):
    stub = {"STAND_IN_DRIVER": "stub", "LAYERMEM_CUPTI": "1"}
    assert "is a stub" in stand_in.profile("driver_scenes", "phases", env=stub).notices[0]
    assert "is a stub" in stand_in.run("layermem", "doctor", env=stub).stdout
    assert "subscribed" not in stand_in.log()


@pytest.mark.skipif(CUPTI.endswith("12"), reason="the stand-in is for CUDA 12")
def test_cupti_is_kept_from_an_older_driver(stand_in):
    profile = stand_in.profile("driver_scenes", "phases", env={"STAND_IN_DRIVER": "12080"})
    assert "subscribed" not in stand_in.log()
    assert "is not followed" in profile.notices[0]
    assert profile.gpu["untracked_bytes"] == CONTEXT + 40 * MIB


def test_nvtx_ranges_are_named_after_layers_and_phases_if_asked_for(stand_in):
    tool = {"NVTX_INJECTION64_PATH": str(STAND_INS / "nvtx/libtool.so.0")}
    stand_in.run("layermem", "run", "--", "driver_scenes", "phases", env=tool)
    stand_in.run("layermem", "run", "--nvtx", "--", "driver_scenes", "phases", env=tool)
    ranges = [line for line in stand_in.log() if line.startswith(("push", "pop"))]
    assert ranges == ["push net forward", "push net.conv forward", "pop", "pop", "push net.conv backward", "pop"]


def test_doctor_checks_each_way(machine):
    output = machine.run("layermem", "doctor").stdout
    assert "its own figure works" in output
    assert "WRONG" not in output
    assert output.count("works: saw") >= 8


@pytest.mark.parametrize(
    ("mode", "words"), [("cuMemAllocManaged", "managed         WRONG: saw 0 of 8388608"), ("taken", HOLDER)]
)
def test_doctor_says_what_does_not_work(stand_in, mode, words):
    assert words in stand_in.run("layermem", "doctor", status=2, env={"STAND_IN_CUPTI": mode}).stdout


def test_doctor_without_a_driver(no_driver):
    assert "there is no NVIDIA driver" in no_driver.run("layermem", "doctor").stdout
