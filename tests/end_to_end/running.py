import json
import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("LAYERMEM_TEST_BUILD", ROOT / "build/release"))
CMAKE_CACHE = dict(re.findall(r"^(\w+):\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE))
SANITIZERS = CMAKE_CACHE["LAYERMEM_SANITIZE"]
KIB, MIB = 1 << 10, 1 << 20


def without_sanitizers(reason):
    return pytest.mark.skipif(bool(SANITIZERS), reason=f"{reason}; the release build runs this")


def run(*command, status=0, env=None, **options):
    result = subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        text=True,
        timeout=300,
        env={**os.environ, **(env or {})},
        **options,
    )
    assert result.returncode == status, result.stderr
    return result


def waiting(*command):
    """Starts `training` with wait_in, and returns once it waits for a line."""
    job = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert job.stdout.readline() == "waiting\n"
    return job


def preloaded():
    return {"LD_PRELOAD": str(BUILD / "lib/liblayermem_malloc.so")}


def mpirun(ranks):
    return ["mpirun", "--oversubscribe", "--bind-to", "none", "-n", ranks]


def report(*arguments):
    """The JSON report, after checking the sums that must hold in every one."""
    result = json.loads(run("layermem", "report", "--format", "json", *arguments).stdout)
    for rank in result["ranks"]:
        for space in rank["spaces"].values():
            assert sum(sum(layer["at_peak"].values()) for layer in space["layers"]) == space["peak_bytes"]
            assert sum(sum(layer["live"].values()) for layer in space["layers"]) == space["live_bytes"]
            for moment, whole in (("at_peak", space["peak_bytes"]), ("live", space["live_bytes"])):
                for entries in (space[f"blocks_{moment}"], space[f"sites_{moment}"]):
                    assert entries is None or sum(entry["bytes"] for entry in entries) == (whole or 0)
    return result


def host(result, rank=0):
    return result["ranks"][rank]["spaces"]["host"]


def layers(result, rank=0):
    return {layer["name"]: layer for layer in host(result, rank)["layers"]}
