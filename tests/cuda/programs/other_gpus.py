"""other_gpus.py hip|xpu: trains, and runs `doctor`, in a PyTorch that imitates the build for AMD's or Intel's GPUs."""

import sys

import layermem
import torch
from layermem import _doctor
from torch import nn

is_rocm = sys.argv[1] == "hip"
torch.version.cuda = None
setattr(torch.version, sys.argv[1], "1.0")

from layermem._torch import native  # noqa: E402

native.cuda_functions = lambda: sys.exit("the CUDA part cannot be built here")


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.on_host = nn.PReLU(1000)
        self.on_gpu = nn.PReLU(1000, device="cuda") if is_rocm else nn.Identity()

    def forward(self, x):
        return self.on_gpu(self.on_host(x).to("cuda" if is_rocm else "cpu"))


with layermem.profile():
    if not is_rocm:  # as its first use does
        for call, _ in torch.xpu._queued_calls:
            call()
    model = Model()
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(2):
        model(torch.ones(8, 1000)).sum().backward()
        optimizer.step()
sys.exit(_doctor.main())
