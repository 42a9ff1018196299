"""`run --layers-from nvtx`, on tests/programs/ranges.cpp, which explains the words of a script. Sizes are in MiB."""

import json
import re
import shlex
from pathlib import Path

import pytest
from running import BUILD, MIB, ROOT, host, layers, mpirun, report, run, without_sanitizers

SOURCE = BUILD / "lib/liblayermem_nvtx.so.0"
RUN = ["layermem", "run", "--layers-from", "nvtx", "--min-block", "1MiB"]
pytestmark = pytest.mark.skipif(not SOURCE.exists(), reason="this build had no NVTX headers")


def record(script, *options, env=None):
    run(*RUN, *options, "--", "ranges", *shlex.split(script), env=env)
    return report("--top", "0")


def held(result, rank=0):
    """What each layer holds at the end, by role."""
    live = {name: layer["live"] for name, layer in layers(result, rank).items()}
    return {name: {role: size / MIB for role, size in roles.items()} for name, roles in live.items() if roles}


def sizes(result, rank=0):
    return {name: sum(roles.values()) for name, roles in held(result, rank).items()}


def steps(result):
    return result["ranks"][0]["steps"]


def unbalanced(result):
    return result["ranks"][0]["quality"]["unbalanced_calls"]


def notices(result):
    return [text for text in result["ranks"][0]["notices"] if "NVTX" in text]


def test_ranges_become_rows_with_no_other_option():
    script = shlex.split("push=conv1 keep=4 pop push=conv2 keep=8 pop")
    said = run("layermem", "run", "--layers-from", "nvtx", "--", "ranges", *script).stderr
    assert "liblayermem" not in run("ldd", BUILD / "bin/ranges").stdout
    assert "NVTX" not in said
    result = report()
    assert {name: roles for name, roles in held(result).items() if name != "(outside)"} == {
        "conv1": {"activation": 4},
        "conv2": {"activation": 8},
    }
    assert (notices(result), unbalanced(result)) == ([], 0)


def test_without_the_option_nothing_is_loaded():
    said = run("layermem", "run", "--malloc", "--", "ranges", "push=a", "keep=1", "pop", env={"LD_DEBUG": "files"})
    assert SOURCE.name not in said.stderr
    assert list(layers(report())) == ["(outside)"]


@pytest.mark.parametrize("form", ["A", "W", "ExA", "ExW", "registeredA", "registeredW"])
def test_every_form_of_a_range_and_a_mark(form):
    ranges = "push=é中😀 keep=1 pop start='bw b' keep=2 end mark=step mark=other"
    result = record(f"form={form} {ranges} domain=lib {ranges} keep=4")
    forward, backward = {"activation": 1}, {"activation_gradient": 2}
    assert held(result) == {
        "é中😀": forward,
        "b": backward,
        "lib.é中😀": forward,
        "lib.b": backward,
        "(outside)": {"other": 4},
    }
    assert (steps(result), unbalanced(result)) == (2, 0)


def test_a_range_without_a_name_is_no_layer():
    assert sizes(record("push=a push= form=none push=x keep=1 pop pop keep=2 pop")) == {"a": 3}


def test_nested_ranges_give_the_tree_and_repeat_no_part_of_a_name():
    result = record(
        "push=net keep=1 push=layers.0 push=mlp keep=2 pop push=layers.0.mlp keep=4 pop push=net.layers.0.ln keep=8 pop"
        " push=layers.0 keep=16 pop push=s.0 keep=32 pop pop pop"
    )
    assert sizes(result) == {
        "net": 1,
        "net.layers.0.mlp": 6,
        "net.layers.0.ln": 8,
        "net.layers.0": 16,
        "net.layers.0.s.0": 32,
    }


def test_each_domain_has_its_own_stack():
    result = record(
        "push=conv domain=blas push=gemm push=pack keep=1 pop domain= pop keep=2 domain=blas pop keep=4 pop"
    )
    assert sizes(result) == {"conv.blas.gemm.pack": 1, "conv.blas.gemm": 2, "(outside)": 4}
    assert unbalanced(result) == 1  # the last pop


