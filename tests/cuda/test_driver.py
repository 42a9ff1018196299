"""Each of the driver's calls, seen through CUPTI."""

import pytest
from machines import CONTEXT, CUPTI, MIB, real_devices

SIZE = 8 * MIB
SPACES = {
    "plain": "cuda:0",
    "pitched": "cuda:0",
    "managed": "managed",
    "alloc_host": "pinned",
    "host_alloc": "pinned",
    "registered": "pinned",
    "registered_v1": "pinned",
    "stream_ordered": "cuda:0",
    "stream_ordered_plain_free": "cuda:0",
    "pool": "cuda:0",
    "default_pool": "cuda:0",
    "current_pool": "cuda:0",
    "virtual": "cuda:0",
    "virtual_host": "pinned",
    "array": "cuda:0",
    "array_3d": "cuda:0",
    "mipmap": "cuda:0",
}
if not CUPTI.endswith("12"):
    SPACES |= {"default_host_pool": "pinned", "current_managed_pool": "managed", "current_device_pool": "cuda:0"}
SCENES = [
    "reuse",
    "threads",
    "nccl",
    "mappings",
    "capture",
    "capture_into_graph",
    "nodes",
    "contexts",
    "devices",
    "driver_pool",
]
# From cupti_driver_cbid.h. The calls that end contexts are seen through a resource callback instead.
IDS = {243, 244, 371, 598, 599, 611, 612, 245, 600, 601, 294, 39, 38, 379, 301, 302, 549, 565, 550, 551, 552, 272, 274}
IDS |= {347, 89, 349, 638, 639, 712, 723, 539, 540, 720, 721, 497, 498}
both_streams = pytest.mark.parametrize("form", ["", "_per_thread"])


