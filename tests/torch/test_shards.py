import pytest
from profiles import PROGRAMS, Rank, run, torchrun

ROW = 4 * 64 * 4


def shapes(tensor):
    return tensor["global_shape"], tensor["local_shape"], tensor["stored_shape"]


@pytest.mark.parametrize("heights", [(32, 32), (40, 24)], ids=["even", "uneven"])
def test_distconv_and_dtensor(heights):
    run("layermem", "run", "--", *torchrun(2), PROGRAMS / "sharded.py", *heights)
    for rank, height in enumerate(heights):
        profile = Rank(rank=rank)
        first, second = profile.tensors("Net.a")["in"], profile.tensors("Net.b")["in"]
        for padded in (first, second):
            assert shapes(padded) == ([1, 4, 64, 64], [1, 4, height, 64], [1, 4, height + 2, 64])
            assert padded["bytes"] == (height + 2) * ROW
            assert padded["halo_bytes"] == 2048
            assert padded["measured"] is True
        assert (first["duplicate_bytes"], second["duplicate_bytes"]) == (0, height * ROW)  # ReLU keeps its output
        assert profile["Net.b"]["max"]["communication"] == 2 * ROW
        copy = profile.tensors("Net")["to_replicate"]
        assert copy["border_copy"] is True
        assert copy["bytes"] == 2 * height * ROW

        columns = profile.tensors("Net.columns")
        assert shapes(columns["weight"]) == ([10, 64], [5, 64], [5, 64])
        assert shapes(columns["out"]) == ([4, 10], [4, 5], [4, 5])
        held = profile["Net.columns"]["live"]
        assert held == {"weight": 5 * 65 * 4, "gradient": 5 * 65 * 4, "optimizer_state": 5 * 65 * 4}


def test_a_halo_is_described_after_circular_padding_and_under_autocast():
    run("layermem", "run", "--", *torchrun(2), PROGRAMS / "derived_inputs.py")
    profile = Rank()
    for name, width, element in (("zeros", 32, 4), ("circular", 34, 4), ("cast", 32, 2)):
        padded = profile.tensors(f"Net.{name}")["in"]
        assert shapes(padded) == ([1, 4, 32, 32], [1, 4, 16, 32], [1, 4, 18, width])
        assert padded["bytes"] == 4 * 18 * width * element
        assert padded["measured"] is True
