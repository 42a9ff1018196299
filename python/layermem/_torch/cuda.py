"""Attaches the CUDA part when PyTorch initialises CUDA, so a job without a GPU never builds it."""

import torch

from layermem import _api
from layermem._error import Error, raise_if_the_jobs, warn
from layermem._torch import native


class Cuda:
    def __init__(self) -> None:
        self._wanted, self._following = True, False
        if torch.version.cuda is not None:
            torch.cuda._lazy_call(self._follow)

    def stop(self, is_forked: bool) -> None:
        if not is_forked and _has_only_pinned():
            self._follow()
        if self._following and not is_forked:
            native.cuda_functions().follow_cuda(None)
        self._wanted = self._following = False

    def _follow(self) -> None:
        """An exception here would fail the job's own call."""
        try:
            if self._wanted:
                native.cuda_functions().follow_cuda(native.functions().report)
                self._following = True
        except Exception as error:
            raise_if_the_jobs(error)
            message = f"PyTorch's GPU tensors are not recorded: {error if isinstance(error, Error) else repr(error)}"
            warn(message)
            _api.notice(message)


def _has_only_pinned() -> bool:
    """Pinning a tensor does not count as initialising CUDA. This question makes no call to CUDA either."""
    if torch.version.cuda is None or torch.cuda.is_initialized():
        return False
    try:
        return bool(torch._C._cuda_hostMemoryStats()["allocated_bytes"]["peak"])
    except Exception as error:  # an older release
        raise_if_the_jobs(error)
        return False