@pytest.mark.parametrize(
    ("forward", "backward", "update"),
    [
        ("push='fw {}'", "push='bw {}'", "push='opt {}'"),
        ("push={}_forward", "push={}_backward", "push={}_update"),
        ("push='{}::Forward'", "push='{}::Backward'", "push='{}::Update'"),
        ("push={}.fwd", "push=bwd/{}", "push=update:{}"),
        ("push=fp_compute:{}", "push=bp_compute{}", "push='opt {}'"),
        ("push=forward push={}", "push=backward push={}", "push=optimizer.step push={}"),
        ("push={} push=forward", "push={} push=backward", "push={} push=update"),
    ],
)
def test_the_phases_of_a_layer_are_one_row(forward, backward, update):
    script = "".join(
        f" {opening.format(name)} keep={size} keep=8 free" + " pop" * opening.count("push=")
        for opening, size in ((forward, 1), (backward, 2), (update, 4))
        for name in ("conv1", "feed_forward")
    )
    result = record(script)
    roles = {"activation": 1, "activation_gradient": 2, "optimizer_state": 4}
    assert held(result) == {"conv1": roles, "feed_forward": roles}
    assert layers(result)["conv1"]["max"]["workspace"] == 8 * MIB


def test_a_backward_on_its_own_thread_finds_its_layer_unless_two_have_that_name():
    forward = "push=a push=fc keep=1 pop push=relu pop pop push=b push=relu pop pop"
    result = record(f"{forward} thread push='fc backward' keep=2 pop push='relu backward' keep=4 pop done")
    assert sizes(result) == {"a.fc": 3, "relu": 4}


def test_a_forward_inside_a_backward_is_a_recomputation():
    result = record("push='fw a' pop push='bw a' push='fw a' keep=1 pop pop")
    assert {phase: each["calls"] for phase, each in layers(result)["a"]["phases"].items()} == {
        "forward": 1,
        "backward": 1,
        "recompute": 1,
    }


def test_names_like_lbanns():
    forward = "push=forward push='fw conv1' keep=4 pop pop"
    batch = f"push='batch %' {forward} push=backward push='bw conv1' free pop pop push=optimize keep=1 pop pop"
    validation = f"push='val %' push='batch eval 0' {forward} free pop pop"
    result = record(f"push='init conv1' keep=2 pop repeat=2 push='epoch %' repeat=3 {batch} done {validation} pop done")
    assert held(result) == {"conv1": {"other": 2}, "(optimizer)": {"optimizer_state": 6}}
    assert set(layers(result)) - {"(outside)"} == {"conv1", "(optimizer)"}
    assert layers(result)["conv1"]["max"]["activation"] == 4 * MIB
    assert steps(result) == 6
    assert set(host(result)["activities"]) == {"setup", "training", "evaluation"}


def test_names_like_calipers_loops():
    inner = "domain=iteration#solver push=0 domain= push=relax keep=1 pop domain=iteration#solver pop"
    loop = f"repeat=3 domain=iteration#mainloop push=% {inner} domain=iteration#mainloop pop done"
    result = record(f"push=main push=mainloop {loop} domain= pop pop")
    assert (sizes(result), steps(result), unbalanced(result)) == ({"relax": 3}, 3, 0)


def test_the_details_that_emit_nvtx_adds_are_cut():
    script = "repeat=2 push='aten::mm, seq = %, op_id = 7' keep=1 pop push='aten::mm, op_id = %' keep=2 pop done"
    assert sizes(record(script)) == {"aten::mm": 6}


def test_a_range_around_steps_is_no_layer_and_a_step_inside_one_is_no_step():
    step = "push='iteration %' push=lstm repeat=2 push='step %' keep=1 pop done pop keep=2 pop"
    result = record(f"push=fit keep=8 repeat=3 {step} done pop push='fw rnn' push='step 0' pop mark=step pop")
    assert (sizes(result), steps(result), unbalanced(result)) == ({"fit": 8, "lstm": 6, "(outside)": 6}, 3, 0)


