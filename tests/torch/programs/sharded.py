"""sharded.py HEIGHT...: two steps of DistConv's stand-in, with a shard of each height, and of a DTensor model."""

import sys

import torch
from distconv.distconv import DCTensor
from torch import distributed, nn
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.relu, self.b = nn.Conv2d(4, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, 4, 3, padding=1)
        mesh = distributed.device_mesh.init_device_mesh("cpu", (distributed.get_world_size(),))
        self.columns = parallelize_module(nn.Linear(64, 10), mesh, ColwiseParallel(use_local_output=False))

    def forward(self, x):
        return self.columns(self.b(self.relu(self.a(x))).to_replicate()[0, :, 0]).to_local()


distributed.init_process_group("gloo")
model = Net()
optimizer = torch.optim.SGD(model.parameters(), lr=0.001, momentum=0.9, foreach=False)
for _ in range(2):
    optimizer.zero_grad()
    model(DCTensor(torch.ones(1, 4, int(sys.argv[1 + distributed.get_rank()]), 64))).sum().backward()
    optimizer.step()
distributed.barrier()
distributed.destroy_process_group()
