"""PyTorch's memory snapshots, made by hand. tests/cuda has those of the real allocator."""

import copy
import gzip
import json
import os
import pickle
import pickletools
import shutil
import struct
from pathlib import Path

import pytest
import snapshots
from running import MIB, ROOT, report, run, without_sanitizers
from snapshots import BACKWARD, LINEAR, NET, TORCH, Gpu, dump, frame, module, native, script, snapshot, training

PEAK = 21 * MIB


def rank_of(data):
    return report(dump(data))["ranks"][0]


def gpu_of(data):
    return rank_of(data)["spaces"]["cuda:0"]


def held(space, moment="at_peak"):
    return {
        (layer["name"], role): size / MIB for layer in space["layers"] for role, size in layer[moment].items() if size
    }


def refusal(path):
    result = run("layermem", "report", path, status=2)
    (line,) = result.stderr.splitlines()
    assert result.stdout == ""
    assert str(path) in line
    return line


def test_frames_give_steps_phases_roles_and_call_sites():
    rank = rank_of(snapshot(training()))
    gpu = rank["spaces"]["cuda:0"]
    assert (rank["steps"], rank["state"]) == (3, "finished")
    assert run("layermem", "report", "snapshot.pickle").stdout.startswith("train.py · 1 rank · 3 steps · cuda:0")
    assert not any(rank["quality"].values())
    assert (gpu["peak_bytes"], gpu["reserved_peak_bytes"], gpu["live_bytes"]) == (PEAK, 24 * MIB, 6 * MIB)
    assert gpu["peak_at"] == {"step": 2, "layer": "(backward)", "phase": "backward", "activity": "training"}
    assert held(gpu) == {
        ("(weights)", "weight"): 4,
        ("(backward)", "gradient"): 4,
        ("(backward)", "activation_gradient"): 3,
        ("(optimizer)", "optimizer_state"): 2,
        ("net.linear@20", "activation"): 8,
    }
    assert held(gpu, "max")["net", "workspace"] == held(gpu, "max")["(optimizer)", "workspace"] == 1


def test_a_site_is_outside_pytorch_and_an_own_site_outside_packages():
    package = "C:\\env\\Lib\\site-packages"
    gpu = Gpu().reserve(0, 2)
    operators = native("at::_ops::empty_memory_format::call(long)", "at::_ops::div_Tensor::call(at::Tensor const&)")
    python = [
        frame(f"{package}\\torch\\nn\\functional.py", 7, "relu"),
        frame(f"{package}\\timm\\vit.py", 8, "forward"),
        frame("C:\\Python312\\Lib\\contextlib.py", 81, "inner"),
        frame("D:\\my work\\train.py", 9, "<module>"),
    ]
    gpu.alloc(0, 1, operators + python)
    (block,) = gpu_of(snapshot(gpu))["blocks_at_peak"]
    assert (block["layer"], block["operator"]) == ("vit", "aten::div")
    assert (block["site"]["file"], block["site"]["line"]) == ("C:/env/Lib/site-packages/timm/vit.py", 8)
    assert (block["own_site"]["file"], block["own_site"]["line"]) == ("D:/my work/train.py", 9)


@pytest.mark.parametrize("backward", [[], native("torch::autograd::Engine::evaluate_function(int)")])
def test_autograds_thread_is_known_with_and_without_native_frames(backward):
    assert held(gpu_of(snapshot(training(backward=backward)))) == held(gpu_of(snapshot(training())))


def test_native_frames_tell_cublass_workspaces_in_both_passes_and_from_before_the_trace():
    handle, lt = native("at::cuda::getCurrentCUDABlasHandle()"), native("at::cuda::getCUDABlasLtWorkspace()")
    gpu = Gpu().reserve(0, 80)
    gpu.alloc(64, 1, [*lt, *LINEAR])
    gpu.trace.clear()
    gpu.alloc(0, 32, [*handle, *LINEAR])
    gpu.alloc(32, 32, [*handle, *BACKWARD])
    gpu.alloc(70, 4, BACKWARD)
    assert held(gpu_of(snapshot(gpu))) == {("(cuBLAS)", "workspace"): 65, ("(backward)", "gradient"): 4}


def test_a_forward_inside_a_checkpoints_backward_is_recomputed():
    gpu = Gpu().reserve(0, 4)
    gpu.alloc(0, 1, module("/home/me/net.py", 5, [frame(f"{TORCH}/utils/checkpoint.py", 1, "recompute_fn")]))
    assert gpu_of(snapshot(gpu))["peak_at"]["phase"] == "recompute"


