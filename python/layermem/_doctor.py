"""The PyTorch lines of `layermem doctor`."""

import sys
import tempfile

from layermem import _api
from layermem._error import Error
from layermem._profile import profile

SIZE = (8 << 20) + 1  # which the allocator rounds up


def _check_a_cuda_tensor() -> str:
    """Returns what it saw. It launches no kernel, so it works on a GPU that this PyTorch has none for."""
    import torch

    with tempfile.TemporaryDirectory(prefix="layermem-doctor-") as folder, profile(output=folder):
        try:
            tensor = torch.empty(SIZE, dtype=torch.uint8, device="cuda")
        except RuntimeError as error:
            return "is not checked on GPUs, because it cannot make a tensor: " + str(error).partition("\n")[0]
        seen = sum(block.bytes for block in _api.live_blocks(1024) if block.address == tensor.data_ptr())
    if seen != SIZE:
        raise Error(f"saw {seen} of a tensor's {SIZE} bytes; PyTorch's own caching allocator must be in use")
    return f"works on GPUs: saw a tensor of {seen} bytes"


def main() -> int:
    try:
        import torch
    except ImportError as error:
        print(f"PyTorch   cannot be imported by {sys.executable}: {error}")
        return 0
    from layermem._torch import build, native, other_gpus

    def say(text: str) -> None:
        print(f"PyTorch   {torch.__version__} {text}")

    where = "on the host"
    try:
        native.functions()
        say(f"works on the host: {build.cached_path()}")
        where = "on GPUs"
        if explanation := other_gpus.explanation():
            say(f"is built for another maker's GPUs: {explanation}")
        elif torch.version.cuda is None:
            say("is built without CUDA, so nothing is followed on GPUs")
        else:
            native.cuda_functions()
            say(f"is built for use on GPUs: {build.cached_path(build.CUDA)}")
            if torch.cuda.is_available():
                say(_check_a_cuda_tensor())
    except Error as error:
        say(f"does not work {where}: {error}")
        return 2
    return 0


if __name__ == "__main__":
    sys.exit(main())
