"""torch_scenes.py NAME: plays a scene on PyTorch's CUDA allocator, and leaves that allocator's own counts.

Most are elementwise, so that no library adds a block of its own.
"""

import contextlib
import ctypes
import sys
import threading

import layermem
import torch
from facts import MIB, facts, recorded
from torch import nn
from torch.utils.checkpoint import checkpoint

WIDTH, BATCH = 1000, 300  # so that no size is a multiple of the allocator's 512 bytes
kept = []  # to the end, for the profile's live bytes
mark = ctypes.CDLL(str(layermem._api.LIBRARY)).layermem_mark


class Scale(nn.Module):
    def __init__(self, device):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(WIDTH, device=device))

    def forward(self, x):
        y = (x.to(self.weight.device) * self.weight).tanh()
        if y.is_cuda and y.requires_grad:
            y.register_hook(lambda _: facts.update(backward_thread=threading.current_thread().name))
        return y


class Checkpointed(nn.Sequential):
    def forward(self, x):
        return checkpoint(super().forward, x, use_reentrant=False)


def net(*devices, kind=nn.Sequential):
    model = kind(*map(Scale, devices))
    return model, torch.optim.Adam(model.parameters())


def train(model, optimizer, shape=(BATCH, WIDTH)):
    batch = torch.ones(shape, device=next(model.parameters()).device)
    for _ in range(3):
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()


def block(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def plain():
    train(*net("cuda", "cuda"))


def checkpointed():
    train(*net("cuda", "cuda", kind=Checkpointed))


def mixed():
    train(*net("cpu", "cuda", "cpu", "cuda"))


def two_devices():
    train(*net("cuda:0", "cuda:1", "cuda:0"))


def convolutions():
    layers = [nn.Conv2d(3, 64, 3), nn.BatchNorm2d(64), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Linear(64 * 60 * 60, 10)).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    kept.extend([model, optimizer])
    with torch.autocast("cuda", cache_enabled=False):
        train(model, optimizer, (32, 3, 64, 64))


def late():
    """CUDA is in use before either profile."""
    model, optimizer = net("cuda", "cuda")
    for output in ("first", "layermem-out"):
        train(model, optimizer)
        older = block(5 * MIB + 1)
        torch.cuda.reset_peak_memory_stats()
        with layermem.profile(model, optimizer, output=output):
            del older
            train(model, optimizer)


def emptied():
    with layermem.region("large"):
        block(100 * MIB)
    torch.cuda.empty_cache()
    with layermem.region("small"):
        kept.append(block(30 * MIB))


def rounded():
    kept.extend([block(1), block(513)])
    with layermem.region("boundary"):
        pass


def other_stream():
    """The allocator keeps a block until the stream that used it has finished."""
    with layermem.region("shared"):
        first = block(30 * MIB)
        first.record_stream(torch.cuda.Stream())
    del first
    mark(b"deleted")
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    mark(b"finished")


def full():
    free, _ = torch.cuda.mem_get_info()
    block(free * 6 // 10)
    with layermem.region("retried"):
        block(free * 7 // 10)
    with layermem.region("refused"), contextlib.suppress(torch.OutOfMemoryError):
        block(free * 2)
    facts["refused"] = free * 2


def phases():
    """Each way in which Python comes to a change of phase, or to the edge of a window."""

    class Penalised(nn.Sequential):
        def forward(self, x):
            torch.autograd.grad(self[0](x).sum(), self[0].weight)
            return self[1](x)

    with layermem.window("epoch"):
        train(*net("cuda", "cuda", kind=Penalised))
    with layermem.region("after", "backward"):
        pass


def sited():
    model = Scale("cuda")
    batch = torch.ones(BATCH, WIDTH, device="cuda", requires_grad=True)
    kept.extend([model, batch, batch.exp()])
    model(batch).sum().backward()
    with contextlib.suppress(torch.OutOfMemoryError):
        block(1 << 40)


def fragments():
    unit = torch.cuda.mem_get_info()[0] // 10 >> 21 << 21
    block(8 * unit)
    front = block(5 * unit)
    with layermem.region("pin"):
        pin = block(16 << 20)
    del front
    with contextlib.suppress(torch.OutOfMemoryError):
        block(6 * unit)
    del pin
    facts["hole"] = 5 * unit


with recorded():
    globals()[sys.argv[1]]()
