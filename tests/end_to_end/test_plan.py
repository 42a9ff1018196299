"""Plans by a tag. The expected figures are those of the same program at the larger value."""

import random
from pathlib import Path

import pytest
from models import BACKWARD, GRADIENT, OPTIMIZER, WEIGHT, Program, chain, plan, refusal
from running import KIB, MIB, host, layers, report, run


def net(batch, **options):
    """The peak is in the head's scratch at a small batch, and in the stem's at a large one."""
    sizes = {"net.stem": (KIB, 4000 * batch, 9000 * batch), "net.head": (MIB, 100 * batch + 64, 200_000)}
    return chain(sizes, **options)


def recorded(build, *values, tag="batch"):
    return [build(value).record(f"{tag}{value}", **{tag: value}) for value in values]


def figures(result):
    space = host(result)
    return space["peak_bytes"], space["peak_at"], space["live_bytes"], space["layers"]


@pytest.mark.parametrize("batch", [1, 4, 6, 64])
@pytest.mark.parametrize("view", [(), ("--depth=1",)])
def test_the_whole_report_is_that_of_the_real_run(batch, view):
    *runs, real = *recorded(net, 8, 4), net(batch).record("real")
    result = plan(*runs, "--set", f"batch={batch}", *view)
    assert figures(result) == figures(report(real, *view))
    assert result["plan"]["peak_bytes"] == net(batch).peak
    assert host(result)["peak_at"]["layer"] == ("net.stem" if batch == 64 else "net.head")
    assert result["run"]["tags"] == {"batch": str(batch)}
    assert result["plan"]["less_certain"] == {"bytes": 0, "share": 0, "layers": []}


def random_program(seed, batch):
    """Blocks of any lifetime, split among layers, and handed from one to another."""
    program, names = Program(), ["a", "a.b", "c", "d"]
    kept = []
    for _ in range(2):
        choose, older = random.Random(seed), kept
        kept = []
        for _ in range(40):
            with program.call(choose.choice(names), choose.randrange(1, 4)):
                for _ in range(choose.randrange(4)):
                    half = choose.choice([0, 64, 1000]) * batch + choose.choice([8, 512, 30_000])
                    kept.append(program.alloc(2 * half))
                    for role in (WEIGHT + 3, GRADIENT)[: choose.choice([0, 0, 0, 1, 2])]:
                        program.say("declare", kept[-1], half, half, choose.choice(names), role)
                if kept and choose.random() < 0.7:
                    program.free(kept.pop(choose.randrange(len(kept))))
        program.free(*older)
        program.say("step")
    return program


@pytest.mark.parametrize("seed", range(8))
def test_random_programs_are_predicted_to_the_byte(seed):
    *runs, real = recorded(lambda batch: random_program(seed, batch), 2, 3, 50)
    assert figures(plan(*runs, "--set=batch=50")) == figures(report(real))


