"""Finds the program's tensors, modules and optimizers, by going through everything that the collector knows."""

import gc
import itertools
from typing import Any

from layermem import _api


def find(*kinds: type) -> list[Any]:
    # The list of everything is large, and not the job's. But no collection may free the job's memory in a pause.
    collecting = gc.isenabled()
    gc.disable()
    try:
        with _api.paused():
            everything = gc.get_objects()
        wanted = {kind for kind in set(map(type, everything)) if issubclass(kind, kinds)}
        found = list(itertools.compress(everything, map(wanted.__contains__, map(type, everything))))
        with _api.paused():
            del everything
        return found
    finally:
        if collecting:
            gc.enable()
