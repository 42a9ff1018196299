"""The real library on two ranks, with six layers of 256 by 256 in two groups, and Adam."""

from profiles import PROGRAMS, Rank, run, torchrun

ELEMENTS = 256 * 256
LAYERS = [f"Sequential.{i}" for i in range(6)]
CASES = ["3", "3-bf16-init", "1", "2", "2-bf16-wide", "1-bf16-wide"]


def of_layers(profile, figure, role):
    return [profile[name][figure].get(role, 0) for name in LAYERS]


def test_each_stages_partitions_are_their_layers():
    env = {"DS_ACCELERATOR": "cpu", "TRITON_CACHE_DIR": "triton"}
    run(*torchrun(2), PROGRAMS / "zero.py", *CASES, env=env)
    for case in CASES:
        for rank in (0, 1):
            profile, width = Rank(case, rank), 2 if "bf16" in case else 4
            assert (profile.steps, "(weights)" in profile.layers) == (3, False), case
            (check_stage_3 if case.startswith("3") else check_flat_stage)(profile, rank, width, case)


def check_stage_3(profile, _, width, case):
    """Each rank has half of each parameter. In float32, that half is also the optimizer's master."""
    half = ELEMENTS // 2
    state = half * (8 if width == 4 else 12)
    for name in LAYERS:
        assert profile[name]["live"] == {"weight": half * width, "gradient": half * width, "optimizer_state": state}, (
            case
        )
        # Backward gathers the last layer again at once, when Gloo's thread may still hold the forward's copy.
        assert profile[name]["max"]["communication"] / (ELEMENTS * width) in ((1, 2) if name == LAYERS[-1] else (1,)), (
            case
        )
        assert profile[name]["max"]["activation"] == 4 * 256 * width, case
    assert profile["Sequential"]["live"] == {"communication": 100_000 * width}, case


def check_flat_stage(profile, rank, width, case):
    """Each rank has all weights, and a master and two moments for one half of each group."""
    share = ([ELEMENTS, ELEMENTS // 2, 0] if rank == 0 else [0, ELEMENTS // 2, ELEMENTS]) * 2
    assert of_layers(profile, "live", "weight") == [ELEMENTS * width] * 6, case
    assert of_layers(profile, "live", "optimizer_state") == [12 * count for count in share], case
    if case == "1-bf16-wide":
        assert of_layers(profile, "live", "gradient") == [4 * ELEMENTS] * 6
    else:
        most = of_layers(profile, "max", "gradient")
        assert all(4 * count <= size <= 8 * ELEMENTS for count, size in zip(share, most, strict=True)), case
        # The bucket, and the copies of what is in it
        assert 100_000 * width <= profile["Sequential"]["max"]["communication"] <= 100_000 * width + 8 * ELEMENTS, case
