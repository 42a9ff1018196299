"""train.py MODEL [ddp|ddp-view|fsdp] [api]: trains, and writes result-RANK.json with what the counter saw.

Without `api` it does not know of layermem.
"""

import contextlib
import ctypes
import hashlib
import json
import os
import sys
from pathlib import Path

import torch
from torch import distributed, nn


def build(name):
    if name == "resnet":
        import torchvision

        return torchvision.models.resnet18(), lambda: torch.randn(4, 3, 64, 64)
    if name == "gpt2":
        import transformers

        config = transformers.GPT2Config(n_layer=2, n_embd=64, n_head=4, vocab_size=2001, n_positions=64)
        return transformers.GPT2LMHeadModel(config), lambda: torch.randint(2001, (4, 64))
    layers = [nn.Conv3d(4, 16, 3, padding=1), nn.ReLU(), nn.Conv3d(16, 15, 3, padding=1), nn.AvgPool3d(4)]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(15 * 8**3, 11)), lambda: torch.randn(1, 4, 32, 32, 32)


def shard(model, how):
    if "fsdp" not in how:
        return nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view="ddp-view" in how)
    from torch.distributed.fsdp import fully_shard

    mesh = distributed.device_mesh.init_device_mesh("cpu", (distributed.get_world_size(),))
    for block in model.transformer.h:
        fully_shard(block, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def step(model, optimizer, batch):
    optimizer.zero_grad()
    loss = model(batch).square().mean() if batch.is_floating_point() else model(batch, labels=batch).loss
    loss.backward()
    optimizer.step()
    return loss.item().hex()


def main(name, *how):
    counter = ctypes.CDLL(None)
    counter.counter_peak.restype = counter.counter_live.restype = ctypes.c_size_t
    rank = int(os.environ.get("RANK", 0))
    torch.manual_seed(0)
    model, make_batch = build(name)
    if "RANK" in os.environ:
        distributed.init_process_group("gloo")
        model = shard(model, how)
    torch.manual_seed(rank)
    optimizer = torch.optim.Adam(model.parameters())
    recording = contextlib.nullcontext()
    if "api" in how:
        import layermem

        step(model, optimizer, make_batch())
        recording = layermem.profile(model, optimizer)
        counter.counter_reset_peak()
    with recording:
        losses = [step(model, optimizer, make_batch()) for _ in range(3)]
    result = {"losses": losses, "peak": counter.counter_peak(), "live": counter.counter_live()}
    gradients = [getattr(p.grad, "_local_tensor", p.grad).numpy().tobytes() for p in model.parameters()]
    result["gradients"] = hashlib.sha256(b"".join(gradients)).hexdigest()
    result["weight_bytes"] = 4 * sum(t.numel() for t in model.parameters())
    Path(f"result-{rank}.json").write_text(json.dumps(result))
    if "RANK" in os.environ:
        distributed.barrier()
        distributed.destroy_process_group()


main(*sys.argv[1:])
