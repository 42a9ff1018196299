"""training_scenes.py NAME BATCH: trains a real model on a GPU, and leaves PyTorch's own figures for each step.

On the stand-ins kernels do nothing, and what they lack is replaced: cuDNN, NCCL, Triton, and CUPTI's activities.
"""

import contextlib
import ctypes
import os
import sys

import layermem
import torch
from facts import MIB, facts, is_real, recorded
from torch import distributed, nn
from transformer import LENGTH, VOCABULARY, Transformer

STEPS = 6  # CUDA graphs take one to warm up and one to record
BATCH = int(sys.argv[2])
mark = ctypes.CDLL(str(layermem._api.LIBRARY)).layermem_mark
kept = []  # to the end, for the profile's live bytes


def build(kind):
    with torch.device("cuda"):
        return kind()


def train(model, batches, loss_of=lambda output: output, half=True):
    """With fused Adam, and with `half` under autocast and GradScaler."""
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    scaler = torch.amp.GradScaler(enabled=half)
    kept.extend([model, optimizer])
    facts["parameters"] = {name.removeprefix("module."): each.numel() for name, each in model.named_parameters()}
    facts["steps"] = []
    for batch in batches:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.float16, enabled=half):
            loss = loss_of(model(batch))
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        stats = torch.cuda.memory_stats()
        torch.cuda.reset_peak_memory_stats()
        scaler.update()
        facts["steps"].append({"stats": stats, "loss": loss.item()})
        del loss


def tokens(batch=BATCH):
    return torch.randint(VOCABULARY, (batch, LENGTH), device="cuda")


def transformer():
    train(build(Transformer), [tokens()] * STEPS)


def resnet():
    from torchvision.models import resnet18

    torch.backends.cudnn.benchmark = True
    images, labels = torch.randn(BATCH, 3, 224, 224, device="cuda"), torch.randint(1000, (BATCH,), device="cuda")
    train(build(resnet18), [images] * STEPS, lambda logits: nn.functional.cross_entropy(logits, labels), half=False)


class Tuned(nn.Module):
    """Its first call does what cudnn.benchmark does: it tries the largest workspace that it can get."""

    def __init__(self):
        super().__init__()
        self.weight, self.is_tuned = nn.Parameter(torch.ones(MIB // 4)), False

    def forward(self, x):
        if not self.is_tuned:
            self.is_tuned = True
            for size in (1 << 39, len(x) * 48 * MIB):
                with contextlib.suppress(torch.OutOfMemoryError):
                    torch.empty(size, dtype=torch.uint8, device="cuda")
            torch.cuda.empty_cache()
        return (x * self.weight).tanh()


def tuned():
    batches = [torch.ones(BATCH, MIB // 4, device="cuda")] * STEPS
    train(build(lambda: nn.Sequential(Tuned(), Tuned())), batches, torch.sum, half=False)


def train_compiled(**options):
    model = build(Transformer)
    model.compile(fullgraph=True, **options)
    train(model, [tokens()] * STEPS)
    counters = torch._dynamo.utils.counters
    facts["graphs"] = counters["stats"]["unique_graphs"]
    facts["skipped_cuda_graphs"] = counters["inductor"]["cudagraph_skips"]


def compiled():
    train_compiled(backend="inductor" if is_real else "aot_eager")


def reduce_overhead():
    train_compiled(**({"mode": "reduce-overhead"} if is_real else {"backend": "cudagraphs"}))
    facts["private_pool"] = sum(
        segment["total_size"] for segment in torch.cuda.memory_snapshot() if any(segment["segment_pool_id"])
    )


def dense():
    """With the workspaces that PyTorch used to keep by default, for two threads and two streams."""
    os.environ.update(
        TORCH_CUBLAS_WORKSPACE_CACHE="1", CUBLAS_WORKSPACE_CONFIG=":4096:2", CUBLASLT_WORKSPACE_SIZE="1024"
    )
    os.environ.update(TORCH_CUBLASLT_UNIFIED_WORKSPACE="0")
    model = build(lambda: nn.Sequential(nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 1024)))
    batch = torch.ones(BATCH, 1024, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        batch @ batch.T
    train(model, [batch] * STEPS, torch.mean, half=False)
    facts["before_clearing"] = torch.cuda.memory_stats()["requested_bytes.all.current"]
    torch._C._cuda_clearCublasWorkspaces()
    facts["workspaces"] = facts["before_clearing"] - torch.cuda.memory_stats()["requested_bytes.all.current"]


def loader():
    """A sample has 384 KiB."""
    samples = torch.ones(STEPS * BATCH, 96, 1024)
    batches = torch.utils.data.DataLoader(samples, BATCH, num_workers=2, pin_memory=True)
    model = build(lambda: nn.Sequential(nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 1024)))
    train(model, (batch.to("cuda", non_blocking=True) for batch in batches), torch.mean)
    facts["pinned"] = torch.cuda.host_memory_stats()


@contextlib.contextmanager
def one_rank():
    os.environ.update(NCCL_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo", NCCL_IB_DISABLE="1", NCCL_DEBUG="INFO")
    torch.cuda.set_device(0)
    free, _ = torch.cuda.mem_get_info()
    mark(b"alone")
    group = {"store": distributed.HashStore(), "rank": 0, "world_size": 1}
    if is_real:
        distributed.init_process_group("nccl", device_id=torch.device("cuda:0"), **group)  # which connects at once
    else:
        distributed.init_process_group("gloo", **group)
        ctypes.CDLL(None).cudaMalloc(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(16 * MIB))  # as NCCL would
    mark(b"connected")
    facts["taken_to_connect"] = free - torch.cuda.mem_get_info()[0]
    yield
    distributed.destroy_process_group()


def ddp():
    with one_rank():
        train(nn.parallel.DistributedDataParallel(build(Transformer), device_ids=[0]), [tokens()] * STEPS)


def fsdp2():
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    with one_rank():
        model, mesh = build(Transformer), distributed.init_device_mesh("cuda", (1,))
        for module in (*model.blocks, model):
            fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16))
        train(model, [tokens()] * STEPS, half=False)


def compiled_blocks():
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

    with one_rank():
        model, mesh = build(Transformer), distributed.init_device_mesh("cuda", (1,))
        for i, block in enumerate(model.blocks):
            wrapper = checkpoint_wrapper(block, preserve_rng_state=False)
            model.blocks[i] = torch.compile(wrapper, backend="inductor" if is_real else "aot_eager")
        for module in (*model.blocks, model):
            fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16))
        train(model, [tokens()] * STEPS, half=False)


