"""allocator_scenes.py NAME: leaves what PyTorch's allocator did beside what `plan` predicts, in facts.json."""

import contextlib
import ctypes
import gc
import json
import random
import shutil
import sys
from pathlib import Path

import layermem
import torch
from facts import MIB
from transformer import LENGTH, VOCABULARY, Transformer

SEEDS = 200
SETTINGS = [
    "default",
    "expandable_segments:True",
    "max_split_size_mb:32",
    "max_split_size_mb:24,max_non_split_rounding_mb:40",
    "roundup_power2_divisions:4",
    "roundup_power2_divisions:[4:1,16:2,>:8]",
    "large_segment_size_mb:12",
    "expandable_segments:True,max_split_size_mb:64,large_segment_size_mb:32,max_non_split_rounding_mb:32",
]
# PyTorch keeps these until they are set again.
DEFAULTS = {"expandable_segments": "False", "large_segment_size_mb": "20", "max_non_split_rounding_mb": "20"}
runtime = ctypes.CDLL(None)
streams = [torch.cuda.current_stream(), torch.cuda.Stream(), torch.cuda.Stream()]
_, capacity = torch.cuda.mem_get_info()


def workload(seed):
    """Requests, and the most that they hold at once. Each is a size and a stream, a block to free, or None."""
    chance = random.Random(seed)
    used, largest = streams[: chance.choice([1, 1, 2, 3])], chance.choice([20, 60, 150])
    requests, live, peak = [], {}, 0
    for index in range(chance.randint(40, 160)):
        if live and chance.random() < 0.42:
            requests.append(chance.choice(list(live)))
            del live[requests[-1]]
            continue
        limits = chance.choice([(1, 4096), (1, MIB + 1024), (MIB, 12 * MIB), (MIB, largest * MIB)])
        is_repeat = live and chance.random() < 0.3
        live[index] = chance.choice(list(live.values())) if is_repeat else chance.randint(*limits)
        requests.append((live[index], chance.choice(used)))
        peak = max(peak, sum(live.values()))
    if seed % 4 == 0:  # a profile shows empty_cache only if it frees something
        requests += [(200 * MIB, used[0]), len(requests), None, *requests[:1], (90 * MIB, used[0])]
    return requests, peak


def use(settings):
    given = [] if settings == "default" else [settings]
    text = ",".join([f"{key}:{value}" for key, value in DEFAULTS.items() if key not in settings] + given)
    torch._C._accelerator_setAllocatorSettings(text)


@contextlib.contextmanager
def device_with(room):
    ballast = ctypes.c_void_p()
    assert runtime.cudaMalloc(ctypes.byref(ballast), ctypes.c_size_t(torch.cuda.mem_get_info()[0] - room)) == 0
    yield
    runtime.cudaFree(ballast)


@contextlib.contextmanager
def capped_at(room):
    torch.cuda.set_per_process_memory_fraction(room / capacity)
    yield
    torch.cuda.set_per_process_memory_fraction(1.0)


def run(requests, recorded_from=None, output="run", tags=None):
    """What PyTorch's counters and its own trace say."""
    torch.cuda.memory._record_memory_history(context=None, clear_history=True)
    torch.cuda.reset_accumulated_memory_stats()
    live, profile, failed = {}, None, None
    for index, request in enumerate(requests):
        if index == (recorded_from or 0):
            torch.cuda.reset_peak_memory_stats()
        if index == recorded_from:
            shutil.rmtree(output, ignore_errors=True)
            profile = layermem.profile(output=output, tags=tags, sites=False).start()
        try:
            if request is None:
                torch.cuda.empty_cache()
            elif isinstance(request, int):
                torch.cuda.caching_allocator_delete(live.pop(request))
            else:
                live[index] = torch.cuda.caching_allocator_alloc(request[0], 0, request[1])
        except torch.OutOfMemoryError:
            (failed,) = [
                each["size"] for each in torch.cuda.memory._snapshot()["device_traces"][0] if each["action"] == "oom"
            ]
            break
    stats = torch.cuda.memory_stats_as_nested_dict()
    if profile:
        if not failed:
            profile.step()
        profile.stop()
    for address in live.values():
        torch.cuda.caching_allocator_delete(address)
    if failed:  # an expandable segment that never had a page would stay, with its size of pages
        torch.cuda.caching_allocator_delete(torch.cuda.caching_allocator_alloc(min(failed, 2 * MIB), 0, request[1]))
    torch.cuda.empty_cache()
    return [stats["reserved_bytes"]["all"]["peak"], stats["num_alloc_retries"], failed]