def test_only_one_thread_ends_steps():
    assert steps(record("repeat=3 push='step %' thread push='batch %' pop done pop done")) == 3


def test_started_steps_may_overlap():
    assert steps(record("start=step repeat=3 start=step thread end done done end")) == 4


def test_a_program_that_ends_its_own_steps_has_no_others():
    assert steps(record("repeat=3 push=step own_step pop done")) == 3


SCRIPT = (
    "repeat=2 push=tick% push='a,b>' keep=1 pop push=Noise push='<a,b' keep=2 pop pop push=step keep=4 pop pop done"
)
PATTERNS = {"step": "TICK#", "ignore": " x , noise,", "forward": "*>", "backward": r"<*,x\,y", "optimizer": "step"}


@pytest.mark.parametrize("by_variables", [False, True])
def test_the_users_patterns_come_before_the_defaults(by_variables):
    if by_variables:
        variables = {f"LAYERMEM_{kind.upper()}_RANGES": text for kind, text in PATTERNS.items()}
        variables |= {"LAYERMEM_LAYERS_FROM": " NVTX ", "LAYERMEM_MIN_BLOCK": "1MiB"}
        run("layermem", "run", "--", "ranges", *shlex.split(SCRIPT), env=variables)
        result = report()
    else:
        result = record(SCRIPT, *(f"--{kind}-ranges={text}" for kind, text in PATTERNS.items()))
    assert held(result) == {"a,b": {"activation": 2, "activation_gradient": 4}, "(optimizer)": {"optimizer_state": 8}}
    assert (steps(result), notices(result)) == (2, [])


def test_patterns_replace_the_defaults_and_may_repeat_escape_except_and_name_a_domain():
    options = ["--step-ranges", "!*", "--ignore-ranges", r"!lib:kept,lib:*", "--ignore-ranges", r"a\,\*"]
    script = "push=step push='a,*' push=a,b domain=lib push=x keep=1 push=kept keep=2 pop pop domain= pop pop pop"
    result = record(script, *options)
    assert (sizes(result), steps(result), notices(result)) == ({"step.a,b": 1, "step.a,b.lib.kept": 2}, 0, [])


def test_a_pattern_that_matches_nothing_is_named():
    (notice,) = notices(record("push='tick 1' pop", "--step-ranges", r"^tick \d+$"))
    assert notice.startswith("no NVTX range matched --step-ranges")


def test_the_reference_lists_the_defaults():
    source = re.sub(r'"\s+R?"\(?', "", (ROOT / "src/support/range_options.hpp").read_text())
    defaults = dict(re.findall(r'"(--\w+-ranges)".*?"([^"]*?)\)?"\}', source, re.DOTALL))
    rows = re.findall(r"^\| `(--\w+-ranges)` \|.*\| (.*) \|$", (ROOT / "docs/reference/nvtx.md").read_text(), re.M)
    assert len(defaults) == 6
    assert {flag: text.replace("`", "") for flag, text in rows} == defaults


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--layers-from", "roctx"], "--layers-from: 'roctx' is no source of layers; use nvtx"),
        (["--layers-from", ""], "--layers-from: '' is no source of layers"),
        (["--step-ranges", "tick"], "--step-ranges needs --layers-from nvtx"),
        (["--layers-from", "nvtx", "--step-ranges", " "], "--step-ranges: name a pattern"),
    ],
)
def test_bad_options_are_refused(options, message):
    assert message in run("layermem", "run", *options, "--", "true", status=2).stderr


def test_started_ranges_may_overlap_and_are_no_parents():
    result = record("push=net start=a keep=1 start=b push=c keep=2 end keep=4 pop keep=8 end keep=16 pop")
    assert (sizes(result), unbalanced(result)) == ({"net.a": 1, "net.c": 6, "net.b": 8, "net": 16}, 0)


