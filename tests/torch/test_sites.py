"""Sites, own sites, operators and shapes."""

import collections
import contextlib
import copy
import ctypes
import gc
import os
import sys
import sysconfig
import threading
import weakref

import layermem
import pytest
import torch
import torch.nn.functional as F
import torchvision
import transformers
from layermem import _api, _frames
from profiles import MIB, Rank, run
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

FRAMEWORKS = tuple(os.path.dirname(module.__file__) + "/" for module in (torch, layermem))


def line_of(frame):
    return frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name


def here(lines_above=0):
    file, line, function = line_of(sys._getframe(1))
    return file, line - lines_above, function


def lines_of(entry):
    return tuple(site and (site["file"], site["line"], site["function"]) for site in (entry["site"], entry["own_site"]))


def sized(profile, size):
    """The one live block of this size."""
    (entry,) = [each for each in Rank(profile).host["blocks_live"] if (each["bytes"], each["count"]) == (size, 1)]
    return entry


def made(profile, tensor):
    entry = sized(profile, tensor.untyped_storage().nbytes())
    return lines_of(entry)[0], entry["operator"]


class Witness(TorchDispatchMode):
    """Finds each storage's lines with sys._getframe, and now and then compares its sums with the profile's."""

    def __init__(self, profile, every):
        super().__init__()
        self.profile, self.every, self.operators = profile, every, 0
        self.storages, self.nodes, self.seen, self.compared = {}, {}, set(), collections.Counter()

    def lines(self, frame):
        if (node := torch._C._current_autograd_node()) is not None:
            if not hasattr(node, "variable"):  # that one accumulates what the last one gave it
                self.last_node = self.nodes[node._sequence_nr()]
            return self.last_node
        stack = []
        while frame is not None:
            file = frame.f_code.co_filename
            is_standard = file.startswith((sysconfig.get_path("stdlib"), "<frozen")) and "-packages/" not in file
            if not is_standard and not file.startswith(FRAMEWORKS):
                stack.append(line_of(frame))
            if file == __file__:
                break
            frame = frame.f_back
        self.nodes.setdefault(torch.autograd._get_sequence_nr() - 1, (stack[0], stack[-1]))
        return stack[0], stack[-1]

    def compare(self):
        self.storages = {storage: its for storage, its in self.storages.items() if not storage.expired()}
        expected, found = collections.Counter(), collections.Counter()
        for lines, size in self.storages.values():
            expected[lines] += size
        for entry in self.profile.report().to_dict()["ranks"][0]["spaces"]["host"]["sites_live"]:
            if entry["site"]:
                found[lines_of(entry)] += entry["bytes"]
        # A Python number becomes a tensor of 8 bytes without any operator.
        assert {
            key: (found[key], expected[key]) for key in found | expected if abs(found[key] - expected[key]) > 64
        } == {}
        self.compared["forward" if torch._C._current_autograd_node() is None else "backward"] += 1

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.operators += 1
        if self.operators % self.every == 0 and function != torch.ops.aten.lift_fresh.default:
            self.compare()
        lines = self.lines(sys._getframe(1))
        self.seen.add(lines)
        result = function(*args, **(kwargs or {}))
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and not tensor.is_meta:
                storage = tensor.untyped_storage()
                self.storages.setdefault(StorageWeakRef(storage), (lines, storage.nbytes()))
        return result


def update(optimizer, loss):
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()


def llama(vocab):
    shape = {"hidden_size": 64, "intermediate_size": 256, "num_attention_heads": 2, "num_hidden_layers": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=vocab, use_cache=False, **shape))


def trainer(model, vocab, steps, **more):
    rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(vocab, (48, 32))]
    sizes = {"per_device_train_batch_size": 2, "per_device_eval_batch_size": 2}
    quiet = {"save_strategy": "no", "report_to": [], "use_cpu": True, "disable_tqdm": True}
    arguments = transformers.TrainingArguments("trainer", max_steps=steps, **sizes, **quiet, **more)
    return transformers.Trainer(model, arguments, train_dataset=rows, eval_dataset=rows, compute_metrics=lambda _: {})


