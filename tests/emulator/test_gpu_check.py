"""The script behind `make gpu-check`: its limits, and its report when steps go wrong."""

import sys

from scripts.gpu_check import Step, plan, run_stages


def python(name, code, limit=60):
    return Step(name, [sys.executable, "-c", code], limit)


def test_the_limits_add_up_to_under_nine_minutes(tmp_path):
    assert sum(max(step.limit for step in stage) for stage in plan("cuda", tmp_path)) < 9 * 60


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


def test_nothing_runs_on_a_stale_build(tmp_path):
    stages = [[python("build", "raise SystemExit(2)")], [python("bench", "")]]
    assert not run_stages(stages, "cuda", tmp_path)
    assert "bench" not in (tmp_path / "report.md").read_text()
