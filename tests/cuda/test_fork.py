"""A forked child takes no lock of its parent's."""

import sys

from torch_runs import LAYERMEM, PROGRAMS, under_pytorch


def test_children_that_are_forked_while_a_thread_uses_the_cuda_allocator_end(machine):
    command = [*LAYERMEM, "run", "--", sys.executable, PROGRAMS / "forks.py", 150]
    assert machine.run(*command, env=under_pytorch(machine), seconds=90).stdout == "150 ended\n"
