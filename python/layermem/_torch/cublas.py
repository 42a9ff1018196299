"""Declares the workspaces that PyTorch keeps for cuBLAS and cuBLASLt: one for each handle and stream."""

import ctypes
import functools
import os
import re

import torch

from layermem import _api
from layermem._api import Role
from layermem._torch import build, native

LAYER = "(cuBLAS)"
MOST_WORKSPACES, MOST_BLOCKS, LEAST_BYTES = 256, 1 << 16, 16 << 10
# A search settles a copy of the step, so a job that keeps making new workspaces gets only a few.
MOST_SEARCHES = 64

# What python_cublas.cpp takes the tables to be. Before PyTorch 2.10 they have no lock, and cannot be read safely.
_LAYOUT = re.compile(
    r"struct WorkspaceMapWithMutex \{\s*"
    r"std::map<std::tuple<void\*, void\*>, (at::DataPtr|std::pair<at::DataPtr, size_t>)> map;\s*"
    r"std::shared_mutex mutex;\s*\};"
)
_GETTERS = ("_ZN2at4cuda33cublas_handle_stream_to_workspaceEv", "_ZN2at4cuda35cublaslt_handle_stream_to_workspaceEv")


@functools.cache
def _tables() -> list[int]:
    headers = (build.TORCH / "include/ATen/cuda").glob("CUDA*.h")
    path = build.TORCH / "lib/libtorch_cuda.so"
    if not path.exists() or not any(_LAYOUT.search(header.read_text(errors="replace")) for header in headers):
        return []
    library = ctypes.PyDLL(str(path), os.RTLD_NOLOAD)
    return [ctypes.PYFUNCTYPE(ctypes.c_void_p)((name, library))() for name in _GETTERS if hasattr(library, name)]


class Cublas:
    def __init__(self) -> None:
        self._sizes: dict[int, int] = {}  # by address; not every release has them in its tables
        self._searches = 0
        self._room = (ctypes.c_uint64 * (2 * MOST_WORKSPACES))()

    def declare(self) -> None:
        """Each time, since PyTorch may have cleared its tables and been given the same addresses again."""
        if torch.version.cuda is None or not torch.cuda.is_initialized():
            return
        spaces: dict[int, int] = {}
        for table in _tables():
            count = native.functions().list_workspaces(table, self._room, len(self._room))
            spaces.update(zip(self._room[1:count:2], self._room[:count:2], strict=True))
        if spaces.keys() - self._sizes.keys() and self._searches < MOST_SEARCHES:
            self._searches += 1
            self._sizes = {block.address: block.bytes for block in _api.live_blocks(MOST_BLOCKS, LEAST_BYTES)}
        self._sizes = {address: self._sizes.get(address, 0) for address in spaces}
        for address, size in self._sizes.items():
            if size:
                _api.core().declare(spaces[address], address, size, _api.layer(LAYER), Role.WORKSPACE)
