"""Common memory problems, each with its fix."""

import ctypes
import functools
import tempfile

import numpy
import torch
from common import llama, mlp, play, sgd, update
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset, TensorDataset


def metric_with_graph(fixed):
    model, running = mlp(), 0
    optimizer = sgd(model)
    for _ in range(45):
        batch = torch.randn(512, 256)
        update(optimizer, model(batch).sum())
        error = model(batch).abs().mean()
        running += error.detach() if fixed else error


def loss_with_graph(fixed):
    model, running = mlp(8, 16), 0
    optimizer = sgd(model)
    for _ in range(700):
        update(optimizer, loss := model(torch.randn(2, 8)).sum())
        running = running + (loss.item() if fixed else loss)


def first_tokens(fixed):
    model, pooled = mlp(), []
    with torch.no_grad():
        for _ in range(45):
            token = model(torch.randn(8, 128, 256))[:, 0]
            pooled.append(token.half() if fixed else token)
            del pooled[: -1 if fixed else 0]


def cycles(fixed):
    class Result:
        def __init__(self, logits):
            self.logits = logits
            self.parent = None if fixed else self

    model = nn.Linear(16, 1024)
    optimizer = sgd(model)
    for _ in range(1200):
        update(optimizer, Result(model(torch.randn(32, 16))).logits.sum())


def holes(fixed):
    if fixed:
        ctypes.CDLL(None).mallopt(-3, 65536)  # M_MMAP_THRESHOLD, as the finding's variable sets it
    model, scores = nn.Sequential(nn.Linear(16, 1024), nn.Tanh()), []
    with torch.no_grad():
        for _ in range(400):
            scores.append(model(torch.randn(256, 16)).mean(1))


def new_shapes(fixed):
    model = nn.Sequential(nn.Conv2d(8, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 3))
    with torch.no_grad():
        for step in range(160):
            model(torch.randn(2, 8, 48, 48) if fixed else torch.randn(2, 8, 32 + step % 13, 32 + step % 29))


def loaded_weights(fixed):
    model = mlp(1024)
    with tempfile.TemporaryFile() as file:
        torch.save({"model": model.state_dict(), "epoch": 3}, file)
        file.seek(0)
        resumed = torch.load(file)
    model.load_state_dict(resumed.pop("model") if fixed else resumed["model"])
    optimizer = sgd(model)
    for _ in range(3):
        update(optimizer, model(torch.randn(8, 1024)).sum())


def gathered_logits(fixed):
    model = nn.Sequential(nn.Linear(16, 4096))
    optimizer = sgd(model)
    for _ in range(2):
        for _ in range(3):
            update(optimizer, model(torch.randn(32, 16)).sum())
        with torch.no_grad():
            results = [model(torch.randn(32, 16)).argmax(1) if fixed else model(torch.randn(32, 16)) for _ in range(30)]
            torch.cat(results).float().mean()
            del results


def validation_with_gradients(fixed):
    model = mlp(256, 6)
    optimizer = sgd(model)
    for _ in range(3):
        update(optimizer, model(torch.randn(16, 256)).sum())
    with torch.set_grad_enabled(not fixed):
        for _ in range(2):
            model(torch.randn(2048, 256)).mean().item()


def checkpoints_in_eval_mode(fixed):
    """With transformers."""
    model, ids = llama(num_hidden_layers=6, use_cache=False).train(fixed), torch.randint(256, (4, 128))
    model.gradient_checkpointing_enable()
    optimizer = sgd(model)
    for _ in range(2):
        update(optimizer, model(ids, labels=ids).loss)


def large_vocabulary(fixed):
    body, head = mlp(32), nn.Linear(32, 8000)
    optimizer = sgd(nn.ModuleList([body, head]))
    for _ in range(2):
        hidden, labels = body(torch.randn(512, 32)), torch.randint(8000, (512,))
        loss = lambda rows, targets: functional.cross_entropy(head(rows), targets)  # noqa: E731
        chunks = zip(hidden.chunk(64), labels.chunk(64), strict=True)
        update(
            optimizer,
            sum(checkpoint(loss, *each, use_reentrant=False) for each in chunks) if fixed else loss(hidden, labels),
        )


def copied_pages(fixed):
    class Paths(Dataset):
        def __init__(self):
            paths = [f"{i:0300}" for i in range(600_000)]
            self.paths = numpy.array(paths, "S") if fixed else paths

        def __len__(self):
            return 100

        def __getitem__(self, i):
            return torch.full((8,), float(sum(map(len, self.paths[i * 6000 : (i + 1) * 6000]))))

    model = mlp(8)
    optimizer = sgd(model)
    for batch in DataLoader(Paths(), num_workers=2, multiprocessing_context="fork"):
        update(optimizer, model(batch).sum())


