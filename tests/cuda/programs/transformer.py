"""A small decoder that returns its loss. Each operator that the tests ask about is a module, and so has a row."""

from torch import nn
from torch.nn import functional

VOCABULARY, LENGTH, WIDTH, HEADS, DEPTH = 32768, 256, 256, 4, 2


class Attention(nn.Module):
    def forward(self, qkv):
        heads = [part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in qkv.chunk(3, dim=-1)]
        return functional.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.qkv = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH)
        self.attention, self.out = Attention(), nn.Linear(WIDTH, WIDTH)
        self.norm2, self.up = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH)
        self.gelu, self.down = nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x):
        x = x + self.out(self.attention(self.qkv(self.norm1(x))))
        return x + self.down(self.gelu(self.up(self.norm2(x))))


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(DEPTH)))
        self.head, self.loss = nn.Linear(WIDTH, VOCABULARY, bias=False), nn.CrossEntropyLoss()

    def forward(self, tokens):
        logits = self.head(self.blocks(self.embedding(tokens)))
        return self.loss(logits.flatten(0, 1), tokens.roll(-1, 1).flatten())
