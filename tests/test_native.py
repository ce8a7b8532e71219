"""Loading the extension, doing without it, and living with other processes."""

import os
import signal
import subprocess
import sys

import pytest
import torch

from fastdiff import Graph, _native, ops
from tests.distributed.processes import in_new_process


def run_python(code):
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, timeout=200
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def test_the_kernels_are_built_and_are_the_default():
    assert _native.load_error is None
    assert _native.backend_name("cpu") != "reference"


def test_importing_the_package_does_not_import_torch():
    assert run_python("import sys, fastdiff; print('torch' in sys.modules)") == ["False"]


def test_without_the_extension_the_reference_runs_and_warns_once():
    total, *warnings = run_python("""
import sys, warnings, torch
sys.modules["fastdiff._C"] = None
from fastdiff import Graph, nn, ops
graph, x = Graph(torch.tensor([[0, 1, 1], [1, 0, 2]])).prepare(), torch.ones(3, 2)
with warnings.catch_warnings(record=True, action="always") as caught:
    print(ops.spmm(x, graph, norm=None).sum().item())
    nn.DMP()(nn.ADiTConv(2, solver="inverse")(x, graph), graph).sum().backward()
for warning in caught:
    print(warning.message)
""")
    assert total == "6.0"
    assert len(warnings) == 1
    assert "reference, because its extension did not load" in warnings[0]


def test_a_device_without_kernels_warns_once():
    with pytest.warns(RuntimeWarning, match="no kernels for mps tensors") as caught:
        assert not any(_native.has_kernels(torch.device("mps")) for _ in range(2))
    assert len(caught) == 1


def test_an_unknown_back_end_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"'sse'.*portable, reference"), _native.use_backend("sse"):
        pass


def fork_after_using_threads():
    torch.set_num_threads(2)
    graph, x = Graph(torch.randint(2000, (2, 100_000)), 2000), torch.randn(2000, 8)
    expected = ops.spmm(x, graph).tolist()
    if not os.fork():
        signal.alarm(60)
        os._exit(ops.spmm(x, graph).tolist() != expected)
    assert os.wait()[1] == 0


@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe on Linux only")
def test_a_forked_child_does_not_wait_for_its_parents_threads():
    assert in_new_process(fork_after_using_threads) == 0
