"""processes.py fork|spawn|ranks|mpi|kill: small jobs that differ in their processes. It does not know of layermem."""

import os
import signal
import sys

import torch
from torch import distributed, nn

MIB = 1 << 20


class Images(torch.utils.data.Dataset):
    """A worker takes 20 MiB, and runs a module with weights."""

    def __len__(self):
        return 6

    def __getitem__(self, index):
        self.kept = torch.ones(5 * MIB)
        return nn.Linear(8, 8)(torch.ones(8)).detach()


def train(width, batches, model=None):
    model = model or nn.Sequential(nn.Linear(8, width, bias=False), nn.ReLU())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in batches:
        model(batch).sum().backward()
        optimizer.step()


def spawned_rank(rank):
    distributed.init_process_group("gloo", f"file://{os.path.abspath('store')}", rank=rank, world_size=2)
    train(100 * (rank + 1), torch.ones(3, 8))
    distributed.barrier()
    distributed.destroy_process_group()


class Killer(nn.Module):
    def forward(self, x):
        self.kept = torch.ones(MIB)
        return os.kill(os.getpid(), signal.SIGKILL) if x.isnan().any() else x


def main(how):
    if how == "ranks":
        torch.multiprocessing.spawn(spawned_rank, nprocs=2)
    elif how == "mpi":
        train(100 * (int(os.environ["OMPI_COMM_WORLD_RANK"]) + 1), torch.ones(3, 8))
    elif how == "kill":
        train(0, [*torch.ones(4, 8), torch.full([8], torch.nan)], nn.Sequential(nn.Linear(8, 100), Killer()))
    else:
        held = torch.ones(25 * MIB)
        train(100, torch.utils.data.DataLoader(Images(), batch_size=2, num_workers=2, multiprocessing_context=how))
        del held


if __name__ == "__main__":
    main(sys.argv[1])
