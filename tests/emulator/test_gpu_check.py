"""The script behind `make gpu-check`: its limits, and its report when steps go wrong."""

import signal
import subprocess
import sys

import pytest

from scripts.gpu_check import GRACE, Step, plan, run_stages, stop


def python(name, code, limit=60):
    return Step(name, [sys.executable, "-c", code], limit)


def test_the_limits_add_up_to_under_nine_minutes(tmp_path):
    stages = plan("cuda", tmp_path, tmp_path)
    assert sum(GRACE + max(step.limit for step in stage) for stage in stages) < 9 * 60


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
    assert not run_stages(stages, "cuda", tmp_path)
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
    assert {path.name for path in tmp_path.iterdir()} == {"report.md", "full.log"}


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
    assert not run_stages(stages, "cuda", tmp_path)
    assert "bench" not in (tmp_path / "report.md").read_text()
