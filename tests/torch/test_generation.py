import layermem
import pytest
import torch
import transformers
from profiles import Rank

BATCH, PROMPT, NEW = 16, 8, 60
PER_TOKEN = 2 * 64 * 4  # of one layer: a key and a value
ATTENTION = [f"LlamaForCausalLM.model.layers.{i}.self_attn" for i in range(2)]


@pytest.fixture
def llama():
    shape = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2, "num_hidden_layers": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=100, **shape)).eval()


def generate(model, new=NEW, **options):
    ids = torch.randint(100, (BATCH, PROMPT))
    return model.generate(ids, max_new_tokens=new, min_new_tokens=new, pad_token_id=0, **options)


def caches(profile, figure):
    return {name: layer[figure]["kv_cache"] for name, layer in profile.layers.items() if "kv_cache" in layer[figure]}


@pytest.mark.parametrize("kind", ["dynamic", "static"])
def test_a_kv_cache_has_its_role_and_is_no_leak(llama, kind, capfd):
    with layermem.profile() as profile:
        output = generate(llama, cache_implementation=kind, return_dict_in_generate=True)
    profile = Rank(profile)
    assert profile.steps == NEW
    assert caches(profile, "live") == dict.fromkeys(ATTENTION, BATCH * (PROMPT + NEW - 1) * PER_TOKEN)
    assert set(caches(profile, "at_peak")) == set(ATTENTION)
    assert profile.host["kv_cache_bytes_per_token"] == 2 * PER_TOKEN
    assert "1.0 KiB for each token of each sequence" in str(profile.report)
    assert not [each for each in profile.run["findings"] if each["kind"] == "leak"]
    assert "leak" not in capfd.readouterr().err
    assert output.past_key_values.get_seq_length() == PROMPT + NEW - 1


def test_a_compiled_forwards_cache_too(llama):
    torch._dynamo.reset()
    llama.forward = torch.compile(llama.forward, backend="aot_eager")
    with layermem.profile() as profile:
        output = generate(llama, 4, cache_implementation="static", return_dict_in_generate=True)
    expected = output.past_key_values.layers[0].keys.nbytes * 2
    assert caches(Rank(profile), "live") == dict.fromkeys(ATTENTION, expected)


def test_caches_that_are_kept_from_each_batch_are_a_leak(llama):
    with layermem.profile() as profile, torch.no_grad():
        kept = [llama(torch.randint(100, (BATCH, PROMPT))).past_key_values for _ in range(40)]
    leaks = {(each["layer"], each["role"], each["bytes_per_step"]) for each in Rank(profile).host["leaks"]}
    assert leaks >= {(name, "kv_cache", kept[0].layers[0].keys.nbytes * 2) for name in ATTENTION}


def test_in_training_keys_and_values_are_activations(llama):
    with layermem.profile() as profile:
        llama(torch.randint(100, (BATCH, PROMPT)), use_cache=True).logits.sum().backward()
    assert caches(Rank(profile), "max") == {}
