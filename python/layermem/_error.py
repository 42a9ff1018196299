import sys


class Error(Exception):
    """Bad input, or a recording that cannot start. The message names the thing and the cause."""

    __module__ = "layermem"


def warn(message: object) -> None:
    print(f"layermem: {message}", file=sys.stderr, flush=True)
