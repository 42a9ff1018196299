"""Programs of any size, for tests/programs/blocks.cpp to record."""

import contextlib
import json

from running import run

FORWARD, BACKWARD, OPTIMIZER = 1, 2, 3
WEIGHT, GRADIENT, STATE, COMMUNICATION = 0, 1, 2, 6


class Program:
    """It counts its own peak."""

    def __init__(self):
        self.lines, self.live, self.peak = [], {}, 0

    def say(self, *words):
        self.lines.append(" ".join(map(str, words)))

    def alloc(self, size):
        block = len(self.lines) + 1
        self.live[block] = size
        self.peak = max(self.peak, sum(self.live.values()))
        self.say("alloc", block, size)
        return block

    def free(self, *blocks):
        for block in blocks:
            del self.live[block]
            self.say("free", block)

    def declared(self, size, layer, role):
        block = self.alloc(size)
        self.say("declare", block, 0, size, layer, role)
        return block

    @contextlib.contextmanager
    def call(self, layer, phase=FORWARD):
        self.say("enter", layer, phase)
        yield
        self.say("exit")

    def record(self, name, rank=0, ranks=1, env=None, status=0, **tags):
        variables = {"LAYERMEM_OUTPUT": name, "LAYERMEM_RUN_ID": "run", "RANK": str(rank), "WORLD_SIZE": str(ranks)}
        if tags:
            variables["LAYERMEM_TAG"] = ",".join(f"{key}={value}" for key, value in tags.items())
        run("blocks", input="\n".join(self.lines), env=variables | (env or {}), status=status)
        return name


def chain(layers, steps=2, program=None):
    """Each layer is its name's (weights, activation, scratch in backward). Optimizer state comes in step 1."""
    program = program or Program()
    for name, (weights, _, _) in layers.items():
        program.declared(weights, name, WEIGHT)
    for step in range(steps):
        saved = {}
        for name, (_, activation, _) in layers.items():
            with program.call(name):
                saved[name] = program.alloc(activation)
        for name, (_, _, scratch) in reversed(layers.items()):
            with program.call(name, BACKWARD):
                program.free(program.alloc(scratch), saved[name])
        for name, (weights, _, _) in layers.items():
            with program.call(name, OPTIMIZER):
                if step == 0:
                    program.alloc(2 * weights)
        program.say("step")
    return program


def stack(sizes, checkpointed=(), steps=2, first=0, program=None):
    """A native framework's blocks. Each keeps one of `sizes` for its backward, unless it is checkpointed."""
    program, edge = program or Program(), 1000
    for _ in range(steps):
        edges, saved = [program.alloc(edge)], {}
        for block, size in enumerate(sizes, first):
            with program.call(f"net.{block}"):
                program.say("input", edges[-1])
                saved[block] = program.alloc(size)
                edges.append(program.alloc(edge))
                program.say("output", edges[-1])
                if block in checkpointed:
                    program.free(saved.pop(block))
        program.free(edges.pop())
        for block, size in reversed(list(enumerate(sizes, first))):
            with program.call(f"net.{block}", BACKWARD):
                again = saved.get(block) or program.alloc(size)
                program.free(program.alloc(3 * edge), again, edges.pop())
        program.say("step")
    return program


def plan(*arguments, status=0, command="plan"):
    """The JSON, after checking the sums that must hold in every report."""
    result = json.loads(run("layermem", command, *arguments, "--format=json", status=status).stdout)
    assert result["run"]["predicted"] is True
    for space in (space for rank in result["ranks"] for space in rank["spaces"].values()):
        assert sum(sum(layer["at_peak"].values()) for layer in space["layers"]) == space["peak_bytes"]
    answer = result["plan"]
    worst = next(rank for rank in result["ranks"] if rank["rank"] == answer["rank"])
    assert answer["peak_bytes"] == worst["spaces"][answer["space"]]["peak_bytes"]
    return result


def refusal(*arguments):
    result = run("layermem", "plan", *arguments, status=2)
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    return result.stderr