def test_a_long_chain_of_overlapping_ranges():
    result = record("push=net start=a repeat=600 start=a end done keep=1 end keep=2 pop keep=4")
    assert (sizes(result), unbalanced(result), notices(result)) == ({"net.a": 1, "net": 2, "(outside)": 4}, 0, [])


def test_a_range_may_end_on_another_thread_and_after_its_own():
    result = record(
        "start=a keep=1 thread keep=2 end done keep=4 thread start=b keep=8 done thread push=c end pop done"
    )
    assert (sizes(result), unbalanced(result)) == ({"a": 1, "(outside)": 6, "b": 8}, 0)


@pytest.mark.parametrize("wrong", ["pop", "end=12345", f"end={2**64 - 1}", "start=x end end=1", "thread push=x done"])
def test_what_is_unbalanced_is_counted_and_moves_nothing(wrong):
    result = record(f"{wrong} push=a keep=1 pop keep=2")
    assert (sizes(result), unbalanced(result)) == ({"a": 1, "(outside)": 2}, 1)


def test_threads_have_their_own_ranges():
    result = record(
        "push=outer thread=4 push=t% repeat=500 start=s end push=op pop done push=op keep=1 pop pop done pop"
    )
    assert sizes(result) == {f"t{thread}.op": 1 for thread in range(4)}
    assert [layers(result)[f"t{thread}.op"]["phases"]["forward"]["calls"] for thread in range(4)] == [501] * 4


def test_a_forked_child_leaves_its_parents_profile_alone():
    result = record("push=step push=a fork keep=8 pop pop push=b keep=8 pop done keep=1 pop pop")
    assert (sizes(result), steps(result), unbalanced(result), len(result["ranks"])) == ({"a": 1}, 1, 0, 1)


def test_copies_of_nvtx_share_their_stacks_and_domains():
    script = "push=a plug_in=b keep=1 pop domain=lib plug_in=c keep=2 pop domain= keep=4 pop"
    result = record(script, env={"PLUG_IN": str(BUILD / "lib/libranges_plug_in.so")})
    assert (sizes(result), unbalanced(result)) == ({"a.b": 1, "a.lib.c": 2, "a": 4}, 0)


def test_pushes_beyond_the_deepest_still_match_their_pops():
    result = record("push=a repeat=300 push=b done keep=1 repeat=299 pop done keep=2 pop keep=4 pop")
    assert (sizes(result), unbalanced(result)) == ({"a.b": 3, "a": 4}, 0)
    assert ["over 256" in notice for notice in notices(result)] == [True]


def test_numbered_names_beyond_a_limit_share_a_row():
    result = record("repeat=1100 push='request %' pop done push='request 7' keep=1 pop push='request 2000' keep=2 pop")
    assert sizes(result) == {"request 7": 1, "request #": 2}
    assert layers(result)["request #"]["phases"]["forward"]["calls"] == 1101 - 1024
    assert ["'request #'" in notice and "--step-ranges" in notice for notice in notices(result)] == [True]


@without_sanitizers("it has one thread, and 20,000 layers are slow")
def test_layers_beyond_a_limit_count_for_the_range_around_them():
    script = "push=kept pop repeat=200 push=a% repeat=100 push=b% pop done pop done push=kept push=new keep=1 pop pop"
    result = record(script)
    assert sizes(result) == {"kept": 1}
    assert ["20,000 layers" in notice for notice in notices(result)] == [True]


@without_sanitizers("the sanitizer keeps freed memory")
@pytest.mark.parametrize("form", ["A", "registeredA"])
def test_names_that_never_repeat_take_no_more_memory(form):
    def names(prefix):
        return f"repeat=100000 push='epoch {prefix}%' push='request {prefix}%' pop pop done resident"

    script = shlex.split(f"form={form} {names(1)} {names(2)} {names(3)}")
    small = {"LAYERMEM_JOURNAL_EVENTS": "4096"}
    _, before, after = map(int, run(*RUN, "--", "ranges", *script, env=small).stdout.split())
    assert after - before < MIB  # which is 5 bytes a name


