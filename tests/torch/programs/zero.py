"""zero.py CASE...: three steps of DeepSpeed for each, such as 2 or 3-bf16, into a folder of that name."""

import gc
import sys

import deepspeed
import layermem
import torch
from torch import nn

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # spares a C++ build
torch.distributed.init_process_group("gloo")


def train(stage, *options):
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "zero_allow_untested_optimizer": True,
        "zero_optimization": {
            "stage": int(stage),
            "reduce_bucket_size": 100_000,
            "stage3_param_persistence_threshold": 0,
            "stage3_prefetch_bucket_size": 70_000,
            "stage3_max_reuse_distance": 0,
        },
        "bf16": {"enabled": "bf16" in options},
        **({"data_types": {"grad_accum_dtype": "fp32"}} if "wide" in options else {}),
    }
    with deepspeed.zero.Init(config_dict_or_path=config, enabled="init" in options):
        model = nn.Sequential(*[nn.Linear(256, 256, bias=False) for _ in range(6)])
    groups = [{"params": list(part.parameters())} for part in (model[:3], model[3:])]
    engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.Adam(groups), config=config)
    for _ in range(3):
        engine.backward(engine(torch.randn(4, 256, dtype=model[0].weight.dtype)).sum())
        engine.step()
    return engine


for case in sys.argv[1:]:
    with layermem.profile(output=case):
        engine = train(*case.split("-"))
    engine.destroy()
    del engine
    gc.collect()
torch.distributed.destroy_process_group()
