"""A GPU block's site is the code that called CUDA."""

import shutil
from pathlib import Path

import pytest
from machines import MIB

UNIT = 2 * MIB
LIBRARY = """int make(int (*allocate)(void*, unsigned long), unsigned long bytes) {
  unsigned long long address;
  return allocate(&address, bytes);
}"""


def place(entry):
    return Path(entry["site"]["file"]).name, entry["site"]["function"].removeprefix("(anonymous namespace)::")


def check_callers(machine, program):
    profile = machine.profile(program)
    found = {each["bytes"]: place(each) for each in profile.gpu["blocks_live"] if each["bytes"] % UNIT == 0}
    for number, function in enumerate(["before_recording", "by_runtime", "by_driver"], 1):
        assert found[number * UNIT] == (program, function)
    assert [place(failure) for failure in profile.rank["failures"]] == [(program, "too_much")]


def test_the_site_is_the_caller_of_the_driver_or_a_shared_cudart(machine):
    check_callers(machine, "cuda_callers_shared")


def test_a_runtime_inside_the_program_is_passed_over(stand_in):
    check_callers(stand_in, "cuda_callers_built_in")


def test_a_static_cudart_is_passed_over_on_a_gpu(gpu):
    check_callers(gpu, "cuda_callers_static")


def test_a_library_at_the_address_of_an_unloaded_one_has_its_own_name(stand_in):
    Path("make.c").write_text(LIBRARY)
    stand_in.run("cc", "-shared", "-fPIC", "make.c", "-o", "liba.so")
    shutil.copy("liba.so", "libb.so")
    profile = stand_in.profile("cuda_callers_shared", "./liba.so", "./libb.so")
    if len(set(profile.output.split())) != 1:
        pytest.skip("the loader did not use the address again")
    assert [place(each) for each in profile.gpu["blocks_live"][:2]] == [("libb.so", "make"), ("liba.so", "make")]


def test_no_sites_leaves_them_out_and_asks_nothing_of_cudart(stand_in):
    profile = stand_in.profile("cuda_callers_shared", env={"LAYERMEM_SITES": "0"})
    assert [each["site"] for each in profile.gpu["blocks_live"]] == [None] * 3
    assert not [line for line in stand_in.log() if line.startswith("enabled 2 ")]
