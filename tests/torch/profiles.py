import collections
import os
import subprocess
from pathlib import Path

import layermem

ROOT = Path(__file__).resolve().parents[2]
PROGRAMS = Path(__file__).resolve().parent / "programs"
MIB = 1 << 20


def run(*command, status=0, env=None, **options):
    words = [str(word) for word in command]
    result = subprocess.run(
        words, capture_output=True, text=True, timeout=900, env={**os.environ, **(env or {})}, **options
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


def torchrun(ranks):
    return ["torchrun", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"]


class Rank:
    """One rank's figures, after checking what must hold in every profile."""

    def __init__(self, source="layermem-out", rank=0, notices=0):
        self.report = source.report() if isinstance(source, layermem.Profile) else layermem.load(source)
        self.run = self.report.to_dict()
        self.figures = self.run["ranks"][rank]
        self.host = self.figures["spaces"]["host"]
        self.layers = {layer["name"]: layer for layer in self.host["layers"]}
        self.steps, self.peak = self.figures["steps"], self.host["peak_bytes"]
        assert self.sums("at_peak").total() == self.peak
        assert self.sums("live").total() == self.host["live_bytes"]
        assert len(self.figures["notices"]) == notices, self.figures["notices"]
        if "malloc" not in self.host["sources"]:
            assert set(self.figures["quality"].values()) == {0}, self.figures["quality"]

    def sums(self, figure):
        return sum((collections.Counter(layer[figure]) for layer in self.layers.values()), collections.Counter())

    def tensors(self, layer):
        return {tensor["name"]: tensor for tensor in self.layers[layer]["tensors"]}

    def calls(self, layer):
        return {phase: figures["calls"] for phase, figures in self.layers[layer]["phases"].items()}

    def __getitem__(self, layer):
        return self.layers[layer]


def train(model, optimizer, batch, steps=2):
    for _ in range(steps):
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()
