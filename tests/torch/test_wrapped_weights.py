"""Weights that another library has copied, packed, wrapped or moved."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import layermem
import pytest
import torch
from profiles import Rank, train
from torch import nn


def two_layers():
    return nn.Sequential(nn.Linear(512, 256, bias=False), nn.Tanh(), nn.Linear(256, 512, bias=False))


def weights(profile, figure="live"):
    return {name: layer[figure]["weight"] for name, layer in profile.layers.items() if "weight" in layer[figure]}


def test_replicas_have_their_originals_layers(monkeypatch):
    from torch.nn.parallel import replicate

    module = sys.modules[replicate.__module__]
    monkeypatch.setattr(module, "_get_device_index", lambda device, _: device)
    monkeypatch.setattr(module, "_broadcast_coalesced_reshape", lambda all, *_, **__: [all, [t.clone() for t in all]])

    class DataParallel(nn.Module):
        """What the real one does, which needs GPUs."""

        def __init__(self, module):
            super().__init__()
            self.module = module

        def forward(self, x):
            with ThreadPoolExecutor(1) as thread:
                return sum(thread.map(lambda replica: replica(x), replicate(self.module, [0, 1])))

    model = DataParallel(two_layers())
    with layermem.profile() as profile:
        train(model, torch.optim.SGD(model.parameters(), lr=0.1), torch.ones(100, 512), 3)
    profile = Rank(profile)
    assert {name.partition(".")[0] for name in profile.layers} == {"(outside)", "(optimizer)", "Sequential"}
    assert (profile.steps, profile.calls("Sequential.0")["forward"]) == (3, 6)
    assert profile["Sequential.1"]["max"]["activation"] == 2 * 100 * 256 * 4
    assert weights(profile, "max") == dict.fromkeys(["Sequential.0", "Sequential.2"], 2 * 512 * 256 * 4)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
@pytest.mark.skipif("fbgemm" not in torch.backends.quantized.supported_engines, reason="FBGEMM is for x86")
def test_weights_that_torch_ao_has_packed():
    model = torch.ao.quantization.quantize_dynamic(two_layers())
    gc.collect()
    with layermem.profile() as profile:
        for _ in range(3):
            model(torch.ones(4, 512))
        during = Rank(profile)
        del model
        gc.collect()
    # FBGEMM pads a matrix to blocks of up to 512 rows, and on a CPU with VNNI to blocks of 48 columns.
    narrow, wide = (288, 528) if torch.cpu.get_capabilities()["avx512_vnni"] else (256, 512)
    assert weights(during)["Sequential.0"] == 512 * narrow
    assert 256 * wide <= weights(during)["Sequential.2"] <= 512 * wide
    assert during.steps == 3
    assert weights(Rank(profile)) == {}


def test_weights_that_torchao_has_quantised():
    from torchao.quantization import Int8WeightOnlyConfig, quantize_

    model = two_layers()
    with layermem.profile() as profile, torch.no_grad():
        quantize_(model, Int8WeightOnlyConfig())
        model(torch.ones(4, 512))
    stored = {
        f"Sequential.{i}": sum(
            getattr(model[i].weight, name).nbytes for name in model[i].weight.__tensor_flatten__()[0]
        )
        for i in (0, 2)
    }
    assert weights(Rank(profile)) == stored
    assert 512 * 256 < stored["Sequential.0"] < 512 * 256 * 1.1


def test_scales_beside_packed_bytes_as_bitsandbytes_keeps_them():
    class Params4bit(nn.Parameter):
        pass

    class QuantState:
        def __init__(self, absmax, state2=None):
            self.absmax, self.state2 = absmax, state2

    model = nn.Identity()
    model.weight = Params4bit(torch.zeros(4096, dtype=torch.uint8), requires_grad=False)
    model.weight.quant_state = QuantState(torch.zeros(128, dtype=torch.uint8), QuantState(torch.zeros(2)))
    with layermem.profile() as profile:
        model(torch.ones(1))
    assert weights(Rank(profile)) == {"Identity": 4096 + 128 + 8}


def test_peft_after_a_first_forward():
    import peft

    model = two_layers()
    with layermem.profile() as profile:
        model(torch.ones(4, 512))
        wrapper = peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules=["0"]))
        train(wrapper, torch.optim.SGD(wrapper.parameters(), lr=0.1), torch.ones(4, 512))
    profile = Rank(profile)
    assert "is counted once" not in str(profile.report)
    assert weights(profile) == {
        "Sequential.0.base_layer": 512 * 256 * 4,
        "Sequential.0.lora_A.default": 512 * 4 * 4,
        "Sequential.0.lora_B.default": 4 * 256 * 4,
        "Sequential.2": 512 * 256 * 4,
    }
    assert profile.sums("live")["gradient"] == (512 + 256) * 4 * 4


def offloaded():
    import accelerate

    return accelerate.cpu_offload(two_layers(), execution_device="cpu")


def flattened():
    """As FairScale and the first FSDP do."""
    model = two_layers()
    model.flat = nn.Parameter(torch.cat([model[i]._parameters.pop("weight").flatten() for i in (0, 2)]))
    model[0].weight, model[2].weight = model.flat[: 512 * 256].view(256, 512), model.flat[512 * 256 :].view(512, 256)
    return model


def packed_in_float16():
    return torch.ao.quantization.quantize_dynamic(two_layers(), dtype=torch.float16, inplace=True)


@pytest.mark.parametrize("make", [offloaded, flattened, packed_in_float16])
def test_hidden_weights_get_a_notice(make):
    with layermem.profile() as profile:
        make()(torch.ones(4, 512))
    assert "weights of Sequential" in Rank(profile, notices=1).figures["notices"][0]


def test_ordinary_changes_to_weights_get_none():
    from torch.nn.utils import parametrizations, prune

    model = two_layers()
    parametrizations.weight_norm(model[0])
    prune.identity(model[2], "weight")
    model.follows_the_device = nn.Parameter(torch.empty(0))
    with layermem.profile() as profile:
        model(torch.ones(4, 512))
        two_layers().to("meta")(torch.ones(4, 512, device="meta"))
    assert Rank(profile).figures["notices"] == []
