import os
from pathlib import Path

import pytest
import torch

from fastdiff import _native


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(params=_native.cpu_backends())
def backend(request):
    """Runs a test on each back end of this machine. Its value is the device to use."""
    with _native.use_backend(request.param):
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
