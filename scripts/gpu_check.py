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
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
REPORTED_LINES = 80
BUILD_LIMIT, CHECK_LIMIT, BENCH_LIMIT = 120, 225, 170  # seconds
GRACE = 6  # seconds for an interrupted step to say what it found

FASTDIFF = [sys.executable, "-m", "fastdiff"]
KERNEL_TESTS = ["gpu", "kernels", "host"]  # first those that no emulator can run
MODELS = ["adit-series", "hidnet"]
SANITIZER = shlex.split(
    "compute-sanitizer --error-exitcode 1 --launch-timeout 0 --kernel-name kns=fastdiff"
    " --report-api-errors no"
)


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


def checks(device: str, scratch: Path) -> list[Step]:
    """Each has its own process, since one faulty kernel fails all that a process does after it."""
    on_gpu = device != "cpu"
    check = [*FASTDIFF, "check", "--device", device]
    pytest = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--maxfail", "20"]
    pytest += ["--continue-on-collection-errors", "--backend", "cuda" if on_gpu else "emulator"]
    train = [*FASTDIFF, "train", "synthetic-block", "--epochs", "3", "--device", device]
    commands = {
        "check": check,
        "kernel tests": [*pytest, *(f"tests/emulator/test_{name}.py" for name in KERNEL_TESTS)],
        "op tests": [*pytest, "tests/ops"],
        "layer tests": [*pytest, "tests/nn"],
        **{f"train {m}": [*train, "--model", m, "--out", str(scratch / m)] for m in MODELS},
    }
    shared = {
        "OMP_NUM_THREADS": str(min(4, os.cpu_count() or 1)),
        "OMP_WAIT_POLICY": "passive",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    steps = [Step(name, command, CHECK_LIMIT, shared) for name, command in commands.items()]
    if on_gpu:
        # With one allocation per tensor, an overrun cannot hide in torch's cache.
        uncached = shared | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        for tool, environment in (("memcheck", uncached), ("racecheck", shared)):
            steps.append(Step(tool, [*SANITIZER, "--tool", tool, *check], CHECK_LIMIT, environment))
    return steps


def plan(device: str, out: Path, scratch: Path) -> list[list[Step]]:
    """Stages that run in turn, each of steps that run side by side. The build comes first."""
    build = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
    bench = [*FASTDIFF, "bench", "--device", device, "--seconds", "1"]
    bench += ["--json", str(out / "bench.json"), "--plot", str(out / "bench.png")]
    bench += ["--scale", "0.02", "--no-memory"] if device == "cpu" else []
    stages = [
        [Step("build", build, BUILD_LIMIT, {"FASTDIFF_CUDA": "1"})],
        checks(device, scratch),
        [Step("bench", bench, BENCH_LIMIT)],
    ]
    patience = 20 if device == "cpu" else 1  # a rehearsal is not hurried
    return [[replace(step, limit=patience * step.limit) for step in stage] for stage in stages]


def stop(process: subprocess.Popen[bytes]) -> None:
    """Interrupts first, so that pytest prints the failures that it has met."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(GRACE)
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def run(step: Step, cancelled: threading.Event) -> Outcome:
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
        while (status := process.poll()) is None:
            if cancelled.wait(0.05) or time.monotonic() - start > step.limit:
                stop(process)
                verdict = "ran out of time"
                break
        else:
            verdict = f"failed with status {status}" if status else "passed"
        log.seek(0)
        return Outcome(step, verdict, time.monotonic() - start, log.read().rstrip())


def write_report(device: str, outcomes: list[Outcome], out: Path) -> None:
    title = "Rehearsal, without a GPU" if device == "cpu" else f"GPU check on {device}"
    lines = [f"# {title}", "", "| Step | Result | Seconds |", "|---|---|---|"]
    lines += [f"| {o.step.name} | {o.verdict} | {o.seconds:.0f} |" for o in outcomes]
    for outcome in outcomes:
        lines += ["", f"## {outcome.step.name}", "", "```", f"$ {shlex.join(outcome.step.command)}"]
        lines += [*outcome.output.splitlines()[-REPORTED_LINES:], "```"]
    (out / "report.md").write_text("\n".join(lines) + "\n")
    (out / "full.log").write_text("".join(f"==> {o.step.name}\n{o.output}\n\n" for o in outcomes))


def run_stages(stages: list[list[Step]], device: str, out: Path) -> bool:
    """Whether every step passed. The report is current after each stage."""
    out.mkdir(parents=True, exist_ok=True)
    # A shell's background job ignores SIGINT, and the steps would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    outcomes: list[Outcome] = []
    for stage in stages:
        cancelled = threading.Event()
        with ThreadPoolExecutor(len(stage)) as pool:
            try:
                for outcome in pool.map(run, stage, [cancelled] * len(stage)):
                    print(f"{outcome.step.name}: {outcome.verdict}", flush=True)
                    outcomes.append(outcome)
            finally:  # Ctrl-C does not reach the steps' own process groups
                cancelled.set()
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
    for stale in ("bench.json", "bench.png"):
        (out / stale).unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        return 0 if run_stages(plan(device, out, Path(scratch)), device, out) else 1


if __name__ == "__main__":
    sys.exit(main())
