"""Whole programs with a known problem, their fixed forms, and programs with none."""

import os
import re
import sys
from pathlib import Path

import pytest
from profiles import MIB, PROGRAMS, Rank, run

# The first finding's kind, cause and keeper.
PROBLEMS = {
    "metric_with_graph": ("leak", "graph", "running"),
    "loss_with_graph": ("leak", "graph", "running"),
    "first_tokens": ("leak", "view", "pooled"),
    "cycles": ("leak", "cycle", "Result.logits"),
    "holes": ("heap", None, None),
    "new_shapes": ("library_cache", None, None),
    "loaded_weights": ("unused", None, "resumed['model']"),
    "gathered_logits": ("evaluation", None, None),
    "validation_with_gradients": ("graph_in_evaluation", None, None),
    "checkpoints_in_eval_mode": ("idle_checkpointing", None, None),
    "large_vocabulary": ("loss", None, None),
    "copied_pages": ("workers", None, None),
    "kept_labels": ("shared_memory", "container", "truth"),
    "one_weight_in_a_file": ("mapped_file", "view", "model[1].weight"),
    "hook_outputs": ("leak", "container", "probe.seen[*]"),
    "module_attribute": ("leak", "container", "model[*].maps"),
    "hidden_state": ("leak", "graph", "state"),
    "numpy_predictions": ("leak", "container", "predictions"),
    "growing_concatenation": ("leak", "container", "bank"),
    "cached_masks": ("leak", "container", "mask_of"),
    "saved_exceptions": ("leak", "container", "errors"),
    "best_states": ("leak", "container", "saver.history"),
    "forgotten_teacher": ("unused", None, "teacher"),
    "checkpoint_without_gradients": ("idle_checkpointing", None, None),
}
# What arithmetic says of their first findings.
FIGURES = {
    "metric_with_graph": {"bytes_per_step": 3 * 512 * 256 * 4},
    "first_tokens": {"bytes_per_step": MIB},
    "loaded_weights": {"bytes": 2 * 1024 * 1024 * 4},
    "gathered_logits": {"bytes": 2 * 30 * 32 * 4096 * 4},
    "large_vocabulary": {"bytes": 3 * 512 * 8000 * 4},
    "kept_labels": {"bytes_per_step": MIB},
    "hook_outputs": {"bytes_per_step": 4 * 64 * 256 * 4},
}
HEALTHY = re.findall(r"^def (\w+)", (PROGRAMS / "causes/healthy.py").read_text(), re.MULTILINE)


def findings(folder):
    """These two depend on the sizes of a correct program, and on how malloc has laid it out."""
    found = Rank(folder).run["findings"]
    return [each for each in found if each["kind"] != "workspace" and (each["kind"] != "heap" or "holes" in folder)]


def test_the_first_finding_has_the_cause():
    run(sys.executable, PROGRAMS / "causes/problems.py", *PROBLEMS)
    first = {name: Rank(name).run["findings"][0] for name in PROBLEMS}
    assert {name: (each["kind"], each["cause"], each["kept_by"]) for name, each in first.items()} == PROBLEMS
    for name, figures in FIGURES.items():
        assert {key: first[name][key] for key in figures} == pytest.approx(figures, rel=1e-4), name
    for name in PROBLEMS.keys() - {"holes"}:
        assert len(findings(name)) == 1, name
        if first[name]["kind"] == "leak":
            assert f"`{first[name]['kept_by']}`" in Path(name, "stderr").read_text(), name

    assert first["hook_outputs"]["layer"] == "Sequential"
    assert first["cycles"]["last_step"] > first["cycles"]["first_step"] + 30  # the collector has freed them since
    assert "8.0 KiB of each 1.0 MiB" in first["first_tokens"]["message"]
    assert not [leak for leak in Rank("holes").host["leaks"] if leak["layer"] is None]
    reading = Rank("one_weight_in_a_file").host["reading"]
    assert 32 * MIB <= reading["mapped_file_bytes"] <= 56 * MIB
    assert reading["code_bytes"] > 4 * MIB
    # Each of two workers touches half of 600,000 strings of 349 bytes. Readings are rationed, so the last may be early.
    children = Rank("copied_pages").figures["children"]
    assert [32 * MIB <= child["most_private_bytes"] <= 150 * MIB for child in children] == [True, True]


def test_the_fixed_forms_have_none():
    forms = [f"{name}-fixed" for name in PROBLEMS]
    run(sys.executable, PROGRAMS / "causes/problems.py", *forms)
    found = {form: [each["kind"] for each in findings(form)] for form in forms}
    assert {form: kinds for form, kinds in found.items() if kinds} == {"holes-fixed": ["leak"]}  # it still has its list


def test_healthy_programs_get_no_finding_and_no_warning():
    """HEALTHY_RUNS=20 repeats each with that many seeds."""
    runs = [f"{name}-{seed}" for seed in range(int(os.environ.get("HEALTHY_RUNS", "1"))) for name in HEALTHY]
    run(sys.executable, PROGRAMS / "causes/healthy.py", *runs)
    assert len(HEALTHY) == 10
    assert {each: found for each in runs if (found := findings(each))} == {}
    assert [each for each in runs if "layermem" in Path(each, "stderr").read_text()] == []