def test_a_closure_is_not_the_optimizer():
    gpu = Gpu().reserve(0, 4)
    gpu.alloc(0, 1, [frame("/home/me/train.py", 30, "closure"), *snapshots.UPDATE])
    assert held(gpu_of(snapshot(gpu))) == {("(outside)", "other"): 1}


def test_annotations_end_the_steps_of_an_optimizer_that_allocates_nothing():
    gpu = training(steps=6, update=None)
    ends = [event["time_us"] for event in gpu.trace if event.get("frames") == script(13)][::2]
    marks = [
        snapshots.annotation(stage, time - early) for time in ends[1::2] for stage, early in (("START", 6), ("END", 3))
    ]
    assert rank_of(snapshot(gpu, external_annotations=marks))["steps"] == 3
    assert rank_of(snapshot(gpu))["steps"] == 6  # then each backward is a step


def test_without_a_backward_each_call_of_the_first_model_is_a_step():
    gpu = Gpu().reserve(0, 4)
    for _ in range(4):
        for frames in (LINEAR, module(f"{TORCH}/nn/modules/loss.py", 9, script(11))):
            gpu.alloc(0, 1, frames)
            gpu.free(0, script(12))
    assert rank_of(snapshot(gpu))["steps"] == 4


def test_a_trace_that_has_wrapped_starts_from_what_its_end_implies():
    whole = training()
    for lost in range(1, len(whole.trace), 4):
        live, sizes = 0, []
        for event in whole.trace:
            live += event["size"] * {"alloc": 1, "free_completed": -1}.get(event["action"], 0)
            sizes.append(live)
        gpu = gpu_of(snapshot(whole) | {"device_traces": [whole.trace[lost:]]})
        assert (gpu["peak_bytes"], gpu["reserved_peak_bytes"]) == (max(sizes[lost - 1 :]), 24 * MIB)


def test_what_is_older_than_the_trace_and_has_no_frames_is_named():
    gpu = Gpu().reserve(0, 20)
    gpu.alloc(0, 5)
    gpu.alloc(5, 2, LINEAR)
    gpu.trace.clear()
    gpu.alloc(7, 1, NET)
    assert held(gpu_of(snapshot(gpu))) == {
        ("(before the trace)", "other"): 5,
        ("net.linear@20", "activation"): 2,
        ("net", "activation"): 1,
    }
    assert "5.0 MiB is older than the trace" in run("layermem", "report", "snapshot.pickle").stdout


def test_a_free_that_repeats_its_blocks_frames_says_nothing_of_calls():
    gpu, made = training(), {}
    for event in gpu.trace[1:]:
        if event["action"] == "alloc":
            made[event["addr"]] = event["frames"]
        event["frames"] = made[event["addr"]]
    rank = rank_of(snapshot(gpu))
    assert (rank["steps"], held(rank["spaces"]["cuda:0"])) == (3, held(gpu_of(snapshot(training()))))


def test_a_block_lives_until_its_free_completes():
    gpu = Gpu().reserve(0, 20)
    gpu.alloc(0, 5, NET)
    gpu.log("free_requested", addr=snapshots.BASE, size=5 * MIB)
    gpu.alloc(5, 2, NET)
    data = snapshot(gpu)
    data["segments"][0]["blocks"][0]["state"] = "active_pending_free"
    assert gpu_of(data)["peak_bytes"] == 7 * MIB


def test_devices_are_spaces_and_share_their_steps():
    first = Gpu(0).reserve(0, 4)
    second = Gpu(2, first.clock).reserve(0, 10)
    for _ in range(2):
        first.alloc(0, 3, NET)
        second.alloc(0, 7, LINEAR)
        second.alloc(7, 1, BACKWARD)
        second.free(0, BACKWARD)
        second.free(7, BACKWARD)
        first.free(0, BACKWARD)
    rank = rank_of(snapshot(first, second))
    assert [rank["spaces"][name]["peak_bytes"] for name in ("cuda:0", "cuda:2")] == [3 * MIB, 8 * MIB]
    assert rank["steps"] == 2


def test_expandable_segments_grow_and_shrink():
    gpu = gpu_of(snapshots.expandable())
    assert (gpu["peak_bytes"], gpu["reserved_peak_bytes"], gpu["cached_bytes"]) == (30 * MIB, 60 * MIB, 10 * MIB)


