"""Plays the PyTorch scenes, and compares their profiles with what PyTorch, cudart and NVML said in the same process."""

import fcntl
import json
import os
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from machines import CUPTI, ROOT, Profile, ProgramError

torch = pytest.importorskip("torch", reason="there is no PyTorch")
if torch.version.cuda is None:
    pytest.skip("this PyTorch is built without CUDA", allow_module_level=True)

LAYERMEM = [sys.executable, "-m", "layermem"]
PROGRAMS = ROOT / "tests/cuda/programs"
SECONDS = 90


def under_pytorch(machine):
    """The variables for a program on PyTorch. layermem's parts are compiled here, outside any program's time limit."""
    from layermem._torch import build

    if not machine.is_real and not CUPTI.endswith(torch.version.cuda.split(".")[0]):
        pytest.skip("the stand-ins are built for another major version of CUDA than PyTorch is")
    with ThreadPoolExecutor() as threads:
        list(threads.map(build.library, [build.MAIN, build.CUDA]))
    return {"OMP_NUM_THREADS": "1", **machine.pytorch_env()}


class Training:
    """A run of training_scenes.py. It is made once, in a folder that the tests share. `options` go to `run`."""

    def __init__(self, machine, scene, *options, batch=8, bare=False, status=0, seconds=SECONDS):
        self.machine = machine
        # A test's own folder is in pytest's, or in that of one of xdist's workers.
        shared = Path.cwd().parents[1 if "PYTEST_XDIST_WORKER" in os.environ else 0]
        name = f"{scene}-{batch}{''.join(options)}{'-bare' * bare}"
        self.folder = shared / ("gpu" if machine.is_real else "stand_in") / name
        self.folder.mkdir(parents=True, exist_ok=True)
        run = [] if bare else [*LAYERMEM, "run", f"--tag=batch={batch}", *options, "--"]
        self._play_once([*run, sys.executable, PROGRAMS / "training_scenes.py", scene, batch], status, seconds)
        self.facts = json.loads((self.folder / "facts.json").read_text())
        self.steps = [step["stats"] for step in self.facts["steps"]]
        self.profile = None if bare else Profile(machine, "", self.folder / "layermem-out")

    def _play_once(self, command, status, seconds):
        env = under_pytorch(self.machine)
        with (self.folder / "error.txt").open("a+") as error:
            fcntl.flock(error, fcntl.LOCK_EX)
            if not (self.folder / "commands.log").exists():
                try:
                    self.machine.run(*command, status=status, env=env, seconds=seconds, folder=self.folder)
                except ProgramError as failure:
                    error.write(str(failure))
            error.seek(0)
            if account := error.read():
                raise ProgramError(account)

    def most(self, counter):
        """PyTorch's peaks are reset after each step."""
        return max(stats[f"{counter}.all.peak"] for stats in [*self.steps, self.facts["stats"][0]])

    def step_peaks(self):
        """layermem's, and PyTorch's."""
        ours = [step["peak_bytes"] for step in self.profile.gpu["series"][: len(self.steps)]]
        return ours, [stats["requested_bytes.all.peak"] for stats in self.steps]

    def check_peaks(self):
        gpu, (ours, theirs) = self.profile.gpu, self.step_peaks()
        assert ours == theirs
        assert (gpu["peak_bytes"], gpu["reserved_peak_bytes"]) == tuple(
            map(self.most, ["requested_bytes", "reserved_bytes"])
        )
        assert (self.profile.rank["steps"], self.profile.faults) == (len(self.steps), {})

    def check_state(self, root, roles=("weight", "gradient", "optimizer_state")):
        """What each module holds at the end, in float32. Fused Adam keeps two moments and a count on the device."""
        expected = {}
        for name, count in self.facts["parameters"].items():
            sizes = expected.setdefault(f"{root}.{name.rpartition('.')[0]}", dict.fromkeys(roles, 0))
            for role in roles:
                sizes[role] += 8 * count + 4 if role == "optimizer_state" else 4 * count
        live = {layer["name"]: layer["live"] for layer in self.profile.gpu["layers"]}
        assert {name: {role: live.get(name, {}).get(role) for role in roles} for name in expected} == expected


def peak_with_private_pools(path):
    """From PyTorch's snapshot, of a job that releases no private pool: those in full, and the requests outside them."""
    snapshot = pickle.loads(path.read_bytes())
    trace = snapshot["device_traces"][0]
    private = {each["address"]: each["total_size"] for each in snapshot["segments"] if any(each["segment_pool_id"])}
    made = {entry["addr"]: index for index, entry in enumerate(trace) if entry["action"] == "segment_alloc"}
    total = peak = 0
    for index, entry in enumerate(trace):
        address = entry.get("addr", 0)
        is_private = any(made[start] <= index and 0 <= address - start < size for start, size in private.items())
        signs = {"segment_alloc": 1} if is_private else {"alloc": 1, "free_completed": -1}
        total += signs.get(entry["action"], 0) * entry["size"]
        peak = max(peak, total)
    return peak


def check_device(machine, profile, facts):
    """For a scene that gives no memory back, so that its highest reading is its last."""
    gpu, charged = profile.gpu, facts["capacity"] - facts["free"]
    beside = gpu["untracked_bytes"] + (gpu["reading"]["outside_framework_bytes"] or 0)
    assert gpu["limit_bytes"] == facts["capacity"]
    assert gpu["last_charged_bytes"] == pytest.approx(charged, abs=machine.slack)
    assert beside == pytest.approx(charged - facts["stats"][0]["reserved_bytes.all.current"], abs=machine.slack)
