"""The `layermem` command: the native one, which is told how to reach Python programs."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from layermem._api import PACKAGE
from layermem._error import warn


def _places_of_pips_cupti() -> str:
    """A job on pip's CUDA finds CUPTI beside the cudart that it has loaded, and `doctor` loads none."""
    found = (str(each.parent) for site in sys.path if site for each in Path(site).glob("nvidia/*/lib/libcupti.so.*"))
    return os.pathsep.join(dict.fromkeys(found))


def main() -> NoReturn:
    # As it was before Python started, which may set LC_CTYPE.
    entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    environment = {name: value for name, _, value in (entry.partition("=") for entry in entries) if name}
    ignored = environment.pop("LAYERMEM_IGNORED_SIGNALS", "").split()  # from launcher.c
    if sys.argv[1:2] == ["doctor"]:
        environment["LAYERMEM_CUPTI_PLACES"] = _places_of_pips_cupti()
    if sys.argv[1:2] != ["run"]:
        environment["LAYERMEM_PYTHON"] = sys.executable
    elif os.pathsep in str(PACKAGE):
        warn(f"{PACKAGE}: PYTHONPATH cannot hold a path with a colon, so PyTorch is not recorded; install it elsewhere")
    else:
        paths = [str(PACKAGE / "_boot"), environment.get("PYTHONPATH")]
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_IGN if number.name in ignored else signal.SIG_DFL)
    os.execve(PACKAGE / "bin/layermem", ["layermem", *sys.argv[1:]], environment)