def test_a_private_pool_is_used_in_full():
    gpu = Gpu().reserve(0, 20)
    gpu.alloc(0, 5, LINEAR)
    gpu.alloc(5, 1, BACKWARD)
    gpu.free(0, BACKWARD)
    data = snapshot(gpu)
    data["segments"][0]["segment_pool_id"] = (1, 0)
    expected = {("net.linear@20", "activation"): 5, ("(backward)", "gradient"): 1, ("(private pools)", "other"): 14}
    assert held(gpu_of(data), "live") == expected


def test_a_last_failure_is_a_death_and_one_that_the_job_survived_is_not():
    gpu = snapshots.out_of_memory()
    rank = rank_of(snapshot(gpu))
    (failure,) = rank["failures"]
    assert (rank["state"], failure["bytes"], failure["cause"]) == ("out_of_memory", 12 * MIB, "fragmented")
    assert (failure["live_bytes"], failure["largest_hole_bytes"]) == (2 * MIB, 10 * MIB)
    assert "ran out of memory in step 1, forward of net" in run("layermem", "report", "snapshot.pickle").stdout
    gpu.alloc(0, 1, NET)
    rank = rank_of(snapshot(gpu))
    assert (rank["state"], rank["failures"][0]["recovered"]) == ("finished", True)


@pytest.mark.parametrize("data", [snapshots.old_form(), {"segments": snapshots.old_form(), "device_traces": [[]]}])
def test_an_old_file_without_a_trace_gives_what_was_live_at_the_dump(data):
    result = report(dump(data))
    gpu = result["ranks"][0]["spaces"]["cuda:0"]
    assert (gpu["peak_bytes"], gpu["reserved_peak_bytes"]) == (1000, 2 * MIB)
    assert gpu["blocks_at_peak"][0]["site"]["line"] == 20
    assert "has no trace" in result["warnings"][0]


@pytest.mark.parametrize("name", ["text", "markdown", "json", "csv", "html", "trace", "notebook", "lbann"])
def test_every_format_says_what_a_snapshot_cannot_show(name):
    result = run("layermem", "report", "--format", name, dump(snapshot(training())))
    assert "A snapshot shows no names of modules" in result.stdout + result.stderr


def test_retries_are_not_known():
    metrics = {(each["name"], each["device"]): each for each in rank_of(snapshot(training()))["metrics"]}
    assert "snapshot" in metrics["num_alloc_retries", "cuda:0"]["unavailable"]


def test_the_timeline_has_the_first_step_the_peaks_and_the_latest():
    gpu = Gpu().reserve(0, 8)
    for size in (1, 2, 3, 5, 4, 5, 1):
        gpu.alloc(0, size, NET)
        gpu.free(0, script(12))
    events = json.loads(run("layermem", "report", "--format", "trace", dump(snapshot(gpu))).stdout)["traceEvents"]
    assert {each["name"] for each in events if each["name"].startswith("step ")} == {"step 1", "step 4", "step 7"}


def test_diff_compares_snapshots():
    names = [dump(snapshot(training(activation=size)), f"{size}.pickle") for size in (8, 16)]
    result = run("layermem", "diff", *names, "--fail-above", "7MiB", status=1)
    assert "linear@20" in result.stdout
    assert "A snapshot shows no names of modules" in result.stdout
    run("layermem", "diff", *names, "--fail-above", "9MiB")


def test_advise_replays_a_snapshot():
    result = run("layermem", "advise", dump(snapshot(training())), "--format", "json")
    assert json.loads(result.stdout)["ranks"][0]["spaces"]["cuda:0"]["peak_bytes"] == PEAK


def test_plan_says_what_a_snapshot_can_answer():
    name = dump(snapshot(training()))
    result = run("layermem", "plan", name, "--shard-optimizer", "2", "--format", "json")
    assert json.loads(result.stdout)["ranks"][0]["spaces"]["cuda:0"]["peak_bytes"] == PEAK - MIB
    for question in (["--checkpoint", "net"], [name, "--set", "batch=2"]):
        assert "only --allocator" in run("layermem", "plan", name, *question, status=2).stderr


