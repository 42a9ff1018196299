"""Which processes are ranks."""

import signal
from pathlib import Path

import pytest
from profiles import MIB, PROGRAMS, Rank, run

JOB = ["python", PROGRAMS / "processes.py"]
RUN = ["layermem", "run", "--"]
MPIRUN = ["mpirun", "--oversubscribe", "-n", "2"]


@pytest.mark.parametrize("how", ["fork", "spawn"])
def test_data_loaders_are_no_ranks_and_count_nothing_again(how):
    run(*RUN, *JOB, how)
    profile = Rank()
    assert (len(profile.run["ranks"]), profile.run["run"]["notices"], profile.steps) == (1, [], 3)
    assert profile.run["run"]["program"] == "processes.py"
    assert 100 * MIB < profile.peak < 101 * MIB


@pytest.mark.parametrize(
    "command",
    [[*RUN, *JOB, "ranks"], [*RUN, *MPIRUN, *JOB, "mpi"], [*MPIRUN, *RUN, *JOB, "mpi"]],
    ids=["torch.multiprocessing", "around mpirun", "inside mpirun"],
)
def test_each_rank_has_its_own_figures(command):
    run(*command)
    ranks = [Rank(rank=rank) for rank in range(2)]
    assert [(rank.steps, rank["Sequential.0"]["max"]["weight"]) for rank in ranks] == [(3, 3200), (3, 6400)]
    assert [rank["state"] for rank in ranks[0].run["ranks"]] == ["finished"] * 2


def test_a_kill_in_step_5_leaves_the_open_call_and_the_owners():
    run(*RUN, *JOB, "kill", status=-signal.SIGKILL)
    profile = Rank()
    assert (profile.figures["state"], profile.steps) == ("died", 4)
    assert profile.figures["open_call"] == {"step": 5, "layer": "Sequential.1", "phase": "forward"}
    assert profile["Sequential.1"]["live"] == {"undecided": 4 * MIB}
    assert profile["Sequential.0"]["live"] == {"weight": 3600, "gradient": 3600, "activation": 400}


def test_the_program_keeps_its_own_sitecustomize_and_imports_no_pytorch_for_layermem():
    Path("sitecustomize.py").write_text("print('mine')")
    script = "import sys; print('torch' in sys.modules, any('_boot' in path for path in sys.path))"
    printed = run(*RUN, "python", "-c", script, env={"PYTHONPATH": "."}).stdout
    assert printed.splitlines()[-2:] == ["mine", "False False"]
