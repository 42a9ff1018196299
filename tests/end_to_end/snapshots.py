"""Makes PyTorch's memory snapshots by hand. As a program, it writes some into a folder, as seeds for the fuzzer."""

import gzip
import pickle
import sys
from pathlib import Path

MIB = 1 << 20
BASE, EPOCH_US = 0x7F00_0000_0000, 1_700_000_000_000_000
TORCH = "/env/lib/python3.12/site-packages/torch"


def frame(filename, line, name):
    return {"filename": filename, "line": line, "name": name}


def script(line):
    return [frame("/home/me/train.py", line, "<module>")]


def module(filename, line, caller):
    return [frame(filename, line, "forward"), frame(f"{TORCH}/nn/modules/module.py", 1790, "_call_impl"), *caller]


def native(*names):
    return [frame("??", 0, name) for name in names]


TO_DEVICE = [frame(f"{TORCH}/nn/modules/module.py", 930, "_apply"), *script(5)]
NET = module("/home/me/net.py", 21, script(10))
LINEAR = module(f"{TORCH}/nn/modules/linear.py", 134, module("/home/me/net.py", 20, script(10)))
BACKWARD = [frame(f"{TORCH}/autograd/__init__.py", 357, "backward"), *script(11)]
UPDATE = [
    frame(f"{TORCH}/optim/adam.py", 247, "step"),
    frame(f"{TORCH}/optim/optimizer.py", 526, "wrapper"),
    *script(12),
]


class Gpu:
    """The caller places each block, in MiB from the start of the device. Each event takes 10 us on a shared clock."""

    def __init__(self, index=0, clock=None):
        self.index, self.clock = index, clock or [EPOCH_US]
        self.trace, self.segments, self.blocks = [], {}, {}

    def log(self, action, frames=None, **fields):
        self.clock[0] += 10
        self.trace.append({"action": action, "stream": 0, "time_us": self.clock[0], **fields})
        if frames is not None:
            self.trace[-1]["frames"] = frames

    def reserve(self, at, size, action="segment_alloc"):
        self.log(action, addr=BASE + at * MIB, size=size * MIB)
        self.segments[at] = size
        return self

    def release(self, at, action="segment_free"):
        self.log(action, addr=BASE + at * MIB, size=self.segments.pop(at) * MIB)

    def alloc(self, at, size, frames=None):
        self.log("alloc", frames, addr=BASE + at * MIB, size=size * MIB)
        self.blocks[at] = size, frames or []

    def free(self, at, frames=None):
        size, _ = self.blocks.pop(at)
        for action in ("free_requested", "free_completed"):
            self.log(action, frames, addr=BASE + at * MIB, size=size * MIB)

    def dumped_segments(self):
        for start, total in self.segments.items():
            blocks, at = [], start
            while at < start + total:
                size, frames = self.blocks.get(at, (1, []))
                state = "active_allocated" if at in self.blocks else "inactive"
                sizes = {"size": size * MIB, "requested_size": size * MIB}
                blocks.append({"address": BASE + at * MIB, **sizes, "state": state, "frames": frames})
                at += size
            place = {"device": self.index, "address": BASE + start * MIB, "total_size": total * MIB}
            yield {**place, "stream": 0, "segment_type": "large", "segment_pool_id": (0, 0), "blocks": blocks}


def snapshot(*gpus, **more):
    traces = {gpu.index: gpu.trace for gpu in gpus}
    return {
        "segments": [segment for gpu in gpus for segment in gpu.dumped_segments()],
        "device_traces": [traces.get(index, []) for index in range(max(traces) + 1)],
        **more,
    }


def dump(data, name="snapshot.pickle", protocol=4):
    content = data if isinstance(data, bytes) else pickle.dumps(data, protocol)
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(gzip.compress(content, mtime=0) if str(name).endswith(".gz") else content)
    return name


def training(steps=3, activation=8, update=UPDATE, backward=BACKWARD):
    """From step 2, the peak has 4 MiB of weights, 4 of gradients, 2 of state, the activation, and 3 of its gradient."""
    gpu = Gpu().reserve(0, 16 + activation)
    gpu.alloc(0, 4, TO_DEVICE)
    for step in range(steps):
        gpu.alloc(16, activation, LINEAR)
        gpu.alloc(14, 1, NET)
        gpu.free(14, NET)
        gpu.alloc(10, 3, backward)
        gpu.alloc(4, 4, backward)
        gpu.free(10, backward)
        gpu.free(16, backward)
        if update:
            if step == 0:
                gpu.alloc(8, 2, update)
            gpu.alloc(14, 1, update)
            gpu.free(14, update)
        gpu.free(4, script(13))
    return gpu


def out_of_memory():
    """It asks for 12 MiB, with 1 free on the device, and holes of 8 and 10."""
    gpu = Gpu().reserve(0, 20)
    gpu.alloc(0, 8, LINEAR)
    gpu.alloc(8, 2, LINEAR)
    gpu.free(0, LINEAR)
    gpu.log("oom", NET, size=12 * MIB, device_free=MIB)
    return gpu


def expandable():
    """A block of 30 MiB lies across two mappings, and a third has come and gone."""
    gpu = Gpu().reserve(0, 20, "segment_map").reserve(20, 20, "segment_map").reserve(40, 20, "segment_map")
    gpu.alloc(0, 30, NET)
    gpu.release(40, "segment_unmap")
    gpu.segments = {0: 40}
    data = snapshot(gpu, allocator_settings={"PYTORCH_CUDA_ALLOC_CONF": "", "expandable_segments": True})
    data["segments"][0]["is_expandable"] = True
    return data


def old_form():
    """As PyTorch 1.13 wrote it: blocks have no address or requested size, and there is no trace."""
    history = [{"addr": BASE, "real_size": 1000, "frames": LINEAR}]
    blocks = [
        {"size": 1024, "state": "active_allocated", "history": history},
        {"size": 2 * MIB - 1024, "state": "inactive"},
    ]
    return [{"device": 0, "address": BASE, "total_size": 2 * MIB, "stream": 0, "blocks": blocks}]


def annotation(stage, time_us):
    return {"name": "Optimizer.step#Adam.step", "stage": stage, "device": 0, "time_us": time_us}


if __name__ == "__main__":
    marks = [annotation("START", EPOCH_US + 125), annotation("END", EPOCH_US + 155)]
    node = native("at::_ops::mm::call()", "torch::autograd::Engine::evaluate_function()")
    seeds = [snapshot(training(2, backward=node), Gpu(1).reserve(0, 2), external_annotations=marks)]
    for number, seed in enumerate([*seeds, snapshot(out_of_memory()), expandable(), old_form()]):
        for protocol in (2, 4):
            dump(seed, Path(sys.argv[1], f"{number}-{protocol}.pickle"), protocol)
    dump(old_form(), Path(sys.argv[1], "old.pickle.gz"))
