"""A loader's worker processes, and the batches that they hand over in shared memory."""

import multiprocessing.process
import os
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from layermem import _api
from layermem._torch import native
from layermem._torch.patches import Patches

SECONDS_TO_IMPORT = 30


def follow(patches: Patches) -> None:
    def rebuild(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        storage = original(*args, **kwargs)
        patches.guarded(_adopt, storage)
        return storage

    def patch_sharing(module: ModuleType) -> None:
        for name in ("rebuild_storage_fd", "rebuild_storage_filename"):
            patches.wrap(module, name, rebuild)

    patches.after_import("torch.multiprocessing.reductions", patch_sharing)
    patches.after(multiprocessing.process.BaseProcess, "start", _add_worker)
    for process in list(vars(multiprocessing.process)["_children"]):
        _add_worker(process)


def _add_worker(process: multiprocessing.process.BaseProcess) -> None:
    """Other children may be ranks, with profiles of their own."""
    if process.daemon and process.pid:
        is_forked = getattr(vars(process)["_popen"], "method", "") == "fork"
        _api.core().add_child(process.pid, 0 if is_forked else SECONDS_TO_IMPORT)


def _adopt(storage: Any) -> None:
    storage = storage if isinstance(storage, torch.UntypedStorage) else storage._untyped_storage
    if address := native.functions().adopt_shared(storage._cdata, _api.layer("(shared memory)")):
        # PyTorch keeps this object for as long as its memory.
        weakref.finalize(storage, _end, address, os.getpid()).atexit = False  # type: ignore[misc]


def _end(address: int, pid: int) -> None:
    if pid == os.getpid():
        native.functions().end_borrowed(address)