def fragmented(start=0, device_free=MIB):
    """Two segments of 40 MiB have holes of 28 and 30 when it asks for 32. The trace is kept from its event `start`."""
    gpu = Gpu().reserve(0, 40)
    gpu.alloc(0, 40, NET)
    gpu.reserve(40, 40).alloc(40, 40, NET)
    gpu.free(0, NET)
    gpu.alloc(0, 10, NET)
    gpu.alloc(10, 30, NET)
    gpu.free(40, NET)
    gpu.alloc(40, 10, NET)
    gpu.free(10, NET)
    gpu.alloc(10, 2, NET)
    gpu.log("oom", NET, size=32 * MIB, device_free=device_free)
    gpu.trace = gpu.trace[start:]
    return snapshot(gpu)


def test_a_setting_gets_no_credit_for_what_a_late_trace_has_lost():
    def verdict(start):
        name = dump(fragmented(start))
        return run("layermem", "plan", name, "--allocator", "max_split_size_mb:99999", status=1).stdout

    assert "would not have saved the job" in verdict(0)
    assert "cannot say" in verdict(-2)


def test_a_fragmented_failure_points_to_advise():
    assert "layermem advise says whether" in run("layermem", "report", dump(fragmented())).stdout


def test_a_failure_with_room_on_the_device_is_put_down_to_a_cap():
    name = dump(fragmented(device_free=3000 * MIB))
    (rank,) = report(name)["ranks"]
    assert rank["failures"][0]["cause"] == "fragmented"
    assert "set_per_process_memory_fraction" in run("layermem", "report", name).stdout
    assert "cannot say" in run("layermem", "plan", name, "--allocator", "default", status=1).stdout


def test_advice_is_for_the_rank_that_ran_out_though_many_others_hold_more():
    for rank in range(20):
        dump(snapshot(training(activation=100 + rank)), f"ranks/rank{rank}.pickle")
    dump(fragmented(), "ranks/rank20.pickle")
    result = json.loads(run("layermem", "advise", "ranks", "--format", "json").stdout)
    (advice,) = result["advice"]
    assert (result["plan"]["rank"], result["plan"]["fits"]) == (20, True)
    assert advice["saves_bytes"] > 0
    assert '"PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"' in advice["how"]


def test_a_job_that_ran_out_and_has_no_remedy_does_not_fit():
    gpu = training()
    gpu.log("oom", NET, size=500 * MIB, device_free=MIB)
    result = run("layermem", "advise", dump(snapshot(gpu)), status=1)
    assert "The job ran out of memory" in result.stdout


# Files and folders


def test_every_protocol_and_gzip_give_the_same_report():
    data = snapshot(training(steps=100))  # a list of over 1,000 entries is written in batches
    data["more"] = [1.5, -1, 1 << 70, None, True, (), (1, 2, 3, 4), "é" * 70_000]
    expected = report(dump(data))["ranks"]
    names = [dump(data, f"{protocol}.pkl", protocol) for protocol in (2, 3, 5)]
    names += [dump(data, "a.pickle.gz"), dump(data, "no_extension")]
    names += [dump(pickletools.optimize(pickle.dumps(data)), "optimized.pickle")]
    names += [dump(json.loads(json.dumps(data)), "unshared.pickle")]
    assert [report(name)["ranks"] == expected for name in names] == [True] * len(names)


