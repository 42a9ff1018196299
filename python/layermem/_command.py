"""The `layermem` command: the native one, which is told how to reach Python programs."""

import os
import signal
import sys
from typing import NoReturn

from layermem._api import PACKAGE


def main() -> NoReturn:
    if sys.argv[1:2] == ["run"]:
        paths = [str(PACKAGE / "_boot"), os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    else:
        os.environ["LAYERMEM_PYTHON"] = sys.executable
    # Python ignores these two, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(PACKAGE / "bin/layermem", ["layermem", *sys.argv[1:]])
