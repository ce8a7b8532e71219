"""Builds fastdiff, tests and times it on a GPU, and leaves a report: `make gpu-check`.

It installs nothing, needs no network and ends within nine minutes. A step that fails or overruns
its limit is reported, and the later ones still run.
"""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
REPORTED_LINES = 80


@dataclass(frozen=True)
class Step:
    name: str
    command: list[str]
    limit: float  # seconds
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    step: Step
    verdict: str
    seconds: float
    output: str


def plan(device: str, out: Path) -> list[list[Step]]:
    """Stages that run in turn, each of steps that run side by side. The build comes first."""
    python, on_gpu = sys.executable, device != "cpu"
    check = [python, "-m", "fastdiff", "check", "--device", device]
    tests = [python, "-m", "pytest", "-q", "--tb=short", "tests/ops", "tests/nn", "tests/emulator"]
    tests += ["--backend", "cuda" if on_gpu else "emulator"]
    bench = [python, "-m", "fastdiff", "bench", "--device", device, "--seconds", "1"]
    bench += ["--json", str(out / "bench.json"), "--plot", str(out / "bench.png")]
    bench += [] if on_gpu else ["--scale", "0.02", "--case", "ops"]
    sanitizer = ["compute-sanitizer", "--error-exitcode", "1", "--launch-timeout", "0"]
    sanitizer += ["--kernel-name", "kns=fastdiff", "--report-api-errors", "no"]
    # With one allocation per tensor, an overrun cannot hide in torch's cache.
    uncached = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    build = [python, "setup.py", "--quiet", "build_ext", "--inplace"]
    minute = 60 if on_gpu else 600  # a rehearsal is not hurried
    return [
        [Step("build", build, 2 * minute, {"FASTDIFF_CUDA": "1"})],
        [
            Step("check", check, 3 * minute),
            Step("tests", tests, 3 * minute),
            *(
                Step(tool, [*sanitizer, "--tool", tool, *check], 3 * minute, uncached)
                for tool in ("memcheck", "racecheck")
                if on_gpu
            ),
        ],
        [Step("bench", bench, 3.75 * minute)],
    ]


def run(step: Step) -> Outcome:
    start = time.monotonic()
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            process = subprocess.Popen(
                step.command,
                cwd=ROOT,
                env={**os.environ, "PYTHONUNBUFFERED": "1", **step.environment},
                stdout=log,
                stderr=subprocess.STDOUT,
                process_group=0,
            )
        except OSError as error:
            return Outcome(step, "could not start", 0, str(error))
        try:
            status = process.wait(step.limit)
            verdict = f"failed with status {status}" if status else "passed"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            verdict = "ran out of time"
        log.seek(0)
        return Outcome(step, verdict, time.monotonic() - start, log.read().rstrip())


def write_report(device: str, outcomes: list[Outcome], out: Path) -> None:
    title = "Rehearsal, without a GPU" if device == "cpu" else f"GPU check on {device}"
    lines = [f"# {title}", "", "| Step | Result | Seconds |", "|---|---|---|"]
    lines += [f"| {o.step.name} | {o.verdict} | {o.seconds:.0f} |" for o in outcomes]
    for outcome in outcomes:
        lines += ["", f"## {outcome.step.name}", "", "```", f"$ {shlex.join(outcome.step.command)}"]
        lines += [*outcome.output.splitlines()[-REPORTED_LINES:], "```"]
        (out / f"{outcome.step.name}.log").write_text(outcome.output + "\n")
    (out / "report.md").write_text("\n".join(lines) + "\n")


def run_stages(stages: list[list[Step]], device: str, out: Path) -> bool:
    """Whether every step passed. The report is current after each stage."""
    out.mkdir(parents=True, exist_ok=True)
    outcomes: list[Outcome] = []
    for stage in stages:
        with ThreadPoolExecutor(len(stage)) as pool:
            for outcome in pool.map(run, stage):
                print(f"{outcome.step.name}: {outcome.verdict}", flush=True)
                outcomes.append(outcome)
        write_report(device, outcomes, out)
        if outcomes[0].verdict != "passed":
            break
    print(f"The report is {out / 'report.md'}")
    return all(outcome.verdict == "passed" for outcome in outcomes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "gpu-check")
    parser.add_argument("--rehearse", action="store_true", help="run all that needs no GPU")
    options = parser.parse_args()
    device, out = "cpu" if options.rehearse else "cuda", options.out.resolve()
    return 0 if run_stages(plan(device, out), device, out) else 1


if __name__ == "__main__":
    sys.exit(main())