def zero3():
    import deepspeed

    os.environ["LOCAL_RANK"] = "0"
    with one_rank():
        model = build(Transformer)
        config = {"train_batch_size": BATCH, "zero_optimization": {"stage": 3, "reduce_bucket_size": 10**7}}
        engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.Adam(model.parameters()), config=config)
        kept.append(engine)
        facts["steps"] = []
        for _ in range(STEPS):
            engine.backward(engine(tokens()))
            engine.step()


def data_parallel():
    if not is_real:
        comm = nn.parallel.comm
        comm.broadcast_coalesced = lambda tensors, devices, *_: [[t.to(d) for t in tensors] for d in devices]
        comm.reduce_add_coalesced = lambda all, d, *_: [sum(t.to(d) for t in each) for each in zip(*all, strict=True)]
    train(nn.DataParallel(build(Transformer), [0, 1]), [tokens()] * STEPS, torch.mean)


def generation():
    """Token by token, but not with generate(), whose choices depend on what kernels compute."""
    import transformers

    shape = {
        "attn_implementation": "sdpa" if is_real else "eager",
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_attention_heads": 2,
        "num_hidden_layers": 2,
    }
    model = build(lambda: transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=100, **shape)))
    cache, facts["steps"] = transformers.DynamicCache(), []
    kept.extend([model, cache])
    with torch.no_grad():
        for _ in range(40):
            model(torch.zeros(BATCH, 1, dtype=torch.long, device="cuda"), past_key_values=cache)


def profiled():
    kinds = torch.profiler.ProfilerActivity
    with torch.profiler.profile(activities=[kinds.CPU, *[kinds.CUDA] * is_real], profile_memory=True) as profiler:
        transformer()
    events = profiler.events()
    facts["kernels"] = sum(event.device_type == torch.autograd.DeviceType.CUDA for event in events)
    facts["updates"] = sum(
        event.name == "Optimizer.step#Adam.step" and event.device_type == torch.autograd.DeviceType.CPU
        for event in events
    )


def out_of_memory():
    """The third step has 1.5 GiB free. Its batch passes the blocks, and its logits need 2 GiB."""

    def batches():
        yield from [tokens()] * 2
        torch.cuda.empty_cache()
        with layermem.region("ballast"):
            facts["ballast"] = torch.cuda.mem_get_info()[0] - 1536 * MIB
            kept.append(torch.empty(facts["ballast"], dtype=torch.uint8, device="cuda"))
        yield tokens(128)

    torch._C._cuda_attach_out_of_memory_observer(lambda *_: facts.update(at_failure=torch.cuda.memory_stats()))
    train(build(Transformer), batches())


torch.manual_seed(0)
with recorded():
    globals()[sys.argv[1]]()
