"""The PyTorch line of `layermem doctor`."""

import sys

from layermem._error import Error


def main() -> int:
    try:
        import torch
    except ImportError as error:
        print(f"PyTorch   cannot be imported by {sys.executable}: {error}")
        return 0
    from layermem._torch import build, native

    parts = {"on the host": (native.functions, build.MAIN), "on GPUs": (native.cuda_functions, build.CUDA)}
    for where, (load, part) in parts.items():
        if part is build.CUDA and torch.version.cuda is None:
            print(f"PyTorch   {torch.__version__} is built without CUDA, so nothing is followed on GPUs")
            continue
        try:
            load()
        except Error as error:
            print(f"PyTorch   {torch.__version__} does not work {where}: {error}")
            return 2
        state = "works" if part is build.MAIN else "is built for use"
        print(f"PyTorch   {torch.__version__} {state} {where}: {build.cached_path(part)}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
