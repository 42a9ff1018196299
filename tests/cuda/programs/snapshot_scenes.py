"""snapshot_scenes.py: trains on PyTorch's CUDA allocator, and dumps snapshots along the way."""

import contextlib

import torch
from facts import MIB, facts, recorded
from torch import nn
from torch.cuda import memory

WIDTH, BATCH = 1000, 300


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(WIDTH))

    def forward(self, x):
        return (x * self.weight).tanh()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Scale(), Scale()

    def forward(self, x):
        x = self.first(x)
        return self.second(x).sum()


def train():
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.ones(BATCH, WIDTH, device="cuda")).backward()
        optimizer.step()


def block(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


with recorded():
    memory._record_memory_history(stacks="python")
    model = Net().cuda()
    optimizer = torch.optim.Adam(model.parameters())
    train()
    memory._dump_snapshot("training.pickle")

    shared = block(30 * MIB + 1)
    shared.record_stream(torch.cuda.Stream())
    with torch.cuda.stream(torch.cuda.Stream()):
        block(3 * MIB)
    del shared
    block(50 * MIB + 1)
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    memory._dump_snapshot("whole.pickle")

    memory._record_memory_history(None)
    memory._record_memory_history(stacks="python", context="alloc", max_entries=50)
    train()
    facts["refused"] = torch.cuda.mem_get_info()[1] * 2
    with contextlib.suppress(torch.OutOfMemoryError):
        block(facts["refused"])
    facts["live"] = torch.cuda.memory_stats()["requested_bytes.all.current"]
    memory._dump_snapshot("wrapped.pickle")
