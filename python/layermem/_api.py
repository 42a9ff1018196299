"""The C API of <layermem/layermem.h>, monitor.h and clues.h, as far as the package uses it."""

import ctypes
import enum
import functools
import mmap
import os
from collections.abc import Collection, Mapping, Sequence
from ctypes import POINTER, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any

PACKAGE = Path(__file__).resolve().parent
LIBRARY = PACKAGE / "lib/liblayermem.so.0"
HOST = OUTSIDE = 0


class Phase(enum.IntEnum):
    SETUP, FORWARD, BACKWARD, OPTIMIZER, RECOMPUTE = range(5)


class Role(enum.IntEnum):
    WEIGHT, GRADIENT, OPTIMIZER_STATE, ACTIVATION, ACTIVATION_GRADIENT, WORKSPACE, COMMUNICATION, OTHER = range(8)
    KV_CACHE = 9


class Tensor(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char_p),
        ("role", c_int),
        ("space", c_uint32),
        ("address", c_void_p),
        ("dtype", c_char_p),
        ("element_bytes", c_size_t),
        ("dimensions", c_size_t),
        ("global_shape", POINTER(c_int64)),
        ("local_shape", POINTER(c_int64)),
        ("stored_shape", POINTER(c_int64)),
        ("border_copy", c_int),
        ("duplicate_bytes", c_size_t),
        ("shard_counts", POINTER(c_int64)),
        ("shard_index", POINTER(c_int64)),
    )


class Block(ctypes.Structure):
    _fields_ = (("address", c_void_p), ("bytes", c_size_t), ("step", c_uint64), ("layer", c_uint32), ("role", c_int))


class Clue(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        *((name, c_char_p) for name in ("topic", "cause", "name", "place")),
        ("space", c_uint32),
        ("address", c_void_p),
        *((name, c_size_t) for name in ("bytes", "used_bytes", "count")),
        ("layers", POINTER(c_uint32)),
        ("layer_count", c_size_t),
        ("explains_untracked", c_int),
    )


class Functions:
    """The functions of a library that start with `prefix`. A signature is the result's type, then the arguments'.

    Those in `unlocked` let go of Python's lock, because they may wait for a GPU's driver.
    """

    def __init__(
        self, library: ctypes.CDLL, prefix: str, signatures: Mapping[str, Sequence[Any]], unlocked: Collection[str] = ()
    ) -> None:
        without_lock = ctypes.CDLL(library._name, handle=library._handle)
        for name, (result, *arguments) in signatures.items():
            function = (without_lock if name in unlocked else library)[prefix + name]
            function.restype = result
            if arguments:
                function.argtypes = arguments
            setattr(self, name, function)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)


@functools.cache
def core() -> Functions:
    """Loaded on first use, because under `layermem run` loading it starts a recording."""
    signatures = {
        "start": (c_int, c_char_p),
        "stop": (c_int,),
        "profile_path": (c_size_t, c_char_p, c_size_t),
        "layer": (c_uint32, c_char_p, c_char_p),
        "layer_name": (c_size_t, c_uint32, c_char_p, c_size_t),
        "set_type": (None, c_uint32, c_char_p),
        "enter": (c_uint64, c_uint32, c_int),
        "exit": (None, c_uint64),
        "end_step": (None,),
        "pause": (None,),
        "resume": (None,),
        "on_alloc": (None, c_uint32, c_void_p, c_size_t),
        "on_free": (None, c_uint32, c_void_p),
        "declare": (None, c_uint32, c_void_p, c_size_t, c_uint32, c_int),
        "take_new_leak": (c_int, c_void_p),
        "live_blocks": (c_size_t, c_void_p, c_size_t, c_size_t, c_int),
        "add_clue": (None, POINTER(Clue)),
        "add_child": (None, c_int, c_uint32),
        "wants_sites": (c_int,),
        "describe": (None, c_uint32, POINTER(Tensor)),
        "notice": (None, c_char_p),
        "on_immediate_exit": (None, c_int),
        "set_rank": (None, c_int, c_int),
        "tag": (None, c_char_p, c_char_p),
        "begin_window": (None, c_char_p),
        "end_window": (None, c_char_p),
        "gauge": (c_uint32, c_char_p, c_char_p, c_uint32),
        "counter": (c_uint32, c_char_p, c_char_p, c_uint32),
        "timer": (c_uint32, c_char_p, c_uint32),
        "measure": (None, c_uint32, c_double),
        "measure_energy": (None,),
        "set_target": (None, c_char_p),
        "set_version": (None, c_char_p, c_char_p),
        "flush_logger": (None, c_uint32),
        "log_json": (c_uint32, c_char_p, c_uint64),
    }
    reading = ("start", "stop", "enter", "end_step", "begin_window", "end_window", "measure_energy")
    return Functions(ctypes.PyDLL(str(LIBRARY)), "layermem_", signatures, reading)


def encode(text: str) -> bytes:
    return text.replace("\0", "\\x00").encode(errors="backslashreplace")


def layer(name: str, type_name: str = "") -> int:
    number: int = core().layer(encode(name), None)
    if type_name:
        core().set_type(number, encode(type_name))
    return number


def layer_name(number: int) -> str:
    buffer = ctypes.create_string_buffer(core().layer_name(number, None, 0) + 1)
    core().layer_name(number, buffer, len(buffer))
    return buffer.value.decode(errors="backslashreplace")


def notice(text: str) -> None:
    core().notice(encode(text))


def live_blocks(most: int, least_bytes: int = 0, only_leaked: bool = False) -> list[Block]:
    room = (Block * most).from_buffer(mmap.mmap(-1, most * ctypes.sizeof(Block), mmap.MAP_PRIVATE))  # touched as needed
    return room[: core().live_blocks(room, most, least_bytes, only_leaked)]


def add_clue(topic: str, cause: str, name: str, place: str, layers: Collection[int] = (), **facts: Any) -> None:
    texts = map(encode, (topic, cause, name, place))
    layer_ids = (c_uint32 * len(layers))(*layers)
    core().add_clue(Clue(ctypes.sizeof(Clue), *texts, layers=layer_ids, layer_count=len(layers), **facts))


def profile_path() -> str:
    buffer = ctypes.create_string_buffer(8192)
    core().profile_path(buffer, len(buffer))
    return os.fsdecode(buffer.value)