def ranks_in(*names):
    for size, name in enumerate(names, 8):
        dump(snapshot(training(activation=size)), f"run/{name}")
    result = report("run")
    return {each["rank"]: each["spaces"]["cuda:0"]["peak_bytes"] // MIB for each in result["ranks"]}, result["warnings"]


def test_ranks_come_from_the_names():
    peaks, warnings = ranks_in("step5_rank_2.pickle", "step5_RANK0.pkl.gz", "config.pkl")
    assert peaks == {2: 21, 0: 22}
    assert "rank 1" in warnings[0]
    assert "left out 1 pickle" in warnings[1]


def test_numbers_that_count_from_0_are_taken_for_ranks():
    peaks, warnings = ranks_in("job77_1.pickle", "job77_0.pickle")
    assert peaks == {1: 21, 0: 22}
    assert "taken for ranks" in warnings[0]


@pytest.mark.parametrize(
    ("names", "words"),
    [(["a", "b"], "do not tell"), (["step100", "step200"], "do not tell"), (["a_rank0", "b_rank0"], "both of rank 0")],
)
def test_names_that_do_not_tell_ranks_are_refused(names, words):
    for name in names:
        dump(snapshot(training()), f"run/{name}.pickle")
    assert words in refusal("run")


def test_a_bad_rank_is_left_out():
    dump(b"\x80\x04}", "run/rank1.pickle")
    peaks, warnings = ranks_in("rank0.pickle")
    assert peaks == {0: 21}
    assert "rank1.pickle: it is cut short" in warnings[1]


def test_a_folder_with_profiles_is_read_as_profiles():
    Path("out").mkdir()
    shutil.copy(ROOT / "tests/fixtures/format-4-finished.lmem", "out")
    before = report("out")
    dump(snapshot(training()), "out/rank0.pickle")
    assert report("out") == before


# Bad input


class Command:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("protocol", [2, 4])
def test_nothing_that_a_file_names_is_run(protocol):
    line = refusal(dump(snapshot(training(), more=Command()), protocol=protocol))
    assert "holds Python objects, such as posix.mkdir" in line
    assert not Path("ran").exists()


def test_a_file_that_is_cut_short_gets_one_line():
    whole = pickle.dumps(snapshot(training()))
    for content in (whole, gzip.compress(whole)):
        for size in (0, 2, 11, len(content) // 2, len(content) - 1):
            assert "cut short" in refusal(dump(content[:size]))


def test_gzips_checksum_is_checked():
    content = bytearray(gzip.compress(pickle.dumps(snapshot(training()))))
    content[-5] ^= 1
    assert "gzip data is damaged" in refusal(dump(bytes(content)))


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"hello", "no pickle"),
        (b"\x80\x04h\x05.", "damaged at byte 3"),
        (b"\x80\x04]\x94h\x00K\x01a.", "damaged"),
        (b"\x80\x04Nr\xff\xff\xff\x7f.", "damaged"),
        (b"\x80\x04\x8d" + struct.pack("<Q", 1 << 62), "cut short"),
        (b"\x80\x04" + b"]" * 1000 + b"a" * 999 + b".", "nested more than 64 deep"),
        (b"\x80\x04" + b"(" * 1000, "nested more than 64 deep"),
        (7, "is no dict"),
        ({"weights": [1]}, "no 'segments'"),
        ({"segments": 3}, "no list"),
        ({"segments": [], "device_traces": [[]]}, "is empty"),
        ({"segments": [], "device_traces": [[{"action": "alloc", "addr": "x"}]]}, "no whole number 'addr'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_content_gets_one_line(data, words):
    assert words in refusal(dump(data))


CONTRADICTIONS = {
    "neither freed nor there": lambda segment, trace: trace.insert(1, trace[1]),
    "freed twice": lambda segment, trace: trace.append(trace[-1]),
    "lies in no segment": lambda segment, trace: trace.append(trace[-1] | {"addr": 4096}),
    "impossible 'size' -1": lambda segment, trace: trace[1].update(size=-1),
    "do not add up": lambda segment, trace: segment["blocks"].pop(),
    "out of place": lambda segment, trace: segment["blocks"].reverse(),
    "older than it": lambda segment, trace: trace.pop(1),
    "is freed, but is there": lambda segment, trace: trace.append(trace[0] | {"action": "segment_free"}),
}


@pytest.mark.parametrize("words", CONTRADICTIONS)
def test_a_contradiction_gets_one_line(words):
    data = copy.deepcopy(snapshot(training()))
    CONTRADICTIONS[words](data["segments"][0], data["device_traces"][0])
    line = refusal(dump(data))
    assert "contradicts itself" in line
    assert words in line


def test_shared_and_self_referring_objects_are_not_followed():
    data = snapshot(training())
    data["laughs"] = ["ha"]
    for _ in range(50):
        data["laughs"] = [data["laughs"]] * 10
    data["itself"] = data
    assert gpu_of(data)["peak_bytes"] == PEAK
    data["segments"].append(data["segments"])
    assert "a segment is no dict" in refusal(dump(data))


def test_a_file_past_the_limit_of_size_is_refused_unread():
    os.truncate(dump(b"\x80\x04"), (8 << 30) + 1)
    assert "more than 8.0 GiB" in refusal("snapshot.pickle")


def test_events_past_the_limit_are_refused_unread():
    trace = [{"action": "snapshot"}] * 200_001
    assert "more than 20,000,000 events" in refusal(dump({"segments": [], "device_traces": [trace] * 100}))


@without_sanitizers("it parses 20 million entries")
def test_a_list_past_the_limit_is_refused():
    content = b"\x80\x04]" + (b"(" + b"N" * 1000 + b"e") * 20_001
    assert "more than 20,000,000 entries" in refusal(dump(content, "long.pickle.gz"))
