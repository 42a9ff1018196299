"""Whole programs under Inductor, with its caches on disk."""

import json
import sys

import pytest
from profiles import PROGRAMS, Rank, run


@pytest.fixture
def play(tmp_path, monkeypatch):
    """Kernels are shared with other tests. The tag gives this one graphs of its own, as a user's tag would."""

    def play(*models, recorded=True):
        monkeypatch.setenv("TORCH_COMPILE_CACHE_KEY_TAG", str(tmp_path))
        command = ["layermem", "run", "--"] if recorded else []
        return json.loads(run(*command, sys.executable, PROGRAMS / "compiled.py", *models).stdout)

    return play


def activations(profile):
    held = {name: layer["at_peak"].get("activation", 0) for name, layer in profile.layers.items()}
    return {name: size for name, size in held.items() if size}


@pytest.mark.parametrize("model", ["llama", "gpt2", "resnet"])
def test_real_models_have_their_layers_and_lines(model, play):
    result = play(model)["same"]["results"][model]
    profile = Rank()
    held = activations(profile)
    assert sum(size for name, size in held.items() if "." in name) >= 0.9 * sum(held.values()) > 0
    gradients = {
        name: layer["live"]["gradient"] for name, layer in profile.layers.items() if "gradient" in layer["live"]
    }
    assert gradients == result["gradient_bytes"]
    blocks = [each for each in profile.host["blocks_at_peak"] if each["role"] == "activation"]
    files = ("/transformers/", "/torchvision/models/", "/compiled.py")
    assert all(any(file in each["site"]["file"] for file in files) for each in blocks)
    assert {each["own_site"]["file"] for each in blocks} == {str(PROGRAMS / "compiled.py")}


def test_nothing_changes_cold_or_warm_and_each_graph_is_compiled_once_more(play):
    bare = play("small", recorded=False)
    assert (bare["same"]["graphs"], bare["compiles"]) == (2, 2)
    assert play("small") == bare
    cold = activations(Rank())
    assert cold == {"Small.b": 256 * 512 * 4, "Small": 4}

    assert play("small") == {**bare, "compiles": 0}
    assert activations(Rank()) == cold
    assert play("renamed")["compiles"] == 0
    assert activations(Rank()) == {"Small.x": 256 * 512 * 4, "Small": 4}
    assert play("small", recorded=False) == {**bare, "compiles": 0}
