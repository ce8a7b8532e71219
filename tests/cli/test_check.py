from functools import partial

import pytest

from fastdiff import _native
from fastdiff.check import cases, compare
from fastdiff.cli import main

FASTEST = _native.cpu_backends()[0]
SMALL_SAMPLES = [cases.Sample((150,), 16), cases.Sample((9, 2), 7)]


@pytest.fixture
def only_spmm(monkeypatch):
    monkeypatch.setattr(cases, "CASES", {"spmm": cases.CASES["spmm"]})


@pytest.mark.parametrize(
    ("backend", "samples"),
    [
        pytest.param(FASTEST, SMALL_SAMPLES, id="small"),
        pytest.param(FASTEST, compare.SAMPLES, id="full", marks=pytest.mark.slow),
        pytest.param("emulator", SMALL_SAMPLES, id="emulator", marks=pytest.mark.slow),
    ],
    indirect=["backend"],
)
def test_every_op_passes(backend, samples, monkeypatch, capsys):
    monkeypatch.setattr(compare, "SAMPLES", samples)
    status = main(["check", "--device", "cpu"])
    printed = capsys.readouterr().out
    assert status == 0, printed
    assert printed.count("  ok\n") == len(cases.CASES)
    assert all(fact in printed for fact in ("CPU kernels", "CUDA kernels", "Threads"))


@pytest.mark.parametrize("factor", [1.0001, float("nan")])
def test_a_wrong_kernel_fails(only_spmm, monkeypatch, capsys, factor):
    def wrong(right, target, sparse, buffers, program):
        right(target, sparse, buffers, program)
        buffers[1].mul_(factor)

    monkeypatch.setattr(
        _native.extension, "recurrence", partial(wrong, _native.extension.recurrence)
    )
    assert main(["check", "--device", "cpu"]) == 1
    printed = capsys.readouterr()
    assert "FAILED" in printed.out
    assert "differ from their reference on cpu: spmm" in printed.err


def test_a_kernel_that_raises_fails(only_spmm, monkeypatch, capsys):
    def broken(*arguments):
        raise RuntimeError("too many resources requested for launch")

    monkeypatch.setattr(compare, "errors", broken)
    assert main(["check", "--device", "cpu"]) == 1
    assert "too many resources requested for launch  FAILED" in capsys.readouterr().out


def test_the_reference_is_not_passed_off_as_a_kernel(monkeypatch, capsys):
    monkeypatch.setattr(_native, "load_error", "no such file")
    with _native.use_backend(_native.REFERENCE):
        assert main(["check", "--device", "cpu"]) == 1
    printed = capsys.readouterr()
    assert "the extension did not load (no such file)" in printed.out
    assert "no kernel runs on cpu" in printed.err
