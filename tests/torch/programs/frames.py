"""Checks the reader of frames against sys._getframe, in whichever Python runs it. It needs no PyTorch or pytest."""

import argparse
import asyncio
import contextlib
import gc
import os
import sys
import threading
import types
import weakref
from ctypes import CFUNCTYPE, POINTER, Structure, c_bool, c_char, c_uint32, c_void_p

from layermem import _frames


class Place(Structure):
    _fields_ = (("code", c_void_p), ("offset", c_uint32), ("generation", c_uint32))


class Places(Structure):
    _fields_ = (("site", Place), ("own_site", Place), ("is_internal", c_bool))


class SourceLine(Structure):
    _fields_ = (("file", c_char * 2048), ("function", c_char * 512), ("line", c_uint32))


class FrameReader(Structure):
    """ctypes lets go of Python's lock around each of these, as PyTorch does around an operator."""

    _fields_ = (
        ("innermost_frame", CFUNCTYPE(c_void_p)),
        ("find", CFUNCTYPE(None, c_void_p, c_void_p, POINTER(Places))),
        ("describe", CFUNCTYPE(None, POINTER(Place), POINTER(SourceLine))),
    )


reader = FrameReader.from_address(_frames.reader(["/framework"]))
lines_by_place = {}


def line_of(place):
    if not place.code:
        return None
    found = SourceLine()
    reader.describe(place, found)
    line = found.file.decode(), found.line, found.function.decode()
    assert lines_by_place.setdefault(bytes(place), line) == line, "a cache would be stale"
    return line


def function_in(file, source):
    names = dict(globals())
    exec(compile(source, file, "exec"), names)
    return names.pop("f")


look = function_in(
    "/framework/operators.py",
    """def f(outer=None):
    places = Places()
    reader.find(None, outer, places)
    return line_of(places.site), line_of(places.own_site), places.is_internal""",
)
INSTALLED = "/lib/site-packages/models.py"
installed = function_in(INSTALLED, "def f(*args):\n\n    return look(*args)")


def here():
    frame = sys._getframe(1)
    return frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name


def check_frameworks_and_the_standard_library_are_passed_over():
    assert look() == (here(), here(), False)
    assert installed() == ((INSTALLED, 3, "f"), here(), False)
    assert contextlib.contextmanager(lambda: (yield))()(look)() == (here(), here(), False)


def check_frames_outside_a_given_one_are_left_out():
    assert installed(reader.innermost_frame()) == ((INSTALLED, 3, "f"), None, False)


def check_a_thread_of_the_frameworks_gives_its_innermost_frame():
    found = []
    thread = threading.Thread(target=function_in("/framework/worker.py", "def f(l): l.append(look())"), args=[found])
    thread.start()
    thread.join()
    assert found == [(("/framework/operators.py", 3, "f"), None, True)]


def check_every_kind_of_frame_even_when_specialised():
    made = type("Made", (), {"__init__": function_in("/framework/m.py", "def f(self): self.found = look()")})

    def generator():
        yield look()[0] == here()
        yield from [look()[0] == here() for _ in range(2)]

    async def coroutine():
        await asyncio.sleep(0)
        return look()[0] == here()

    for _ in range(200):
        assert made().found[0] == here()
        assert all(generator())
        assert next(map(look, [None]))[0] == here()
    assert asyncio.run(coroutine())


def check_every_instruction_of_large_modules():
    def check(code):
        for start, end, line in code.co_lines():
            for offset in {start, end - 2} if end > start else ():
                assert line_of(Place(id(code), offset, 2**32 - 1)) == (code.co_filename, line or 0, code.co_name)
        for inner in code.co_consts:
            if isinstance(inner, types.CodeType):
                check(inner)

    sources = [module.__loader__.get_source(module.__name__) for module in (argparse, threading)]
    sources.append("f(" + "\n" * 70_000 + "1, " + "x + " * 300 + "\n2)")
    kept = [compile(source, "module.py", "exec") for source in sources]
    for code in kept:
        check(code)


def check_names_that_are_not_ascii():
    file = os.fsdecode("/é/模型/🙂/".encode() + b"\xff.py")
    assert function_in(file, "def größe(): return look()\nf = größe")()[0] == ("/é/模型/🙂/\\udcff.py", 1, "größe")
    assert function_in("é" * 5000, "def f(): return look()")()[0][0] == "é" * 1021


def check_code_made_in_a_loop_is_neither_stale_nor_kept():
    addresses = set()
    for number in range(600):
        file = f"/framework/{number}.py" if number % 3 == 0 else f"/mine/{number % 7}.py"
        function = function_in(file, "def f():" + "\n" * (number % 5 + 1) + " return look()")
        found, caller = function()[0], here()
        assert found == (caller if number % 3 == 0 else (file, number % 5 + 2, "f"))
        addresses.add(id(function.__code__))
        code = weakref.ref(function.__code__)
        del function
        assert code() is None
    assert len(addresses) < 300, "too few addresses were used again to show anything"


def check_beside_a_thread_that_collects_inspects_and_traces():
    done = threading.Event()

    def disturb():
        trace_all = getattr(threading, "settrace_all_threads", lambda _: None)
        while not done.is_set():
            gc.collect(0)
            [frame.f_back for frame in sys._current_frames().values()]
            trace_all(lambda *_: None)
            function_in("/mine/other.py", "def f(): return look()")()
            trace_all(None)

    thread = threading.Thread(target=disturb)
    thread.start()
    try:
        for _ in range(1000):
            assert installed() == ((INSTALLED, 3, "f"), here(), False)
    finally:
        done.set()
        thread.join()


def check_a_wrong_layout_is_refused():
    right = _frames.LAYOUTS[sys.version_info[:2]]
    assert [layout for layout in _frames.LAYOUTS.values() if _frames.fits(layout)] == [right]
    for name, offset in right._asdict().items():
        if offset >= 0 and name != "owner":  # a neighbour that is 0 would pass where there is nothing to pass over
            assert not _frames.fits(right._replace(**{name: offset + 8})), name


def check_variables_are_read_without_changing_locals():
    free = object()

    def function(argument, enclosed_argument):
        before, enclosed = locals(), object()
        plain = lambda: (enclosed_argument, enclosed, free)  # noqa: E731
        found = dict(_frames.variables(sys._getframe()))
        assert sorted(before) == ["argument", "enclosed_argument", "free"]
        assert (found["argument"], found["plain"], found.get("found")) == (argument, plain, None)
        assert (found["enclosed_argument"], found["enclosed"], found["free"]) == plain()

    function(object(), object())


for name, function in list(globals().items()):
    if name.startswith("check_"):
        function()
assert "torch" not in sys.modules
print("checked {}.{}".format(*sys.version_info))
