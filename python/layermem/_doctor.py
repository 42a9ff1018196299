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

    try:
        native.functions()
    except Error as error:
        print(f"PyTorch   {torch.__version__} does not work: {error}")
        return 2
    print(f"PyTorch   {torch.__version__} works, for host memory: {build.cached_path()}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