def test_the_program_gets_the_results_that_it_would_without_a_tool():
    assert run(*RUN, "--", "ranges", "results=step").stdout == run("ranges", "results=step").stdout


def test_the_environment_gains_only_the_variables_that_the_docs_name():
    def variables(*command):
        return dict(each.split("=", 1) for each in run(*command, "env", "-0").stdout.split("\0") if each)

    gained = dict(variables(*RUN, "--").items() - variables().items())
    assert {name for name in gained if not name.startswith("LAYERMEM_")} - {"CUDA_INJECTION64_PATH"} == {
        "LD_PRELOAD",
        "NVTX_INJECTION64_PATH",
    }


def test_another_tool_keeps_the_ranges_and_the_user_is_told():
    tool = {"NVTX_INJECTION64_PATH": "/opt/nsight/libToolsInjection64.so"}
    said = run(*RUN, "--", "printenv", "NVTX_INJECTION64_PATH", env=tool)
    assert said.stdout.strip() == tool["NVTX_INJECTION64_PATH"]
    assert "libToolsInjection64.so, which keeps the ranges" in said.stderr
    # A tool may also come between `run` and the program.
    run(*RUN, "-o", "inner", "--", "env", "NVTX_INJECTION64_PATH=tool.so", "ranges", "push=a", "pop")
    assert ["one tool at a time" in notice for notice in notices(report("inner"))] == [True]


@pytest.mark.parametrize(
    ("script", "advice"), [("keep=1", "switch the program's ranges on"), ("push=main keep=1 pop", "--ignore-ranges")]
)
def test_a_report_without_layers_says_what_to_do(script, advice):
    record(script)
    assert advice in " ".join(run("layermem", "report").stdout.split())


@pytest.mark.parametrize(("name", "is_told"), [("conv", True), ("fw conv", False)])
def test_the_user_is_told_if_no_name_gives_a_phase(name, is_told):
    assert ("--backward-ranges" in json.dumps(record(f"push='{name}' keep=1 pop"))) == is_told


@pytest.mark.skipif(not (BUILD / "lib/liblayermem_cuda.so.0").exists(), reason="only the CUDA source makes ranges")
def test_layermems_own_ranges_are_no_layers():
    said = run(*RUN, "--nvtx", "--", "ranges", "own_call=own", "push=a", "keep=1", "pop").stderr
    assert "--nvtx does nothing" in said
    found = layers(report())
    assert {name: found[name]["phases"]["forward"]["calls"] for name in found.keys() - {"(outside)"}} == {
        "own": 1,
        "a": 1,
    }


def test_the_malloc_source_can_be_left_out():
    said = run(*RUN, "--", "printenv", "LD_PRELOAD", env={"LAYERMEM_MALLOC": "0"}).stdout
    assert Path(said.strip()).name == SOURCE.name


@pytest.mark.parametrize("launcher_is_inside", [False, True])
def test_each_rank_of_mpirun_has_its_layers(launcher_is_inside):
    program = ["sh", "-c", "ranges push=conv keep=$((OMPI_COMM_WORLD_RANK + 1)) pop; true"]
    run(*([*RUN, "--", *mpirun(2)] if launcher_is_inside else [*mpirun(2), *RUN, "--"]), *program)
    result = report()
    assert [sizes(result, rank)["conv"] for rank in range(len(result["ranks"]))] == [1, 2]
    assert "NVTX" not in json.dumps(result)


def test_the_installed_command_finds_the_source_in_a_path_with_a_space_and_says_if_it_is_missing():
    run("cmake", "--install", BUILD, "--prefix", "with space")
    installed = [Path("with space/bin/layermem"), *RUN[1:], "--", "ranges", "push=a", "keep=1", "pop"]
    run(*installed)
    assert sizes(report()) == {"a": 1}
    next(Path("with space").rglob(SOURCE.name)).unlink()
    assert "NVTX's headers" in run(*installed, status=2).stderr
