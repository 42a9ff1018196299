"""Correct programs that could be taken for leaks."""

import collections
import copy

import torch
from common import llama, mlp, play, sgd, update
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def varying_lengths():
    model = nn.TransformerEncoderLayer(64, 2, 128, batch_first=True)
    optimizer = torch.optim.AdamW(model.parameters())
    for length in torch.randint(8, 160, (100,)).tolist():
        update(optimizer, model(torch.randn(4, length, 64)).square().mean())


def evaluation_each_epoch():
    model, training, validation = mlp(), torch.randn(8192, 256), torch.randn(6000, 256)
    optimizer, accuracies = sgd(model), []
    for _ in range(5):
        for batch in training.split(512):
            update(optimizer, model(batch).sum())
        with torch.no_grad():
            accuracies.append(
                torch.cat([model(batch).argmax(1) for batch in validation.split(512)]).float().mean().item()
            )


def generation():
    """With transformers."""
    model = llama().eval()
    for _ in range(2):
        model.generate(torch.randint(1, 256, (8, 8)), max_new_tokens=50, min_new_tokens=50, pad_token_id=0)


def moving_average():
    model = mlp(1024)
    average, optimizer = copy.deepcopy(model), sgd(model)
    for step in range(50):
        update(optimizer, model(torch.randn(4, 1024)).sum())
        if step % 10 == 9:
            torch._foreach_lerp_(
                [each.data for each in average.parameters()], [each.data for each in model.parameters()], 0.1
            )


def accumulation():
    model, losses = mlp(), []
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(240):
        (loss := model(torch.randn(64, 256)).mean()).backward()
        losses.append(loss.item())
        if step % 4 == 3:
            optimizer.step()
            optimizer.zero_grad()


def loader_with_workers():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU())
    optimizer, data = sgd(model), TensorDataset(torch.randn(800, 3, 32, 32))
    for _ in range(2):
        for (images,) in DataLoader(data, 16, shuffle=True, num_workers=2, multiprocessing_context="fork"):
            update(optimizer, model(images).mean())


def adversarial():
    generator, critic = mlp(128), mlp(128)
    optimizers = [torch.optim.Adam(each.parameters()) for each in (generator, critic)]
    for _ in range(80):
        fake = generator(torch.randn(128, 128))
        update(optimizers[1], critic(fake.detach()).mean() - critic(torch.randn(128, 128)).mean())
        update(optimizers[0], -critic(fake).mean())


def truncated_recurrence():
    model, state = nn.LSTM(32, 64), None
    optimizer = sgd(model)
    for _ in range(80):
        output, state = model(torch.randn(16, 8, 32), state)
        update(optimizer, output.mean())
        state = [each.detach() for each in state]


def replay_window():
    model, recent = mlp(), collections.deque(maxlen=16)
    optimizer = sgd(model)
    for _ in range(100):
        recent.append(torch.randn(128, 256))
        update(optimizer, model(recent[torch.randint(len(recent), ())]).sum())


def prepared_batches():
    model, batches = mlp(), [torch.randn(256, 256) for _ in range(100)]
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 100)
    for batch in batches[:60]:
        with torch.autocast("cpu"):
            loss = torch.utils.checkpoint.checkpoint(model, batch, use_reentrant=False).float().mean()
        update(optimizer, loss)
        schedule.step()


play(globals())
