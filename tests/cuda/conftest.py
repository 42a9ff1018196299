"""A test that takes `machine` runs on the stand-ins, and on a GPU if there is one. `-m gpu` selects the latter."""

import os
import sysconfig

import pytest
from machines import BUILD, CUPTI, STAND_INS, Machine, naming_cupti, real_devices


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a real GPU")


def pytest_itemcollected(item):
    if "gpu" in item.fixturenames or (hasattr(item, "callspec") and item.callspec.params.get("machine") == "gpu"):
        item.add_marker("gpu")


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("LAYERMEM_") and name != "LAYERMEM_CACHE_DIR"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PATH", f"{BUILD / 'bin'}:{sysconfig.get_path('scripts')}:{os.environ['PATH']}")
    monkeypatch.setenv("ASAN_OPTIONS", "verify_asan_link_order=0:detect_leaks=0")


@pytest.fixture
def stand_in():
    if not (STAND_INS / "nvml").exists():
        pytest.skip("the stand-ins are not built; they need CUDA's headers, and nvml.h among them")
    if naming_cupti() is None:
        pytest.skip(f"the stand-in needs the names of callbacks from a real {CUPTI} that works without a driver")
    return Machine(["driver", "cupti", "nvml", "runtime"])


@pytest.fixture
def gpu():
    if not real_devices():
        pytest.skip("there is no GPU")
    return Machine()


@pytest.fixture(params=["stand_in", "gpu"])
def machine(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def no_driver():
    if real_devices() is not None:
        pytest.skip("this machine has a driver")
    return Machine()
