"""Trains a small transformer to continue sequences such as 3, 8, 13, 18. docs/tutorial.md profiles it.

It is plain PyTorch, and does not import layermem.
"""

import argparse

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

VOCABULARY, LENGTH, WIDTH, HEADS, DEPTH = 64, 128, 128, 4, 4


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.out = nn.Linear(WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        query, key, value = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = self.out(mixed.transpose(1, 2).flatten(2))
        return x


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(WIDTH)
        self.attention = Attention()
        self.norm2 = nn.LayerNorm(WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.SiLU(), nn.Linear(4 * WIDTH, WIDTH))

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.norm1(x))
        x = x + self.mlp(self.norm2(x))
        return x


class Net(nn.Module):
    def __init__(self, checkpointed: bool) -> None:
        super().__init__()
        self.checkpointed = checkpointed
        self.tokens = nn.Embedding(VOCABULARY, WIDTH)
        self.positions = nn.Embedding(LENGTH, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(DEPTH))
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.tokens(tokens) + self.positions(torch.arange(LENGTH))
        for block in self.blocks:
            x = checkpoint(block, x, use_reentrant=False) if self.checkpointed else block(x)
        logits: Tensor = self.head(x)
        return logits


def make_batch(size: int) -> tuple[Tensor, Tensor]:
    """Returns the inputs, and the token that follows each."""
    start, stride = torch.randint(VOCABULARY, (size, 1)), torch.randint(1, 6, (size, 1))
    sequences = (start + stride * torch.arange(LENGTH + 1)) % VOCABULARY
    return sequences[:, :-1], sequences[:, 1:]


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a small transformer on the CPU.")
    parser.add_argument("--batch", type=int, default=16, help="sequences in each step (default: 16)")
    parser.add_argument("--steps", type=int, default=3, help="steps to train for (default: 3)")
    parser.add_argument("--checkpoint", action="store_true", help="recompute each block's activations in backward")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    model = Net(arguments.checkpoint)
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(1, arguments.steps + 1):
        inputs, targets = make_batch(arguments.batch)
        loss = functional.cross_entropy(model(inputs).flatten(0, 1), targets.flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step}: loss {loss.item():.2f}")


if __name__ == "__main__":
    main()
