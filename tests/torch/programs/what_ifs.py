"""On two ranks: predicts what-ifs, runs their code, and writes the errors of the highest peak to errors.json."""

import gc
import json
from pathlib import Path

import layermem
import models
import torch
from torch import distributed
from torch.distributed.fsdp import fully_shard


def sharded():
    model, loss = models.llama()
    mesh = distributed.device_mesh.init_device_mesh("cpu", (2,))
    for each in (*model.model.layers, model):
        fully_shard(each, mesh=mesh)
    return model, loss


def replicated():
    model, _ = models.llama(2000, 128)
    wrapped, batch = torch.nn.parallel.DistributedDataParallel(model), torch.randint(2000, (1, 16))
    return model, lambda: wrapped(batch, labels=batch).loss


def peak(output, build, advice=()):
    gc.collect()
    model, loss = build()
    names = {"model": model, "optimizer": torch.optim.AdamW(model.parameters())}
    for entry in advice:
        exec(entry["how"], names)
    with layermem.profile(output=output):
        for _ in range(2):
            names["optimizer"].zero_grad()
            loss().backward()
            names["optimizer"].step()
    names.clear()
    distributed.barrier()
    return max(rank["spaces"]["host"]["peak_bytes"] for rank in layermem.load(output).to_dict()["ranks"])


def compare(name, plan, build):
    errors[name] = plan.peak_bytes / peak(f"real{len(errors)}", build, plan.advice) - 1


distributed.init_process_group("gloo")
errors = {}
peak("ddp", replicated)
compare("state", layermem.plan("ddp", shard_optimizer=2), replicated)
advised = layermem.advise("ddp")
assert "shard_optimizer" in [entry["kind"] for entry in advised.advice], advised
compare("advised", advised, replicated)
peak("fsdp", sharded)
for blocks in ("*", "0", "5", "{0-2}", "*.mlp"):
    compare(blocks, layermem.plan("fsdp", checkpoint=f"*.model.layers.{blocks}"), sharded)
if distributed.get_rank() == 0:
    Path("errors.json").write_text(json.dumps(errors))
distributed.destroy_process_group()
