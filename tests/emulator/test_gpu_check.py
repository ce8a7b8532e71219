"""The script behind `make gpu-check`: its limits, and its report when steps go wrong."""

import json
import signal
import subprocess
import sys

import pytest

from benchmarks.update_docs import gpu_tables
from scripts.gpu_check import GRACE, Step, plan, run_rounds, stop
from scripts.gpu_timings import kernel_name

FACTS = {"gpu": "Some GPU", "code": "abc1234", "torch": "2.11", "method": "Medians."}


def python(name, code, limit=60):
    return Step(name, [sys.executable, "-c", code], limit)


@pytest.mark.parametrize("stage", [1, 2, 3])
def test_the_limits_of_a_stage_add_up_to_under_nine_minutes(tmp_path, stage):
    rounds = plan([stage], "cuda", tmp_path, tmp_path)
    assert sum(GRACE + max(step.limit for step in steps) for steps in rounds) < 9 * 60


def test_results_become_tables_that_name_the_code(tmp_path):
    def write(name, content):
        return python(name, f"open({str(tmp_path / name)!r}, 'w').write({json.dumps(content)!r})")

    case = {"title": "DMP", "graph": "arxiv"}
    timings = {
        "fastdiff": {"median": 0.002, "peak_bytes": 2**20},
        "torch": {"median": 0.008, "peak_bytes": None},
    }
    profile = {"seconds": {"fastdiff": 0.002}, "kernels": {"sweep": 0.0015}}
    steps = [
        write("bench.json", {"benchmarks": [case | {"timings": timings}]}),
        write("captured.json", [case | {"seconds": {"fastdiff": 0.001, "torch": 0.006}}]),
        write("profile.json", [case | profile]),
        write("threads.json", [case | {"seconds": {"1": 0.4, "16": 0.05}}]),
    ]
    assert run_rounds([steps], FACTS, tmp_path)
    results = json.loads((tmp_path / "results.json").read_text())
    text = gpu_tables(results)
    for part in (
        "Some GPU",
        "abc1234",
        "torch, captured | 3.00x",
        "sweep 75%",
        "8.00x",
    ):
        assert part in text
    with pytest.raises(ValueError, match="rehearsal"):
        gpu_tables(results | {"gpu": ""})


def test_a_kernel_is_named_without_its_parameters():
    signature = (
        "void fastdiff::cuda::(anonymous namespace)::pass_kernel<128>(fastdiff::Graphs, int)"
    )
    assert kernel_name(signature) == "pass_kernel<128>"


def test_later_steps_run_after_a_failure_and_all_are_reported(tmp_path):
    stages = [
        [python("build", "print('built')")],
        [
            python("wrong", "raise SystemExit('mismatch')"),
            python("slow", "import time; time.sleep(600)", limit=0.2),
            Step("missing", [str(tmp_path / "no-such-tool")], 60),
        ],
        [python("bench", "print('timed')")],
    ]
    assert not run_rounds(stages, FACTS, tmp_path)
    report = (tmp_path / "report.md").read_text()
    for row in (
        "build | passed",
        "wrong | failed with status 1",
        "slow | ran out of time",
        "missing | could not start",
        "bench | passed",
        "\nmismatch\n",
    ):
        assert row in report
    assert {path.name for path in tmp_path.iterdir()} == {"report.md", "full.log", "results.json"}


@pytest.mark.parametrize(
    ("handler", "status"), [("lambda *_: exit(7)", 7), ("signal.SIG_IGN", -signal.SIGKILL)]
)
def test_a_step_is_interrupted_and_only_then_killed(monkeypatch, handler, status):
    monkeypatch.setattr("scripts.gpu_check.GRACE", 600 if status > 0 else 0)
    code = f"import signal, time; signal.signal(signal.SIGINT, {handler}); print(); time.sleep(900)"
    command = [sys.executable, "-u", "-c", code]
    with subprocess.Popen(command, stdout=subprocess.PIPE, process_group=0) as process:
        process.stdout.readline()
        stop(process)
    assert process.returncode == status


def test_nothing_runs_on_a_stale_build(tmp_path):
    stages = [[python("build", "raise SystemExit(2)")], [python("bench", "")]]
    assert not run_rounds(stages, FACTS, tmp_path)
    assert "bench" not in (tmp_path / "report.md").read_text()