def kept_labels(fixed):
    model, truth = mlp(8), []
    optimizer, data = sgd(model), TensorDataset(torch.ones(50, 8), torch.ones(1, 1 << 18).expand(50, -1))
    for batch, mask in DataLoader(data, num_workers=1, multiprocessing_context="fork"):
        update(optimizer, model(batch).sum())
        truth.append(mask.sum().item() if fixed else mask)


def one_weight_in_a_file(fixed):
    with tempfile.NamedTemporaryFile() as file:
        numpy.ones(12 << 20, "f").tofile(file)
        stored = numpy.memmap(file.name, "f", "c")
    model = nn.Sequential(nn.Linear(2048, 4096, bias=False), nn.LayerNorm(4096))
    model[0].weight.data.copy_(torch.from_numpy(stored[: 8 << 20]).view(4096, 2048))
    model[1].weight.data = torch.from_numpy(stored[-4096:].copy() if fixed else stored[-4096:])
    del stored
    with torch.no_grad():
        for _ in range(2):
            model(torch.randn(1, 2048))


# More keepers


def hook_outputs(fixed):
    class Probe:
        def __init__(self, model):
            self.seen = {name: [] for name, _ in model.named_children()}
            for name, child in model.named_children():
                child.register_forward_hook(lambda _, __, output, name=name: self.seen[name].append(output.detach()))

    model = mlp()
    probe, optimizer = Probe(model), sgd(model)
    for _ in range(20):
        update(optimizer, model(torch.randn(64, 256)).sum())
        if fixed:
            for outputs in probe.seen.values():
                outputs.clear()


def module_attribute(fixed):
    class Block(nn.Linear):
        def __init__(self):
            super().__init__(256, 256)
            self.maps = []

        def forward(self, x):
            x = super().forward(x)
            self.maps = [*([] if fixed else self.maps), x.detach().softmax(1)]
            return x

    model = nn.Sequential(Block(), Block(), Block())
    optimizer = sgd(model)
    for _ in range(20):
        update(optimizer, model(torch.randn(64, 256)).sum())


def hidden_state(fixed):
    cell, state = nn.GRUCell(128, 128), torch.zeros(64, 128)
    optimizer = sgd(head := nn.Linear(128, 1))
    for _ in range(20):
        state = cell(torch.randn(64, 128), state.detach() if fixed else state)
        update(optimizer, head(state.detach()).sum())


def numpy_predictions(fixed):
    model, predictions = mlp(), []
    with torch.no_grad():
        for _ in range(20):
            output = model(torch.randn(256, 256)).numpy()
            predictions.append(float(output.mean()) if fixed else output)


def growing_concatenation(fixed):
    model, bank = mlp(), torch.empty(0, 256)
    optimizer = sgd(model)
    for _ in range(20):
        update(optimizer, (output := model(torch.randn(64, 256))).sum())
        bank = torch.cat([bank, output.detach()])[-64 if fixed else 0 :].clone()


def cached_masks(fixed):
    @functools.lru_cache(maxsize=2 if fixed else None)
    def mask_of(length):
        return torch.ones(300, 256).tril(length)

    model = mlp()
    optimizer = sgd(model)
    for step in range(30):
        update(optimizer, (model(torch.randn(8, 256)) * mask_of(step)[:8]).sum())


def saved_exceptions(fixed):
    def check(output):
        raise ValueError("too large")

    model, errors = mlp(), []
    with torch.no_grad():
        for _ in range(20):
            try:
                check(model(torch.randn(256, 256)))
            except ValueError as error:
                errors.append(str(error) if fixed else error)


def best_states(fixed):
    class Saver:
        __slots__ = ("history",)

    model, saver = mlp(), Saver()
    optimizer, saver.history = sgd(model), {}
    for step in range(20):
        update(optimizer, model(torch.randn(8, 256)).sum())
        saver.history[0 if fixed else step] = {name: each.clone() for name, each in model.state_dict().items()}


def forgotten_teacher(fixed):
    teacher, model = mlp(1024), mlp(1024)
    model.load_state_dict(teacher.state_dict())
    if fixed:
        del teacher
    optimizer = sgd(model)
    for _ in range(4):
        update(optimizer, model(torch.randn(8, 1024)).sum())


def checkpoint_without_gradients(fixed):
    body, head = mlp(256, 4), nn.Linear(256, 1)
    optimizer = sgd(nn.ModuleList([body, head]))
    for _ in range(3):
        update(optimizer, head(checkpoint(body, torch.randn(2048, 256), use_reentrant=not fixed)).sum())


play(globals())