def plan(settings, **options):
    return layermem.plan("run", allocator=settings, space="cuda:0", **options).to_dict()["plan"]


def case(kind, seed, settings, real, **options):
    replay = plan(settings, **options)["allocator"]
    model = [replay["reserved_peak_bytes"], replay["retries"], replay["failed_bytes"]]
    return {"kind": kind, "seed": seed, "settings": settings, "real": real, "model": model}


def cases_of(seed):
    requests, peak = workload(seed)
    room = 2 * MIB * int((peak / MIB * random.Random(seed).uniform(1, 1.7) + 60) / 2)
    use("default")
    run(requests, recorded_from=0)
    fit = room + plan("default")["untracked_bytes"]
    for settings in SETTINGS:
        use(settings)
        with device_with(room):
            yield case("predicted", seed, settings, run(requests), fit=fit, margin="0")
    if seed % 2 == 0:
        return
    settings = SETTINGS[seed // 2 % len(SETTINGS)]
    use(settings)
    yield case("late", seed, settings, run(requests, recorded_from=len(requests) // 2))
    with (capped_at if seed % 3 == 0 else device_with)(room // (4 * MIB) * 3 * MIB):
        yield case("at the limit", seed, settings, run(requests, recorded_from=0))


def workloads():
    gc.freeze()  # each recording starts with a search of the collector's objects
    return [case for seed in range(SEEDS) for case in cases_of(seed)]


def train(batches, output=None, **options):
    """The most that was reserved, or None if it ran out of memory. It leaves nothing on the device."""

    def steps():
        with torch.device("cuda"):
            model = Transformer().half()
        optimizer = torch.optim.Adam(model.parameters(), **options)
        for batch in batches:
            model(torch.randint(VOCABULARY, (batch, LENGTH), device="cuda")).backward()
            optimizer.step()
            optimizer.zero_grad()

    torch.cuda.reset_peak_memory_stats()
    reserved = None
    profile = layermem.profile(output=output, tags={"batch": batches[0]}) if output else contextlib.nullcontext()
    with contextlib.suppress(torch.OutOfMemoryError), profile:
        steps()
        reserved = torch.cuda.max_memory_reserved()
    gc.collect()
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == 0
    return reserved


def rescues():
    """Whether a job whose last batch is larger ends, with each setting. The default one leaves a profile."""
    ends = {}
    for name, last in (("fragmented", 16), ("full", 64)):
        for settings in SETTINGS[2::-1]:
            use(settings)
            with device_with(1050 * MIB):
                reserved = train([12, 12, 12, last], name if settings == "default" else None)
            ends.setdefault(name, {})[settings] = reserved is not None
    return ends


def pinned_when_small():
    """A small block pins a cached segment, unless the one before it has filled that."""

    def requests(size):
        return [(100 * MIB, 0), 0, (size * 10 * MIB, 0), (2 * MIB, 0), 2, (150 * MIB, 0)]

    for size in (4, 8):
        run(requests(size), 0, f"s{size}", {"size": size})
    room = 200 * MIB
    fit = room + layermem.plan("s4", "s8", set={"size": 8}).to_dict()["plan"]["untracked_bytes"]
    answer = layermem.plan("s4", "s8", vary="size", fit=fit, margin="0")
    with device_with(room):
        sizes = [size for size in range(1, 24) if not run(requests(size))[2]]
    return {"sizes": sizes, "answer": answer.value, "warnings": answer.to_dict()["run"]["notices"]}


def training():
    """Plans from batches 4 and 8, which ran with the default settings."""
    for batch in (4, 8):
        train([batch] * 3, f"b{batch}")
    facts = {"reserved": [], "fits": [], "ends": rescues(), "pinned": pinned_when_small()}
    for settings in SETTINGS[:3]:
        use(settings)
        for step, options in ((None, {}), ("fused", {"fused": True})):
            answer = layermem.plan("b4", "b8", set={"batch": 21}, allocator=settings, optimizer_step=step).to_dict()
            predicted = answer["ranks"][0]["spaces"]["cuda:0"]["reserved_peak_bytes"]
            facts["reserved"].append([settings, step, predicted, train([21] * 10, **options)])
        for room in (1500 * MIB, 3300 * MIB):
            fit = room + answer["plan"]["untracked_bytes"]
            batch = layermem.plan("b4", "b8", vary="batch", fit=fit, margin="0", allocator=settings).value
            with device_with(room):
                facts["fits"].append(
                    [settings, batch, *(train([each] * 10) is not None for each in (batch, batch + 1))]
                )
    return facts


Path("facts.json").write_text(json.dumps(globals()[sys.argv[1]]()))
