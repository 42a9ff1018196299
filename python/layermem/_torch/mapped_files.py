"""Finds a file that stays mapped for the sake of a few weights, as when the rest have been converted."""

import bisect
import re
from pathlib import Path

from layermem import _api, _paths
from layermem._torch import native
from layermem._torch.holdings import Holdings
from layermem._torch.models import Models

LEAST_BYTES = 16 << 20
MAPPING = r"^([0-9a-f]+)-([0-9a-f]+) .... \S+ \S+ \d+ +(/(?!dev/).*)$"


def explain(models: Models) -> None:
    addresses = sorted(
        native.functions().address(each._cdata) or 0 for root in models.roots for each in models.weights_of(root)
    )
    for first, last, path in re.findall(MAPPING, _read("maps"), re.MULTILINE):
        begin, end = int(first, 16), int(last, 16)
        if end - begin >= LEAST_BYTES and bisect.bisect_left(addresses, begin) < bisect.bisect_left(addresses, end):
            _explain_mapping(models, begin, end, path)


def _read(name: str) -> str:
    return Path("/proc/self", name).read_text(errors="backslashreplace")


def _explain_mapping(models: Models, begin: int, end: int, path: str) -> None:
    inside = [
        each
        for root in models.roots
        for each in models.weights_of(root)
        if begin <= (native.functions().address(each._cdata) or 0) < end
    ]
    if sum(each.nbytes for each in inside) * 4 > end - begin:
        return
    found = re.search(rf"^0*{begin:x}-.*?^Rss: +(\d+)", _read("smaps"), re.MULTILINE | re.DOTALL)
    if found is None or (resident := int(found[1]) * 1024) < LEAST_BYTES:
        return
    with _paths.collector_off():
        holdings = Holdings()
        held = [
            each
            for each in holdings.tensors
            if begin <= each.address < end and not holdings.paths.is_garbage(each.node)
        ]
        if held and (used := sum(each.used_bytes for each in held)) * 4 <= resident:
            name, place = holdings.paths.name(max(held, key=lambda each: each.used_bytes).node)
            _api.add_clue("mapped_file", path, name, place, bytes=resident, used_bytes=used, count=len(held))
