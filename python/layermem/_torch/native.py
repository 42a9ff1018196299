"""The functions of callbacks/torch/python*.cpp and cuda.cpp."""

import array
import ctypes
import functools
from collections.abc import Callable
from ctypes import c_bool, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

import torch

from layermem import _api
from layermem._error import Error, raise_if_the_jobs
from layermem._torch import build

SIGNATURES: dict[str, tuple[Any, ...]] = {
    "attach": (c_char_p, c_void_p),
    "detach": (None,),
    "ignore_cuda_tensors": (None,),
    "is_in_forward": (c_bool,),
    "report": (None, c_uint32, c_void_p, c_size_t),
    "enter": (c_uint64, c_uint32, c_int),
    "exit": (None, c_uint64),
    "link": (c_uint32, c_void_p, c_int),
    "check_for_no_backward": (None,),
    "call_depth": (c_size_t,),
    "exit_to": (None, c_size_t),
    "current_layer": (c_uint32,),
    "swap_exchange": (None, c_void_p),
    "begin_graph": (None, c_void_p, c_size_t, c_void_p),
    "end_graph": (None, c_void_p, c_size_t),
    "before_value": (None,),  # an int, which ctypes passes faster if it is not declared
    "after_new_buffer": (None, c_void_p),
    "after_reused_buffer": (None, c_void_p),
    "define_lines": (c_uint32, c_char_p, c_uint32, c_char_p, c_char_p, c_uint32, c_char_p),
    "adopt_storage": (None, c_void_p),
    "adopt_new": (None, c_void_p),
    "adopt": (None, c_void_p, c_size_t),
    "look_for_frees": (None,),
    "address": (c_void_p, c_void_p),
    "space": (c_uint32, c_void_p),
    "declare": (None, c_void_p, c_uint32, c_int),
    "declare_storage": (None, c_void_p, c_uint32, c_int),
    "declare_flat": (None, c_void_p, c_void_p, c_size_t, c_int),
    "set_owner": (None, c_void_p, c_uint32, c_int),
    "owner": (c_uint32, c_void_p),
    "forget": (None, c_void_p, c_size_t),
    "declare_weights": (c_size_t, c_void_p, c_size_t),
    "adopt_shared": (c_void_p, c_void_p, c_uint32),
    "end_borrowed": (None, c_void_p),
    "inspect": (None, c_void_p, c_size_t, c_void_p),
    "count_old_nodes": (None, c_void_p, c_size_t, c_uint64, c_void_p),
    "watch_blocks": (None, c_void_p, c_size_t),
    "pause_watch": (None, c_bool),
    "note_uses": (None, c_void_p, c_size_t),
    "count_unused": (c_size_t, c_void_p, c_size_t),
    "declare_state": (None, c_void_p, c_size_t),
    "list_workspaces": (c_size_t, c_void_p, c_void_p, c_size_t),
}
if torch.distributed.is_available():
    SIGNATURES["declare_buckets"] = (c_bool, c_void_p, c_int)


def _load(part: build.Part) -> ctypes.PyDLL:
    path = build.library(part)
    _api.core()
    try:
        return ctypes.PyDLL(str(path))
    except OSError as first_error:  # damaged, or built on a machine with a newer C++ library
        raise_if_the_jobs(first_error)
        try:
            return ctypes.PyDLL(str(build.library(part, rebuild=True)))
        except OSError as error:
            raise_if_the_jobs(error)
            raise Error(f"{error}; name a compiler in CXX that matches the C++ library that Python loads") from error


@functools.cache
def functions() -> _api.Functions:
    return _api.Functions(_load(build.MAIN), "layermem_torch_", SIGNATURES, unlocked=("enter",))


@functools.cache
def cuda_functions() -> _api.Functions:
    """They let go of Python's lock, which a thread that holds the allocator's may be waiting for."""
    library = _load(build.CUDA)
    unlocked = ctypes.CDLL(library._name, handle=library._handle)
    return _api.Functions(unlocked, "layermem_torch_", {"follow_cuda": (None, c_void_p)})


@functools.cache
def packed_functions() -> _api.Functions:
    return _api.Functions(_load(build.PACKED), "layermem_torch_", {"packed_weight": (c_void_p, c_void_p, c_void_p)})


def object_in(wrapper: object) -> c_void_p:
    """A pybind11 object holds the address of its C++ object directly after Python's header."""
    return c_void_p.from_address(id(wrapper) + object.__basicsize__)


def call_with_all(function: Callable[..., Any], pointers: list[int] | bytes, *more: int) -> Any:
    packed = array.array("Q", pointers)
    return function(*packed.buffer_info(), *more)