class Lora(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base = base
        self.down = nn.Linear(base.in_features, 8, bias=False)
        self.up = nn.Linear(8, base.out_features, bias=False)

    def forward(self, x):
        change = self.up(self.down(x)) * 2
        return self.base(x) + change


def resnet():
    model = torchvision.models.resnet18(num_classes=10)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    update(optimizer, model(torch.randn(2, 3, 64, 64)).square().mean())


def lora():
    model = llama(2048).requires_grad_(False)
    for attention in (layer.self_attn for layer in model.model.layers):
        attention.q_proj, attention.v_proj = Lora(attention.q_proj), Lora(attention.v_proj)
    trainer(model, 2048, steps=2).train()


def which_line():
    raw = torch.randn(1024, 512)
    data = (raw - raw.mean(0)) / raw.std(0)
    model = nn.Sequential(nn.Linear(512, 64), nn.GELU(), nn.Linear(64, 4000))
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        logits = model(data[:128])
        loss = F.cross_entropy(logits, torch.randint(4000, (128,)))
        update(optimizer, loss + logits.logsumexp(-1).square().mean())


@pytest.mark.parametrize(("job", "every"), [(resnet, 41), (lora, 61), (which_line, 7)])
def test_every_line_is_what_a_dispatch_mode_finds(job, every):
    hosts, profiles = [], [layermem.profile(), layermem.profile()]
    witness = Witness(profiles[0], every)
    for profile, mode in zip(profiles, [witness, contextlib.nullcontext()], strict=True):
        gc.collect()
        with profile, mode:
            job()
        hosts.append(Rank(profile).host)
    assert min(witness.compared[phase] for phase in ("forward", "backward")) >= 3
    for host in hosts:
        named = [entry for entry in host["sites_at_peak"] if entry["site"]]
        assert sum(entry["bytes"] for entry in named) >= 0.99 * host["peak_bytes"]
        assert {lines_of(entry) for entry in named} <= witness.seen


def test_the_loss_holds_three_tensors_of_the_logits_shape():
    model, ids = llama(8000), torch.randint(8000, (2, 64))
    model.gradient_checkpointing_enable()
    with layermem.profile() as profile:
        model(ids, labels=ids).loss.backward()
    largest = [entry for entry in Rank(profile).host["blocks_at_peak"] if entry["bytes"] >= 128 * 8000 * 4]
    assert sorted((each["operator"], each["count"], each["shape"], each["dtype"]) for each in largest) == [
        (name, 1, [128, 8000], "float32")
        for name in ("aten::_log_softmax_backward_data", "aten::cross_entropy_loss", "aten::nll_loss_backward")
    ]
    assert {os.path.basename(entry["site"]["file"]) for entry in largest} == {"loss_utils.py"}
    assert {lines_of(entry)[1] for entry in largest} == {here(7)}


def test_the_trainers_evaluation_peaks_in_cat():
    with layermem.profile() as profile:
        trainer(llama(4096), 4096, steps=3, eval_strategy="steps", eval_steps=2).train()
    host = Rank(profile).host
    assert host["peak_at"]["activity"] == "evaluation"
    assert host["activities"]["training"]["peak_bytes"] < host["activities"]["evaluation"]["peak_bytes"]
    assert [(entry["operator"], entry["shape"]) for entry in host["blocks_at_peak"][:2]] == [
        ("aten::cat", [rows, 32, 4096]) for rows in (48, 46)
    ]


def test_only_the_operator_that_made_a_block_gives_it_a_shape():
    older = torch.ones(7, 10_000)
    with layermem.profile() as profile:
        product = F.linear(torch.ones(4, 64, 8), torch.ones(512, 8))
        half = torch.ones(128, 1024, dtype=torch.bfloat16)
        values, places = torch.ones(300, 300).sort()
        product.view(-1).add_(1).unsqueeze_(0)
        older.t().mul_(2)
        found = [sized(profile, tensor.nbytes) for tensor in (product, half, values, places, older)]
    assert [(entry["operator"], entry["dtype"], entry["shape"]) for entry in found] == [
        ("aten::linear", "float32", [4, 64, 512]),
        ("aten::ones", "bfloat16", [128, 1024]),
        ("aten::sort", "float32", [300, 300]),
        ("aten::sort", "int64", [300, 300]),
        (None, None, None),
    ]
    assert lines_of(found[-1]) == (None, None)


def test_an_operator_that_has_had_a_large_block_gives_shapes_however_many_small_ones_follow():
    with layermem.profile() as profile:
        torch.empty(300, 300)
        for _ in range(5000):
            torch.empty(1)
        large = torch.empty(301, 300)
        assert sized(profile, large.nbytes)["shape"] == [301, 300]


def test_after_many_small_runs_only_an_operators_first_large_block_may_lack_a_shape():
    small, large = torch.ones(1), torch.ones(301, 300)[1:]
    with layermem.profile() as profile:
        for _ in range(5000):
            small.erfinv(), small.lgamma()
        first, second, other = large.erfinv(), large[1:].erfinv(), large[2:].lgamma()
        assert made(profile, first) == (here(1), "aten::erfinv")
        assert [sized(profile, each.nbytes)["shape"] for each in (second, other)] == [[299, 300], [298, 300]]


def test_blocks_that_no_operator_makes_have_their_line():
    torch.save(torch.ones(1001), "saved.pt")
    original = torch.ones(1002)
    with layermem.profile() as profile:
        loaded, at_load = torch.load("saved.pt"), here()
        copied, at_copy = copy.deepcopy(original), here()
        del original
        assert [made(profile, loaded), made(profile, copied)] == [(at_load, None), (at_copy, None)]


def test_a_functions_backward_has_the_line_that_applied_it_and_a_hook_has_its_own():
    kept = []

    class Keep(torch.autograd.Function):
        @staticmethod
        def forward(_, x):
            return x * 2

        @staticmethod
        def backward(_, gradient):
            kept.extend([torch.ones(1001), torch.tensor([]).set_(torch.UntypedStorage(4008))])
            return gradient

    with layermem.profile() as profile:
        leaf = torch.empty_strided((100, 10), (1, 100), requires_grad=True)
        middle, at_use = leaf.reshape(-1), here()
        result, at_apply = Keep.apply(middle), here()
        middle.register_hook(lambda _: kept.extend([torch.zeros(1003), here()]))
        (result * result).sum().backward()
        del middle, result
        gradient = leaf.grad
        del leaf
        assert made(profile, kept[0]) == (at_apply, "aten::ones")
        assert made(profile, kept[1]) == (at_apply, "KeepBackward")
        assert made(profile, kept[2]) == (kept[3], "aten::zeros")
        assert made(profile, gradient) == (at_use, "aten::new_empty_strided")  # a copy, in the leaf's layout


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_recomputation_has_its_own_lines(reentrant):
    kept = []

    def part(x):
        kept[:] = torch.ones(1001 + len(kept)), here()
        return x.sin().sin()

    with layermem.profile() as profile:
        leaf = torch.ones(77, requires_grad=True)
        checkpoint(part, leaf, use_reentrant=reentrant).sum().backward()
        assert (kept[0].numel(), made(profile, kept[0])) == (1003, (kept[1], "aten::ones"))


def test_a_graph_keeps_its_lines_on_another_thread_and_an_older_one_has_backwards():
    first, second = (torch.ones(size, requires_grad=True) for size in (1001, 1002))
    older = first.sin().sum()
    with layermem.profile() as profile:
        _, at_backward = older.backward(), here()
        loss, at_forward = second.sin().sum(), here()
        thread = threading.Thread(target=loss.backward)
        thread.start()
        thread.join()
        live = {entry["bytes"]: lines_of(entry)[0] for entry in Rank(profile).host["blocks_live"] if entry["site"]}
    assert (live[4004], live[4008]) == (at_backward, at_forward)


def test_a_thread_with_only_pytorchs_frames_has_the_innermost():
    with layermem.profile() as profile:
        layer = nn.Linear.__new__(nn.Linear)
        thread = threading.Thread(target=layer.__init__, args=(7, 143, False))
        thread.start()
        thread.join()
        site, own_site = lines_of(sized(profile, 4004))
    assert (site[0], site[2], own_site) == (nn.modules.linear.__file__, "__init__", None)


def test_code_made_in_a_loop_has_no_stale_line_and_is_not_kept():
    kept = []
    with layermem.profile() as profile:
        for number in range(150):
            code = compile("\n" * number + f"kept.append(torch.empty({number + 1}))", f"made{number % 3}.py", "exec")
            exec(code, {"kept": kept, "torch": torch})
            code = weakref.ref(code)
            assert code() is None
        found = {entry["bytes"]: lines_of(entry)[0] for entry in Rank(profile).host["blocks_live"] if entry["site"]}
    assert found == {4 * (number + 1): (f"made{number % 3}.py", number + 1, "<module>") for number in range(150)}


def test_a_site_that_the_program_has_set_stays():
    library = ctypes.CDLL(str(_api.LIBRARY))
    file = ctypes.create_string_buffer(b"mine.c")
    site = (ctypes.c_uint64 * 8)(64, ctypes.addressof(file), 7)
    with layermem.profile() as profile:
        library.layermem_set_site(library.layermem_define_site(site))
        first = torch.ones(1001)
        library.layermem_set_site(0)
        second, at_second = torch.ones(1002), here()
        assert (made(profile, first)[0], made(profile, second)[0]) == (("mine.c", 7, None), at_second)


def test_frames_that_cannot_be_read_leave_operators_and_a_notice(monkeypatch):
    version = sys.version_info[:2]
    monkeypatch.setitem(_frames.LAYOUTS, version, _frames.LAYOUTS[version]._replace(previous=16))
    with layermem.profile() as profile:
        kept = torch.ones(512, 512)
    rank = Rank(profile, notices=1)
    assert "cannot be read, so tensors have operators but no lines" in rank.figures["notices"][0]
    entry = rank.host["blocks_live"][0]
    assert (entry["site"], entry["operator"], entry["shape"]) == (None, "aten::ones", list(kept.shape))


@pytest.mark.parametrize("sites", [False, True])
def test_sites_can_be_turned_off_for_one_profile(sites):
    with layermem.profile(sites=sites) as profile:
        kept = torch.ones(512, 512)
        entry = sized(profile, kept.nbytes)
    assert [entry[name] is not None for name in ("site", "own_site", "operator", "shape")] == [sites] * 4
    assert "LAYERMEM_SITES" not in os.environ


JOB = """import os, sys, torch
from torch.utils.checkpoint import checkpoint
class Net(torch.nn.Linear):
    def forward(self, x):
        kept = x.repeat(512, 1)
        if end == "kill": os.kill(os.getpid(), 9)
        if end == "fail": torch.zeros(1 << 45)
        return super().forward(kept)
model, x, end = Net(512, 4), torch.ones(512, requires_grad=True), None
model(x).sum().backward()
end = sys.argv[1]
if sys.argv[2] == "checkpoint":
    checkpoint(model, x, use_reentrant=True)
with getattr(torch, sys.argv[2])():
    model(x)
"""


def test_sites_outlive_a_kill():
    run("layermem", "run", "--", sys.executable, "-c", JOB, "kill", "inference_mode", status=-9)
    rank = Rank()
    entry = rank.host["blocks_live"][0]
    assert (entry["bytes"], entry["operator"], entry["shape"]) == (MIB, "aten::repeat", [512, 512])
    assert lines_of(entry) == (("<string>", 5, "forward"),) * 2
    assert rank.figures["activity"] == "evaluation"


def test_a_failed_request_has_its_line():
    run("layermem", "run", "--", sys.executable, "-c", JOB, "fail", "enable_grad", status=1)
    (failure,) = Rank().figures["failures"]
    assert (failure["operator"], lines_of(failure)[0]) == ("aten::zeros", ("<string>", 7, "forward"))


@pytest.mark.parametrize(("mode", "activity"), [("no_grad", "evaluation"), ("checkpoint", None)])
def test_without_sites_a_job_that_dies_without_grad_mode_was_still_evaluating(mode, activity):
    run("layermem", "run", "--no-sites", "--", sys.executable, "-c", JOB, "kill", mode, status=-9)
    rank = Rank()
    assert rank.figures["activity"] == activity
    assert {(entry["site"], entry["operator"]) for entry in rank.host["blocks_live"]} == {(None, None)}
