"""`make bench`, which runs the cases under pytest-benchmark."""

import os
import subprocess
import sys

import pytest

from tests import ROOT


@pytest.mark.slow
def test_a_case_is_timed_beside_its_baseline():
    options = "--case spmm-40 --baseline pyg --scale 0.01 --benchmark-max-time 0.01"
    command = [sys.executable, "-m", "pytest", "benchmarks", *options.split()]
    # pytest-benchmark times nothing if it takes itself for a worker of pytest-xdist.
    environment = {name: value for name, value in os.environ.items() if "PYTEST" not in name}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "test_speed[spmm-40-fastdiff]" in done.stdout and "2 passed" in done.stdout
