"""A test that takes `machine` runs on the stand-ins, and on a GPU if there is one. `-m gpu` selects the latter."""

import os
import sysconfig

import pytest
from machines import BUILD, CUPTI, EVERY_STAND_IN, STAND_INS, Machine, naming_cupti, real_devices

pytest.register_assert_rewrite("torch_runs")


class AtOnce:
    def __init__(self, config):
        self.config = config

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report):
        failure = report.longreprtext if report.failed or hasattr(report, "wasxfail") else ""
        printed = report.capstdout if report.when == "call" else ""
        if text := f"{failure}\n{printed}".strip():
            self.config.get_terminal_writer().write(f"\n{text}\n", flush=True)


def pytest_addoption(parser):
    parser.addoption("--at-once", action="store_true", help="print each failure, expected or not, when it happens")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs a real GPU")
    if config.getoption("--at-once", False) and not hasattr(config, "workerinput"):
        config.pluginmanager.register(AtOnce(config))


def pytest_itemcollected(item):
    if "gpu" in item.fixturenames or (hasattr(item, "callspec") and item.callspec.params.get("machine") == "gpu"):
        item.add_marker("gpu")


@pytest.fixture(autouse=True)
def _scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("LAYERMEM_") and name != "LAYERMEM_CACHE_DIR"]:
        monkeypatch.delenv(name)
    for name in ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_NO_CUDA_MEMORY_CACHING"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", f"{BUILD / 'bin'}:{sysconfig.get_path('scripts')}:{os.environ['PATH']}")
    monkeypatch.setenv("ASAN_OPTIONS", "verify_asan_link_order=0:detect_leaks=0")
    monkeypatch.setenv("CCACHE_BASEDIR", str(tmp_path))  # so that a LibTorch program reuses an earlier run's objects


@pytest.fixture
def stand_in():
    if not (STAND_INS / "nvml").exists():
        pytest.skip("the stand-ins are not built; they need CUDA's headers, and nvml.h among them")
    if naming_cupti() is None:
        pytest.skip(f"the stand-in needs the names of callbacks from a real {CUPTI} that works without a driver")
    return Machine(EVERY_STAND_IN)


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
