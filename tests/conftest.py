import gc
import os
import sys
from pathlib import Path

import pytest
import torch

from fastdiff import _native
from tests.emulator.backend import GPU_BACKENDS, emulated
from tests.quick import backend_of, quick


def pytest_addoption(parser):
    parser.addoption(
        "--backend", action="append", help="run only the tests of back ends whose name starts so"
    )
    parser.addoption(
        "--quick", action="store_true", help="thin the slow tests and the grids of parameters"
    )


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Modules and test items live to the end, so the garbage collector need not search them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(config, items):
    wanted = tuple(config.getoption("backend") or [""])
    kept = [item for item in items if backend_of(item).startswith(wanted)]
    if config.getoption("quick"):
        kept = quick(kept)
    config.hook.pytest_deselected(items=list(set(items) - set(kept)))
    items[:] = kept


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=[*_native.cpu_backends(), *GPU_BACKENDS])
def backend(request):
    """Runs a test on each back end of this machine. Its value is the device to use."""
    name = request.param
    if name == "cuda":
        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")
        assert _native.backend_name("cuda") == "cuda", _native.cuda_obstacle(None)
        yield torch.device("cuda", torch.cuda.current_device())
        torch.cuda.synchronize()  # a kernel's fault belongs to the test that launched it
    else:
        with emulated(request.node.name) if name == "emulator" else _native.use_backend(name):
            yield torch.device("cpu")


@pytest.fixture(params=[torch.float32, torch.float64], ids=["float32", "float64"])
def dtype(request):
    return request.param


@pytest.fixture
def data_dir():
    folder = os.environ.get("FASTDIFF_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("needs the real data sets: set FASTDIFF_DATA to their folder")
    return Path(folder)


@pytest.fixture
def ogb(monkeypatch):
    """Imports a module of ogb, without the online version check that it would start."""
    monkeypatch.setitem(sys.modules, "outdated", None)
    return lambda module: pytest.importorskip(f"ogb.{module}")


@pytest.fixture
def no_dense_solver(monkeypatch):
    """Sends small graphs the way of large ones."""
    monkeypatch.setattr("fastdiff.ops.reference.advective_solve._DENSE_BY_CHOICE", 0)
    monkeypatch.setattr("fastdiff.ops.reference.advective_solve._DENSE_AT_NEED", 0)


@pytest.fixture
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_curves(monkeypatch):
    """Drawing them takes longer than a tiny training. Fixtures of a wider scope still draw."""
    monkeypatch.setattr("fastdiff.training._finish.draw_curves", lambda curves: b"")


@pytest.fixture
def no_data(scratch_folder, tmp_path, monkeypatch):
    """A scratch folder, in which the folder of data sets is empty and nothing is downloaded."""
    monkeypatch.setenv("FASTDIFF_DATA", str(tmp_path / "data"))
    monkeypatch.setattr(
        "fastdiff.datasets._files.download", lambda url, *_, **__: pytest.fail(f"would get {url}")
    )


@pytest.fixture
def set_threads():
    """`torch.set_num_threads`, until the end of the test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