def expected_bytes(way, output):
    if way == "pitched":
        return int(output) * (SIZE // 1000)
    return SIZE + SIZE // 4 + SIZE // 16 if way == "mipmap" else SIZE


def scene(machine, name, form=""):
    profile = machine.profile(f"driver_scenes{form}", name)
    assert profile.faults == {}
    return profile


@pytest.mark.parametrize(
    ("way", "form"), [*((way, "") for way in SPACES), ("stream_ordered", "_per_thread"), ("pool", "_per_thread")]
)
def test_a_block_is_charged_to_the_layer_that_made_it(machine, way, form):
    profile = machine.profile(f"driver_ways{form}", way, SIZE)
    if machine.is_real and profile.output == "error 801\n":
        pytest.skip("the driver does not support this way")
    space = profile.spaces[SPACES[way]]
    assert profile.layer("user", SPACES[way])["max"] == {"activation": expected_bytes(way, profile.output)}
    assert (space["sources"], space["live_bytes"], profile.faults) == (["cupti"], 0, {})
    assert sum(each["peak_bytes"] for each in profile.spaces.values()) == space["peak_bytes"]
    assert ["estimated" in notice for notice in profile.notices] == [True] * (way in ("array", "array_3d", "mipmap"))


@pytest.mark.parametrize("way", SPACES)
def test_a_free_that_fails_frees_nothing(stand_in, way):
    profile = stand_in.profile("driver_ways", way, SIZE, "refuse")
    size = expected_bytes(way, profile.output)
    assert profile.marks(SPACES[way])["held"] == profile.layer("user", SPACES[way])["max_bytes"] == size
    assert (profile.spaces[SPACES[way]]["live_bytes"], profile.faults) == (0, {})


@pytest.mark.parametrize("way", ["plain", "stream_ordered", "pool", "virtual"])
def test_a_failed_allocation_is_named_and_its_error_reaches_the_program(machine, way):
    profile = machine.profile("driver_ways", way, 1 << 40)
    assert profile.output == "error 2\n"
    (failure,) = profile.rank["failures"]
    assert (failure["layer"], failure["space"], failure["bytes"]) == ("user", "cuda:0", 1 << 40)
    assert profile.gpu["peak_bytes"] == 0


def test_a_bad_request_is_no_lack_of_memory(machine):
    profile = machine.profile("driver_ways", "plain", 0)
    assert (profile.output, profile.rank["failures"]) == ("error 1\n", [])


def test_an_address_may_be_reused_before_its_free_returns(stand_in):
    profile = scene(stand_in, "reuse")
    assert (profile.layer("first")["live"], profile.layer("second")["live"]) == ({}, {"activation": 2 * MIB})
    assert profile.gpu["peak_bytes"] == 8 * MIB


def test_threads_keep_their_own_blocks(machine):
    profile = scene(machine, "threads")
    assert [profile.layer(f"thread{n}")["max"] for n in range(1, 5)] == [{"workspace": n * MIB} for n in range(1, 5)]
    assert profile.gpu["live_bytes"] == 0


def test_virtual_memory_lasts_until_the_last_release_in_nccls_order(machine):
    profile = scene(machine, "nccl")
    assert profile.marks() == {"mapped": 4 * MIB, "released once": 4 * MIB, "unmapped": 4 * MIB, "released twice": 0}
    assert profile.layer("nccl")["max"] == {"activation": 4 * MIB}


def test_virtual_memory_counts_once_and_is_declared_by_its_address(machine):
    profile = scene(machine, "mappings")
    assert profile.marks() == {"released": 6 * MIB, "unmapped": 0}
    assert profile.layer("user")["max"] == {"weight": 4 * MIB, "workspace": 2 * MIB}


@both_streams
@pytest.mark.parametrize("name", ["capture", "capture_into_graph"])
def test_captured_allocations_are_kept_apart(machine, name, form):
    profile = scene(machine, name, form)
    assert profile.marks() == {"captured": 8 * MIB, "after": 24 * MIB}
    assert profile.gpu["allocator"] == {"graph_bytes": 6 * MIB}


def test_a_graphs_nodes_are_kept_apart(machine):
    profile = scene(machine, "nodes")
    assert (profile.gpu["allocator"], profile.gpu["peak_bytes"]) == ({"graph_bytes": 12 * MIB}, 0)


def test_a_context_takes_its_blocks_with_it_but_not_virtual_or_pooled_ones(machine):
    profile = scene(machine, "contexts")
    left = {"destroyed": 26, "released by one of two": 26, "released by both": 24, "reset": 24}
    assert profile.marks() == {name: size * MIB for name, size in left.items()}
    for space in ("managed", "pinned"):
        assert (profile.spaces[space]["peak_bytes"], profile.marks(space)["destroyed"]) == (MIB, 0)


def test_each_device_has_its_own_figures(machine):
    if machine.is_real and real_devices() < 2:
        pytest.skip("there is only one GPU")
    profile = scene(machine, "devices")
    assert [profile.spaces[f"cuda:{n}"]["peak_bytes"] for n in (0, 1)] == [2 * MIB, 12 * MIB]
    assert [profile.spaces[f"cuda:{n}"]["reading"]["used_bytes"] for n in (0, 1)] == [2 * MIB, 12 * MIB]


def test_a_librarys_memory_is_shown_beside_the_frameworks_pool(machine):
    profile = scene(machine, "beside_pool")
    assert profile.layer("user")["live"] == {"activation": 80 * MIB}
    assert (profile.gpu["peak_bytes"], profile.gpu["reserved_peak_bytes"]) == (80 * MIB, 256 * MIB)
    reading = profile.gpu["reading"]
    assert [reading[key] // MIB for key in ("used_bytes", "cached_bytes", "outside_framework_bytes")] == [80, 240, 64]
    context = int(profile.output.split()[0])
    assert profile.gpu["untracked_bytes"] == pytest.approx(context, abs=machine.slack)
    assert "used 16.0 MiB · outside the framework 64.0 MiB · cached 240.0 MiB · untracked" in profile.text


def test_what_the_drivers_pool_keeps_is_cached(stand_in):
    gpu = scene(stand_in, "driver_pool").gpu
    assert (gpu["reading"]["used_bytes"], gpu["reading"]["cached_bytes"]) == (4 * MIB, 32 * MIB)
    assert gpu["untracked_bytes"] == CONTEXT


def test_the_device_is_read_between_phases(stand_in):
    assert scene(stand_in, "phases").gpu["reading"]["charged_bytes"] == CONTEXT + 40 * MIB


def test_no_context_is_made(stand_in):
    assert "cuda:0" not in scene(stand_in, "no_context").spaces
    assert "cuda:1" not in scene(stand_in, "phases").spaces
    assert [line for line in stand_in.log() if line.startswith("context")] == ["context 0"]


def test_the_driver_is_not_initialised_for_a_program_that_does_not_use_it(stand_in):
    assert list(stand_in.profile("layermem", "run", "--malloc", "--", "ls").spaces) == ["host"]
    assert "initialised" not in stand_in.log()


def test_every_callback_has_its_real_name_and_is_driven_by_a_test(stand_in):
    for form in ("", "_per_thread"):
        for way in SPACES:
            stand_in.run(f"driver_ways{form}", way, SIZE)
        for name in SCENES:
            stand_in.run(f"driver_scenes{form}", name)
    lines = [line.split() for line in stand_in.log()]
    enabled, fired = (
        {(int(line[1]), int(line[2])) for line in lines if line[0] == kind} for kind in ("enabled", "fired")
    )
    assert {each for each in enabled if each[0] != 2} == fired  # these programs have no cudart
    assert {domain for domain, _ in enabled} == {1, 2, 3}  # the driver's calls, cudart's, and resources
    assert {number for domain, number in enabled if domain == 1} >= IDS
