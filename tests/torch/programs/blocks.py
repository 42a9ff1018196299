"""A model whose blocks' sizes say which layer made them. As a program, it is compiled under DDP and under FSDP2."""

import gc
import json
from pathlib import Path

import layermem
import torch
from torch import nn

BATCH = 256


class Block(nn.Module):
    def __init__(self, breaks=False):
        super().__init__()
        self.up, self.act, self.down = nn.Linear(64, 512, bias=False), nn.Tanh(), nn.Linear(512, 64, bias=False)
        self.breaks = breaks

    def forward(self, x):
        x = self.act(self.up(x))
        if self.breaks:
            torch._dynamo.graph_break()
        return self.down(x)


class Net(nn.Module):
    def __init__(self, breaks=False, call=lambda block, x: block(x)):
        super().__init__()
        self.first, self.second, self.call = Block(breaks), Block(breaks), call

    def forward(self, x):
        return self.call(self.second, self.call(self.first, x))


def replicated():
    """The buckets are so small that Dynamo splits the graph."""
    torch.distributed._DEFAULT_FIRST_BUCKET_BYTES = 1024
    return torch.compile(nn.parallel.DistributedDataParallel(Net(), bucket_cap_mb=0.1))


def sharded():
    from torch.distributed.fsdp import fully_shard

    model, mesh = Net(), torch.distributed.init_device_mesh("cpu", (2,))
    for block in model.children():
        block.compile()
        fully_shard(block, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def train(make):
    with layermem.profile(output=make.__name__) as profile:
        model = make()
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(2):
            optimizer.zero_grad()
            output = model(torch.ones(BATCH, 64))
            (figures,) = profile.report().to_dict()["ranks"]
            output.sum().backward()
            optimizer.step()
            del output
    Path(f"{make.__name__}-{figures['rank']}.json").write_text(json.dumps(figures["spaces"]["host"]["layers"]))


if __name__ == "__main__":
    torch.distributed.init_process_group("gloo")
    for each in (replicated, sharded):
        train(each)
        torch._dynamo.reset()
        gc.collect()
    torch.distributed.destroy_process_group()
