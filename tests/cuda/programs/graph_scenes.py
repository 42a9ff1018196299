"""graph_scenes.py NAME: plays a scene with CUDA graphs, private pools or limits, and leaves PyTorch's own counts."""

import contextlib
import ctypes
import gc
import sys

import layermem
import torch
from facts import MIB, facts, recorded
from torch import nn

WIDTH, BATCH = 1 << 18, 16  # a weight has 1 MiB, and an output 16
WARM_UPS, REPLAYS = 2, 10
kept = []  # to the end, for the profile's live bytes
mark = ctypes.CDLL(str(layermem._api.LIBRARY)).layermem_mark


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(WIDTH, device="cuda"))

    def forward(self, x):
        return (x * self.weight).tanh()


def block(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


def refuse(size):
    with layermem.region("refused"), contextlib.suppress(torch.OutOfMemoryError):
        block(size)
    facts["free_at_failure"] = torch.cuda.mem_get_info()[0]


def net():
    model, batch = nn.Sequential(*(Scale() for _ in range(4))), torch.ones(BATCH, WIDTH, device="cuda")
    kept.extend([model, batch])
    return model, batch


def optimizer_of(model):
    kept.append(torch.optim.SGD(model.parameters(), lr=0.1))
    return kept[-1]


def warm_up(work):
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(WARM_UPS):
            work()
    torch.cuda.synchronize()


def capture(work):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    kept.append(graph)
    return graph


def training():
    """Returns the two halves of a step."""
    model, batch = net()
    optimizer = optimizer_of(model)

    def backward():
        optimizer.zero_grad()
        model(batch).sum().backward()

    warm_up(lambda: (backward(), optimizer.step()))
    return backward, optimizer.step


def repeat(*parts):
    for _ in range(REPLAYS):
        for part in parts:
            part()


def whole_step():
    """The last request would fit, if it could use the graph's pool."""
    backward, update = training()
    repeat(capture(lambda: (backward(), update())).replay)
    torch.cuda.empty_cache()
    refuse(torch.cuda.mem_get_info()[0] + 32 * MIB)


def steps():
    """Each way to replay has a profile of its own."""

    def eager_update():
        backward, update = training()
        graph = capture(backward)
        repeat(graph.replay, graph.replay, update)

    def two_graphs():
        repeat(*[capture(half).replay for half in training()])

    def inference():
        model, batch = net()
        with torch.no_grad():
            warm_up(lambda: model(batch))
            repeat(capture(lambda: model(batch)).replay)

    def graphed_callable():
        model, batch = net()
        model = torch.cuda.make_graphed_callables(model, (batch,), num_warmup_iters=WARM_UPS)
        optimizer = optimizer_of(model)
        repeat(optimizer.zero_grad, lambda: model(batch).sum().backward(), optimizer.step)

    for way in (inference, graphed_callable, eager_update, two_graphs):
        with layermem.profile(output=way.__name__):
            way()
        kept.clear()
        gc.collect()  # a graph must not be destroyed during a later capture
    backward, update = training()
    graph = capture(lambda: (backward(), update()))
    with layermem.profile(output="older_graph"):
        repeat(graph.replay)


def trees():
    """In step 5 a replayed forward is followed by a new graph, for which PyTorch restores the pool's state."""
    model, batch = net()
    optimizer = optimizer_of(model)
    compiled, head = (torch.compile(each, backend="cudagraphs") for each in (model, lambda y: y.sin()))
    for step in range(1, 9):
        torch.compiler.cudagraph_mark_step_begin()
        optimizer.zero_grad()
        output = compiled(batch)
        (output if step < 5 else head(output)).sum().backward()
        del output
        optimizer.step()
    facts["restored"] = torch._inductor.cudagraph_trees.get_manager(0).debug_checkpointing_counter


def mem_pool():
    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool), layermem.region("pooled"):
        block(31 * MIB)
    mark(b"freed")
    del pool
    torch.cuda.empty_cache()
    mark(b"released")


def failed_growth():
    kept.append(block(100 * MIB))
    refuse(torch.cuda.mem_get_info()[0] + 100 * MIB)
    kept.append(block(MIB))


def capped():
    torch.cuda.set_per_process_memory_fraction(1 / 64)
    facts["cap"] = torch.cuda.mem_get_info()[1] // 64
    kept.append(block(facts["cap"] // 2))
    refuse(facts["cap"] * 3 // 4)


def taken_by_another():
    """After the last reading, something that PyTorch does not know of takes nearly all of the device."""
    with layermem.region("refused"), contextlib.suppress(torch.OutOfMemoryError):
        kept.append(block(MIB))
        size = (torch.cuda.mem_get_info()[0] - 256 * MIB) >> 21 << 21
        ctypes.CDLL("libcuda.so.1").cuMemAlloc_v2(ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(size))
        facts["free_at_failure"] = torch.cuda.mem_get_info()[0]
        block(512 * MIB)


with recorded():
    globals()[sys.argv[1]]()