@pytest.mark.parametrize(
    ("size", "values"),
    [
        (lambda n: 40 * n * n + 7000 * n + 512, (16, 32, 48, 64)),
        (lambda n: 100 * (n - 1), (32, 48, 64)),
        (lambda n: 50_000 * (n - 1), (32, 64)),
        (lambda n: 4 * n**3 + 128, (16, 24, 32)),
        (lambda n: 4 * n * (n // 2 + 2) ** 2, (8, 16, 24, 32)),
        (lambda n: 4 * (n - 2) ** 3, (8, 16, 32)),
        (lambda n: 4 * (n + 2) ** 3, (8, 16, 24)),
        (lambda n: 3 * 2**20 // n, (2, 4)),
    ],
)
def test_more_runs_follow_curves(size, values):
    runs = recorded(lambda n: chain({"a": (64, size(n), 8)}), *values, tag="n")
    result = plan(*runs, "--set=n=256")
    assert layers(result)["a"]["max"]["activation"] == size(256)
    assert result["plan"]["less_certain"]["bytes"] == 0


def test_sizes_that_an_allocator_rounds_still_follow_their_line():
    runs = recorded(lambda n: chain({"a": (64, -(-30_000 * n // 512) * 512, 8)}), 3, 5, 7)
    assert layers(plan(*runs, "--set=batch=700"))["a"]["max"]["activation"] == pytest.approx(30_000 * 700, rel=0.01)


@pytest.mark.parametrize("linear", [1000, 30_000])
def test_two_runs_of_a_curve_ask_for_a_third(linear):
    runs = recorded(lambda n: chain({"a": (64, 40 * n * n + linear * n, 8)}), 32, 64, tag="n")
    doubts = plan(*runs, "--set=n=256")["plan"]["less_certain"]
    assert doubts["share"] > 0.99
    assert "third run" in doubts["layers"][0]["reasons"][0]


def test_a_curve_with_a_term_for_each_run_is_less_certain():
    runs = recorded(lambda n: chain({"a": (64, 40 * n * n + 7000 * n + 512, 8)}), 32, 48, 64, tag="n")
    doubt = plan(*runs, "--set=n=256")["plan"]["less_certain"]["layers"][0]
    assert (doubt["max_bytes"], doubt["reasons"]) == (
        40 * 256**2 + 7000 * 256 + 512,
        ["a curve that no run checks: add one"],
    )


def switching(batch):
    """From batch 8, `conv` first takes scratch of another kind. Before that, `norm` does."""
    program = Program()
    for _ in range(2):
        with program.call("norm"):
            held = [program.alloc(1000 * batch)]
            program.free(*[program.alloc(50_000) for _ in range(batch < 8)])
        with program.call("conv"):
            sizes = [70_001 * batch] * (batch >= 8) + [300 * batch, 4096, 900 * batch + 8]
            program.free(*[program.alloc(size) for size in sizes])
        program.free(*held)
        program.say("step")
    return program


def test_blocks_match_around_a_gap_and_the_rest_is_called_less_certain():
    runs = recorded(switching, 4, 8)
    answer = plan(*runs, "--set=batch=64")["plan"]
    assert answer["peak_bytes"] == switching(64).peak
    doubts = {each["name"]: (each["at_peak_bytes"], each["max_bytes"]) for each in answer["less_certain"]["layers"]}
    assert doubts == {"conv": (70_001 * 64, 70_001 * 64), "norm": (0, 50_000)}
    assert answer["less_certain"]["share"] == pytest.approx(70_001 * 64 / switching(64).peak)
    words = " ".join(run("layermem", "plan", *runs, "--set=batch=64").stdout.split())
    assert "conv 4.3 MiB 97% 4.3 MiB not in every run" in words


def test_large_scratch_that_only_a_smaller_run_took_is_named_with_the_answer():
    runs = recorded(lambda batch: chain({"a": (64, 1000 * batch, 20_000 * batch * (batch < 8) or 8)}), 4, 8)
    answer = run("layermem", "plan", *runs, "--set=batch=6").stdout.split("\n\n")[0]
    assert "At another moment 78.1 KiB of a is less certain" in answer


def test_equal_chunks_are_not_taken_for_a_square():
    def build(batch):
        program = Program()
        with program.call("a"):
            program.free(*[program.alloc(size) for size in [16_000] * (batch // 4) + [1000 * batch]])
        program.say("step")
        return program

    assert plan(*recorded(build, 4, 8), "--set=batch=64")["plan"]["peak_bytes"] == build(64).peak


def test_a_long_group_is_matched_past_many_gaps():
    def build(batch):
        program, choose = Program(), random.Random(1)
        with program.call("a"):
            for i in range(900):
                program.alloc(choose.randrange(1000, 9000) * batch + choose.choice([0, 0, 256]))
                if batch == 4 and i % 7 == 0:
                    program.alloc(12)
        program.say("step")
        return program

    assert plan(*recorded(build, 4, 8), "--set=batch=64")["plan"]["peak_bytes"] == build(64).peak


@pytest.mark.parametrize("size", [lambda _: 4096, lambda turn: 4096 * (turn + 1)])
@pytest.mark.parametrize("is_kept", [False, True])
def test_blocks_that_grow_in_number_are_followed(size, is_kept):
    def recurrent(length):
        program, states = Program(), []
        for _ in range(2):
            older, states = states, []
            for turn in range(length):
                with program.call("cell"):
                    states.append(program.alloc(size(turn)))
                    program.free(program.alloc(1000))
            with program.call("cell", BACKWARD):
                program.free(*(older if is_kept else states))
            program.say("step")
        return program

    runs = recorded(recurrent, 8, 16, 32, tag="length")
    for length in (2, 15, 100):
        answer = plan(*runs, f"--set=length={length}")["plan"]
        assert answer["peak_bytes"] == recurrent(length).peak
        assert answer["less_certain"]["layers"][0]["name"] == "cell"


def test_a_cache_that_one_run_made_does_not_grow():
    def build(batch):
        program = Program()
        with program.call("net.stem"):
            for _ in range(batch // 8 and 3):
                program.alloc(MIB)
        return net(batch, program=program)

    assert plan(*recorded(build, 4, 8), "--set=batch=64")["plan"]["peak_bytes"] == build(64).peak


def on_gpus(batch):
    """Rank 1 has larger samples, and each has a GPU with 3 MiB cached and 5 MiB of context. Returns the worst need."""
    for rank in range(2):
        program = Program()
        program.alloc(900 * MIB)  # the host is not what --fit is about
        program.say("gpu", rank + batch % 3, "pool", 1 << 20, 3 * MIB)
        net(batch * (1 + rank), program=program)
        program.say("charge", sum(program.live.values()) - 900 * MIB + 8 * MIB)
        program.record(f"b{batch}", rank, 2, batch=batch)
    return program.peak - 900 * MIB + 8 * MIB


def test_fit_finds_the_largest_value_for_the_worst_rank():
    on_gpus(4), on_gpus(8)
    limit = on_gpus(777)
    for size, margin, batch in [(limit, "0", 777), (limit - 1, "0%", 776), (limit + MIB, "1MiB", 777)]:
        result = plan("b4", "b8", "--fit", size, "--vary", "batch", "--margin", margin)
        assert result["run"]["tags"]["batch"] == result["plan"]["value"] == str(batch)
    answer = result["plan"]
    assert (answer["rank"], answer["cached_bytes"], answer["untracked_bytes"]) == (1, 3 * MIB, 5 * MIB)
    assert answer["need_bytes"] == limit
    assert answer["fits"] is True

    answer = plan("b4", "b8", "--fit=100 MiB", "--vary=batch")["plan"]
    assert answer["margin_bytes"] == 5 * MIB
    assert on_gpus(int(answer["value"])) <= 95 * MIB < on_gpus(int(answer["value"]) + 1)
    alone = plan("b4", "b8", "--set=batch=777", "--rank=0")
    assert alone["plan"]["peak_bytes"] == net(777).peak
    assert "rank 0 alone" in alone["run"]["notices"][0]


def pooled(batch, reserved):
    """One block of a MiB for each sample, in a pool that reserves so many MiB."""
    program = Program()
    program.say("gpu", 0, "pool", 2, reserved * MIB)
    program.alloc(batch * MIB)
    program.say("step")
    return program


def test_an_arena_needs_its_own_size_until_it_is_full():
    runs = recorded(lambda batch: pooled(batch, 900), 4, 8)
    assert {plan(*runs, f"--set=batch={batch}")["plan"]["need_bytes"] for batch in (1, 8, 900)} == {900 * MIB}
    assert plan(*runs, "--fit=960MiB", "--vary=batch")["plan"]["value"] == "900"


def test_cached_memory_keeps_to_its_highest_share_of_the_peak():
    runs = recorded(lambda batch: pooled(batch, -(-batch // 20) * 20), 19, 32)
    assert plan(*runs, "--set=batch=320")["plan"]["cached_bytes"] == 320 * MIB * (40 - 32) // 32


@pytest.mark.parametrize(("rise", "batch", "extended"), [(9, 408, 900), (9, 12, 9), (5, 408, 0)])
def test_a_need_that_rests_on_a_rise_of_untracked_memory_says_so(rise, batch, extended):
    def build(value):
        program = Program()
        program.say("gpu", 0, "pool", 2, 0)
        program.alloc(value * MIB)
        program.say("charge", (value + 700 + rise * (value == 8)) * MIB)
        program.say("step")
        return program

    question = [*recorded(build, 4, 8), f"--set=batch={batch}"]
    assert plan(*question)["plan"]["untracked_bytes"] == (700 + rise + extended) * MIB
    text = run("layermem", "plan", *question).stdout
    for said in (text, " ".join(plan(*question)["run"]["notices"])):
        assert ("900.0 MiB only extends a rise of 9.0 MiB" in said) == ("may be chance" in said) == (extended == 900)


@pytest.mark.parametrize(("longest", "warning"), [(109, "9% more activations"), (150, "its peak came in step 3")])
def test_steps_of_other_sizes_are_not_mixed_and_are_warned_of(longest, warning):
    def build(batch):
        program = Program()
        for length in (100, 100, longest, 100):
            with program.call("a"):
                block = program.alloc(batch * length)
            program.free(block)
            with program.call("a", OPTIMIZER):
                program.free(program.alloc(1000))
            program.say("step")
        return program

    result = plan(*recorded(build, 4, 8), "--set=batch=64")
    assert (result["plan"]["peak_bytes"], result["plan"]["less_certain"]["bytes"]) == (6400, 0)
    assert warning in " ".join(result["run"]["notices"])


def test_what_does_not_fit_has_the_status_1():
    on_gpus(4), on_gpus(8)
    assert plan("b4", "b8", "--fit=9MiB", "--vary=batch", status=1)["plan"]["fits"] is False
    assert "no batch fits" in run("layermem", "plan", "b4", "b8", "--fit=9MiB", "--vary=batch", status=1).stdout
    assert "not fit" in run("layermem", "plan", "b4", "b8", "--fit=20MiB", "--set=batch=999", status=1).stdout


def test_every_format_says_that_it_is_predicted():
    question = ["layermem", "plan", *recorded(net, 4, 8), "--set=batch=64"]
    parts = run(*question).stdout.split("\n\n")
    assert [part for part in parts if "predicted" not in part.split("\n")[0].lower()] == [parts[-1]]
    assert parts[-1].startswith("Notes")
    assert "Predicted peak" in run(*question, "--format=markdown").stdout
    run(*question, "-o", "plan.csv")
    assert {line.rsplit(",", 1)[1] for line in Path("plan.csv").read_text().splitlines()} == {"predicted", "true"}
    assert "no format 'trace'" in refusal(*question[2:], "--format=trace")


def test_a_run_that_cannot_show_its_later_steps_is_named():
    net(4, steps=1).record("short", batch=4)
    assert "short: it has only step 1" in plan("short", *recorded(net, 8), "--set=batch=9")["run"]["notices"][1]

    def last_is_short(batch):
        program = Program()
        for size in (batch, batch, 1):
            with program.call("a"):
                block = program.alloc(1000 * size)
            program.free(block)
            program.say("step")
        return program

    def evaluates(batch):
        program = net(batch)
        with program.call("net.stem"):
            program.free(program.alloc(30_000 * batch))
        return program

    notices = plan(*recorded(evaluates, 5, 6), "--set=batch=64")["run"]["notices"]
    assert "net.stem held more outside the steps compared" in notices[0]
    assert "short last batch" in run("layermem", "plan", *recorded(last_is_short, 2, 3), "--set=batch=9").stdout


@pytest.mark.parametrize(
    ("other", "tags", "cause"),
    [
        (net(8), {}, "b has no tag 'batch'"),
        (net(8), {"batch": "4.0"}, "the same batch, 4"),
        (net(8), {"batch": "eight"}, "'eight', which is not a number"),
        (net(8), {"batch": 8, "dtype": "bf16"}, "the tag 'dtype' differs too"),
        (net(8, steps=0), {"batch": 8}, "no whole step: no step ended"),
        (chain({"net.stem": (KIB, 8, 8)}), {"batch": 8}, "different models: the layer net.head is only in a"),
        (chain({"net.stem": (KIB, 8, 8), "net.head": (5, 8, 8)}), {"batch": 8}, "net.head has 1048576 and 5 bytes"),
    ],
)
def test_runs_that_cannot_be_compared_are_refused(other, tags, cause):
    assert cause in refusal(net(4).record("a", batch=4), other.record("b", **tags), "--set=batch=64")


def test_missing_ranks_are_refused():
    net(4).record("a", batch=4)
    assert "no profile of rank 1" in refusal("a", net(8).record("b", 0, 2, batch=8), "--set=batch=64")
    assert "different rank counts" in refusal("a", net(8).record("b", 1, 2, batch=8), "--set=batch=64")


def test_steps_that_were_settled_in_parts_are_predicted_to_the_byte():
    def long(batch):
        return chain({f"layer{i}": (8, (i + 1) * batch, 8) for i in range(500)})

    runs = [long(batch).record(f"{batch}", env={"LAYERMEM_JOURNAL_EVENTS": "1024"}, batch=batch) for batch in (4, 8)]
    assert plan(*runs, "--set=batch=64")["plan"]["peak_bytes"] == long(64).peak


def test_a_tag_can_be_ignored_and_weights_can_grow():
    for width in (2, 4):
        chain({"a": (100 * width**2, 8, 8)}).record(f"w{width}", width=width, job=width + 100)
    result = plan("w2", "w4", "--set", " width = 1e1", "--ignore-tag", "job")
    assert layers(result)["a"]["max"]["weight"] == 10_000
    assert "weights differ" in result["plan"]["assumptions"][0]


def test_questions_that_make_no_sense_are_refused():
    runs = recorded(net, 4, 8)
    for question, cause in [
        ("", "plan needs --set"),
        ("--set=batch", "not TAG=VALUE"),
        ("--set=Batch=9", "no tag 'Batch', only batch"),
        *((f"--set=batch={value}", "not a number above 0") for value in ["", "0", "-1", "nan", "inf", "6 4", "0x10"]),
        ("--set=batch=1e15", "over 256 PiB"),
        ("--vary=batch", "needs --fit"),
        ("--set=batch=9;--grid=2x2x2", "describes no shard"),
        ("--fit=1g;--vary=batch;--grid=2x2x2", "neither --set nor --grid"),
        ("--fit=lots;--vary=batch", "not a size"),
        ("--fit=1g;--vary=batch;--margin=5", "--margin: '5' is not a share"),
        ("--fit=1g;--vary=batch;--margin=100%", "leaves nothing"),
        ("--set=batch=9;--space=cuda", "no block in the space 'cuda'"),
        ("--fit=1g", "use --set or --vary"),
        ("--fit=1g;--vary=batch=4", "the tag's name alone"),
        ("--set=grid=4x2x2", "use --grid"),
        ("--grid=2x0x2", "not DxHxW"),
    ]:
        assert cause in refusal(*runs, *filter(None, question.split(";")))
    assert "two runs" in refusal(runs[0], "--set=batch=9")
    flat = recorded(lambda _: net(4), 1, 2, tag="seed")
    assert "does not grow with seed" in refusal(*flat, "--fit=1g", "--vary=seed")
    falling = recorded(lambda n: net(256 // n), 2, 4, tag="parts")
    assert "falls as parts rises" in refusal(*falling, "--fit=1g", "--vary=parts")
