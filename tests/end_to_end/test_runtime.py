"""Which libstdc++ a job gets, with the system's and with the hidden copy of cmake/runtime.cmake."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from running import BUILD, preloaded, run, without_sanitizers

pytestmark = without_sanitizers("they load the libraries into plain programs")
HIDDEN, USER = BUILD / "lib/libown_runtime.so", BUILD / "lib/libruntime_user.so"
with_hidden_copy = pytest.mark.skipif(not HIDDEN.exists(), reason="this compiler has no libstdc++.a")


def python(code):
    return run(sys.executable, "-I", "-c", f"from ctypes import CDLL; {code}").stdout


def runtimes_in(maps):
    return set(re.findall(r"/\S*libstdc\+\+\S*", maps))


def test_a_program_with_an_rpath_gets_its_own_libstdcxx_under_the_malloc_source():
    """So does conda's Python, which loads none until a module needs it."""
    own = Path("libstdc++.so.6").resolve()
    shutil.copy(run("c++", "-print-file-name=libstdc++.so.6").stdout.strip(), own)
    Path("maps.c").write_text("""#include <dlfcn.h>
        #include <stdio.h>
        int main(void) {
          dlopen("libstdc++.so.6", RTLD_NOW);
          FILE* maps = fopen("/proc/self/maps", "r");
          for (int c; (c = getc(maps)) != EOF;) putchar(c);
        }""")
    run("cc", "maps.c", f"-Wl,--disable-new-dtags,-rpath,{own.parent}", "-ldl", "-o", "maps")
    assert runtimes_in(run("./maps", env=preloaded()).stdout) == {str(own)}


@with_hidden_copy
def test_a_hidden_copy_works_alone_and_loads_no_other():
    caught, maps = python(f"print(CDLL('{HIDDEN}').catches_its_own(), open('/proc/self/maps').read())").split(" ", 1)
    assert int(caught) == len("thrown")
    assert runtimes_in(maps) == set()


@with_hidden_copy
def test_a_hidden_copy_shares_exceptions_handlers_and_operator_new_with_the_job():
    seen = python(f"CDLL('{USER}').print_what_is_shared()")
    assert seen == "thrown, in flight 1 then 0, same handler 1, largest new 1000\n"


@with_hidden_copy
def test_a_hidden_copy_shares_exceptions_and_handlers_with_a_runtime_that_comes_later():
    seen = python(f"CDLL('{HIDDEN}').catches_its_own(); CDLL('{USER}').print_what_is_shared()")
    assert seen.startswith("thrown, in flight 1 then 0, same handler 1, ")
