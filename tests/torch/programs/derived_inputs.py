"""Two steps of DistConv's stand-in, in which two convolutions get a padded or a cast copy of their layer's input."""

import torch
from distconv.distconv import DCTensor
from torch import distributed, nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.zeros, self.cast = nn.Conv2d(4, 4, 3, padding=1), nn.Conv2d(4, 4, 3, padding=1)
        self.circular = nn.Conv2d(4, 4, 3, padding=1, padding_mode="circular")

    def forward(self, x):
        x = self.circular(self.zeros(x))
        with torch.autocast("cpu", torch.bfloat16):
            return self.cast(x).to_replicate()


distributed.init_process_group("gloo")
model = Net()
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
for _ in range(2):
    model(DCTensor(torch.ones(1, 4, 16, 32))).sum().backward()
    optimizer.step()
distributed.destroy_process_group()
