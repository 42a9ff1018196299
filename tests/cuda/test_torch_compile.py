"""The transformer under torch.compile. A GPU has Inductor; the stand-ins have the same graphs with ATen's kernels."""

from torch_runs import Training, awaits_fix


def compiled(machine, scene):
    return Training(machine, scene, seconds=150)


def test_a_compiled_models_peaks_are_pytorchs_in_every_step(machine):
    run = compiled(machine, "compiled")
    run.check_peaks()
    run.check_state("Transformer")
    assert run.facts["graphs"] == 1


@awaits_fix("the layers inside compiled code cannot be told apart, so their activations are in the root's row")
def test_a_compiled_models_activations_are_in_its_layers(machine):
    layers = compiled(machine, "compiled").profile.gpu["layers"]
    held = {layer["name"]: layer["at_peak"].get("activation", 0) for layer in layers}
    assert sum(size for name, size in held.items() if name.startswith("Transformer.")) > 0.9 * sum(held.values())


def test_under_cuda_graphs_the_steps_the_state_and_the_runs_peaks_are_right(machine):
    run = compiled(machine, "reduce_overhead")
    assert (run.facts["graphs"], run.facts["skipped_cuda_graphs"]) == (1, 0)
    assert run.facts["private_pool"] > 0
    assert run.profile.rank["steps"] == len(run.steps)
    assert run.profile.gpu["peak_bytes"] == run.most("requested_bytes")
    assert run.profile.gpu["reserved_peak_bytes"] == run.most("reserved_bytes")
    run.check_state("Transformer", roles=("weight", "optimizer_state"))


@awaits_fix("a CUDA graph's replay allocates nothing, so the peak of its step lacks all that is in the graph's pool")
def test_a_replayed_step_holds_what_its_recording_did(machine):
    run = compiled(machine, "reduce_overhead")
    ours, theirs = run.step_peaks()
    assert ours[-1] >= 0.9 * theirs[1]  # the second step records the graphs
