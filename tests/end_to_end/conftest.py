"""These tests run the built programs as a user would. scripts/test names the build in LAYERMEM_TEST_BUILD."""

import os

import pytest
from running import BUILD, SANITIZERS


@pytest.fixture(autouse=True)
def _scratch(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("LAYERMEM_")]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("COLUMNS", raising=False)
    monkeypatch.setenv("PATH", f"{BUILD / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    # Two mpiruns that share this directory race to make and remove it.
    monkeypatch.setenv("OMPI_MCA_orte_tmpdir_base", str(tmp_path_factory.getbasetemp()))
    if SANITIZERS:
        # The malloc source goes in front of the sanitizer's malloc. Open MPI leaks; the C++ tests check for leaks.
        monkeypatch.setenv("ASAN_OPTIONS", "verify_asan_link_order=0:allocator_may_return_null=1:detect_leaks=0")
