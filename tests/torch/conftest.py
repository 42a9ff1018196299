"""These tests use the installed Python package. scripts/test installs it, beside PyTorch."""

import gc
import os
import sysconfig

import pytest
import torch
from layermem._torch import holdings
from profiles import PROGRAMS, run

torch.set_num_threads(1)
holdings.SECONDS = 60  # so that what a search finds does not depend on the machine
os.environ["TORCHINDUCTOR_VEC_ISA_OK"] = "0"  # scalar kernels, which are far quicker to compile


def pytest_collection_finish():
    """Spares each test's collection of garbage the objects of all the imported packages."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _scratch(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("LAYERMEM_") and name != "LAYERMEM_CACHE_DIR"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}")
    monkeypatch.setenv("COLUMNS", "120")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMPI_MCA_orte_tmpdir_base", str(tmp_path_factory.getbasetemp()))  # apart from other workers'
    monkeypatch.setenv("CCACHE_BASEDIR", str(tmp_path))  # so that a LibTorch program reuses an earlier run's objects
    torch.manual_seed(0)
    gc.collect()  # a profile counts the tensors that earlier tests left behind


@pytest.fixture(scope="session")
def counter(tmp_path_factory):
    """The variables that preload the independent counter."""
    library = tmp_path_factory.mktemp("counter") / "counter.so"
    run("cc", "-O2", "-shared", "-fPIC", PROGRAMS / "counter.c", "-o", library, "-ldl", "-pthread")
    return {"LD_PRELOAD": str(library)}
