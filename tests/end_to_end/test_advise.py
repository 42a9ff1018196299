"""What-ifs and advice for a native framework, against programs that count their own peaks."""

import itertools
import random
import signal

import pytest
from models import OPTIMIZER, STATE, Program, chain, plan, refusal, stack
from running import MIB, report, run

SIZES = [3 * MIB, 8 * MIB, MIB, 5 * MIB]


def advise(*arguments, status=0):
    return plan(*arguments, status=status, command="advise")


def fitting(budget):
    return [f"--fit={budget}", "--margin=0", "--peak-only"]


def numbers(result):
    return {int(name.split(".")[1]) for entry in result["advice"] for name in entry["layers"]}


def test_each_set_of_checkpoints_gives_the_programs_own_peak():
    stack(SIZES).record("run")
    for chosen in [*itertools.combinations(range(4), 1), *itertools.combinations(range(4), 3)]:
        result = plan("run", *(f"--checkpoint= net.{block} " for block in chosen))
        (entry,) = result["advice"]
        assert result["plan"]["peak_bytes"] == entry["peak_bytes"] == stack(SIZES, chosen).peak
        assert (entry["saves_bytes"], entry["how"]) == (stack(SIZES).peak - entry["peak_bytes"], None)
        assert numbers(result) == set(chosen)


def test_a_gpus_need_is_what_must_fit():
    program = Program()
    program.alloc(100 * MIB)
    program.say("gpu", 1)
    stack(SIZES, program=program).record("run")
    answer = plan("run", "--checkpoint=net.*", *fitting(9 * MIB))["plan"]
    assert (answer["space"], answer["peak_bytes"], answer["fits"]) == ("cuda:1", stack(SIZES, range(4)).peak, True)


def test_checkpoints_combine_with_a_search_for_the_largest_batch():
    runs = [stack([batch * MIB] * 4).record(f"b{batch}", batch=batch) for batch in (2, 4)]
    assert plan(*runs, "--vary=batch", *fitting(41 * MIB))["plan"]["value"] == "10"
    assert plan(*runs, "--vary=batch", "--checkpoint=net.*", *fitting(41 * MIB))["plan"]["value"] == "40"


@pytest.mark.parametrize("blocks", [5, 30])
def test_advice_fits_and_has_no_checkpoint_to_spare(blocks):
    sizes = random.Random(blocks).sample(range(MIB, 9 * MIB), blocks)
    stack(sizes).record("run")
    for budget in (sum(sizes) // 2, sum(sizes) * 3 // 4):
        result = advise("run", *fitting(budget))
        chosen = numbers(result)
        assert result["plan"]["peak_bytes"] == stack(sizes, chosen).peak <= budget
        assert all(stack(sizes, chosen - {block}).peak > budget for block in chosen)


def test_it_says_that_nothing_is_needed_or_that_nothing_is_enough():
    stack(SIZES).record("layermem-out")
    assert advise(*fitting(20 * MIB))["advice"] == []
    answer = advise(*fitting(MIB), status=1)["plan"]
    every_set = (chosen for count in range(5) for chosen in itertools.combinations(range(4), count))
    assert (answer["fits"], answer["peak_bytes"]) == (False, min(stack(SIZES, each).peak for each in every_set))


def test_the_peak_is_followed_from_one_stage_of_a_pipeline_to_the_next():
    stages = [[4 * MIB] * 4, [3 * MIB] * 4, [MIB] * 4]
    for rank, sizes in enumerate(stages):
        stack(sizes, first=4 * rank).record("run", rank, 3)
    result = advise("run", *fitting(10 * MIB))
    assert [rank["spaces"]["host"]["peak_bytes"] for rank in result["ranks"]] == [
        stack(sizes, numbers(result), first=4 * rank).peak for rank, sizes in enumerate(stages)
    ]
    assert (numbers(result), result["plan"]["rank"]) == ({0, 1, 4}, 1)
    assert numbers(report("run")) == {0, 1, 2}


def test_of_many_ranks_only_those_that_can_hold_the_peak_are_replayed():
    for rank in range(18):
        stack([(5 if rank == 17 else 4) * MIB] * 4, steps=1).record("run", rank, 18)
    result = advise("run", *fitting(11 * MIB))
    assert [rank["rank"] for rank in result["ranks"]] == [0, 17]
    assert (numbers(result), result["plan"]["rank"]) == ({0, 1}, 17)


def test_advice_follows_a_death_after_a_whole_step():
    program = stack(SIZES)
    with program.call("net.0"):
        program.alloc(40 * MIB)
        program.say("fail", 1 << 40)
        program.say("kill")
    program.record("run", status=-signal.SIGKILL)
    text = run("layermem", "report", "run", "--format=death").stdout
    assert text.index("could not") < text.index("1  Checkpoint") < text.index("in the steps that ended")


def test_a_native_optimizers_state_is_shared_evenly():
    program = Program()
    program.declared(8 * MIB, "net.0", STATE)
    stack(SIZES, steps=1, program=program).lines.pop()
    program.declared(1000, "net.0", 1)
    with program.call("adam", OPTIMIZER):
        pass
    program.say("step")
    program.record("run")
    assert plan("run", "--shard-optimizer=4")["plan"]["peak_bytes"] == program.peak - 6 * MIB
    assert "does not name its optimizer" in refusal("run", "--optimizer-step=fused")


def test_refusals_name_their_causes():
    stack(SIZES).record("run")
    chain({"net.a": (100, MIB, 100)}).record("plain")
    stack([MIB] * 20_000, steps=1).record("long")
    for arguments, cause in [
        (["run", "--checkpoint=nets.*"], "the nearest are net.*"),
        (["run", "--checkpoint", ""], "matches no layer"),
        (["run", "--chunk-loss=1"], "from 2 to 1024"),
        (["run", "--chunk-loss=4"], "does not have PyTorch's operators"),
        (["run", "--shard-optimizer=2"], "no optimizer ran"),
        (["run", "--optimizer-step=fast"], "use foreach, single, fused or in-backward"),
        (["run", "plain", "--checkpoint=net.*"], "exactly one run"),
        (["plain", "--checkpoint=net.a"], "must call layermem_on_input and layermem_on_output"),
        (["long", "--checkpoint=net.0"], "higher LAYERMEM_JOURNAL_EVENTS"),
    ]:
        assert cause in refusal(*arguments)
    assert "use checkpoint, chunk_loss" in run("layermem", "advise", "run", "--only=offload", status=2).stderr
    assert advise("plain")["advice"] == report("plain")["advice"] == []
