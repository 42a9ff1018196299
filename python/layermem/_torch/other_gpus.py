"""PyTorch's builds for AMD's and Intel's GPUs, whose memory is not followed."""

import torch

from layermem import _api
from layermem._error import warn
from layermem._torch import native


def vendor_and_module() -> tuple[str, str] | None:
    """A build for ROCm calls its devices `cuda` too. Each build has the version of its own toolkit, and no other."""
    if torch.version.hip:
        return "AMD", "cuda"
    return ("Intel", "xpu") if getattr(torch.version, "xpu", None) else None


def explanation() -> str | None:
    if (found := vendor_and_module()) is None:
        return None
    vendor, module = found
    return (
        f"tensors on {vendor}'s GPUs are not recorded, only the host's; for those, record a memory snapshot with "
        f"torch.{module}.memory._record_memory_history() and _dump_snapshot(), and give it to layermem report"
    )


def announce() -> None:
    """The profile always has the notice. Standard error has it once the job starts to use such a GPU."""
    if (found := vendor_and_module()) is not None and (text := explanation()) is not None:
        native.functions().ignore_cuda_tensors()
        _api.notice(text)
        getattr(torch, found[1])._lazy_call(lambda: warn(text))
