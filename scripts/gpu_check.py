"""Builds fastdiff, tests and times it on a GPU, and leaves a report: `make gpu-check`.

It installs nothing and, given the data sets, needs no network. Each stage ends within nine
minutes, its build included. A step that fails or overruns is reported, and later ones still run.
"""

import argparse
import json
import os
import random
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
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
REPORTED_LINES = 80
GRACE = 6  # seconds for an interrupted step to say what it found

FASTDIFF = [sys.executable, "-m", "fastdiff"]
PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--maxfail", "20"]
TIMINGS = ["profile", "captured", "threads"]  # of gpu_timings.py
COMPILED_CASES = [
    "spmm-40",
    "spmm-128",
    "dmp",
    "dmp-g3",
    "series",
    "series-order-4",
    "inverse",
    "training-step",
]
EAGER_CASES = ["inverse-5000", "bace-epoch", "sider-epoch", "twitch-epoch"]
PRESETS = {
    "series": "synthetic-block --model adit-series",
    "inverse": "synthetic-block --model adit-inverse",
    "bf16": "synthetic-block --model adit-series --set precision=bf16",
    "hidnet": "cora --model hidnet",
    "molecules": "bace",
}
METHOD = "Each time is the median of synchronized calls, taken in turns with the other side's."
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


def in_turn(*commands: list[str]) -> list[str]:
    return ["sh", "-c", " && ".join(map(shlex.join, commands))]


def write_tables(folder: Path) -> list[str]:
    """Three groups of nodes that link among themselves. Returns the flags that name the files."""
    draw, nodes = random.Random(0), range(600)
    rows = [f"{i},{draw.gauss(i % 3, 1):.3f},{draw.random():.3f},{'abc'[i % 3]}" for i in nodes]
    links = [f"{i},{(i + 3 * draw.randrange(1, 200)) % 600}" for i in nodes for _ in range(4)]
    (folder / "nodes.csv").write_text("\n".join(["id,size,noise,group", *rows, ""]))
    (folder / "edges.csv").write_text("\n".join(["source,dest", *links, ""]))
    return ["--nodes", str(folder / "nodes.csv"), "--edges", str(folder / "edges.csv")]


def checks(device: str, scratch: Path, limit: float) -> list[Step]:
    """Each has its own process, since one faulty kernel fails all that a process does after it."""
    on_gpu, on_device = device != "cpu", ["--device", device]
    check = [*FASTDIFF, "check", *on_device]
    pytest = [
        *PYTEST,
        "--continue-on-collection-errors",
        "--backend",
        "cuda" if on_gpu else "emulator",
    ]
    train, tables = [*FASTDIFF, "train", "--epochs", "5", *on_device], write_tables(scratch)
    commands = {
        "check": check,
        "kernel tests": [*pytest, "tests/emulator"],
        "op tests": [*pytest, "tests/ops"],
        "layer tests": [*pytest, "tests/nn"],
        **{
            f"train {name}": [*train, *arguments.split(), "--out", str(scratch / name)]
            for name, arguments in PRESETS.items()
        },
        "train and predict on tables": in_turn(
            [*train, *tables, "--target", "group", "--out", str(scratch / "tables")],
            [
                *FASTDIFF,
                "predict",
                str(scratch / "tables"),
                *tables,
                *on_device,
                "--out",
                str(scratch / "out.csv"),
            ],
        ),
    }
    shared = {
        "OMP_NUM_THREADS": "2" if on_gpu else "1",
        "OMP_WAIT_POLICY": "passive",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    steps = [Step(name, command, limit, shared) for name, command in commands.items()]
    if on_gpu:
        # With one allocation per tensor, an overrun cannot hide in torch's cache.
        uncached = shared | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        for tool, environment in (("memcheck", uncached), ("racecheck", shared)):
            command = [*SANITIZER, "--tool", tool, *check]
            steps.append(Step(tool, command, limit, environment))
    return steps


def plan(stages: list[int], device: str, out: Path, scratch: Path) -> list[list[Step]]:
    """Rounds that run in turn, each of steps that run side by side. The build comes first."""
    rehearsal = device == "cpu"

    def timing(name: str, limit: float) -> list[Step]:
        command = [sys.executable, "-m", "scripts.gpu_timings", name, str(out / f"{name}.json")]
        return [Step(name, command + ["--rehearse"] * rehearsal, limit)]

    def bench(cases: list[str], baselines: str, *options: str) -> list[str]:
        graph = ["--scale", "0.01"] if rehearsal else ["--dataset", "arxiv"]
        chosen = ["--case", ",".join(cases), "--baseline", baselines, "--device", device]
        return [*FASTDIFF, "bench", *chosen, *graph, *options]

    # The compiler's cache is filled first, so that the timings have the machine to themselves.
    compiling = [
        Step(
            f"compile {case}", bench([case], "torch-compile", "--seconds", "0", "--no-memory"), 110
        )
        for case in COMPILED_CASES
    ]
    options = ["--seconds", "1", "--json", str(out / "bench.json")]
    timed = in_turn(bench(COMPILED_CASES, "all", *options), bench(EAGER_CASES, "eager", *options))
    rounds = {
        1: [checks(device, scratch, 430)],
        2: [timing("profile", 430)],
        3: [compiling, [Step("bench", timed, 180)], timing("captured", 60), timing("threads", 65)],
    }
    build = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
    architecture = os.environ.get("TORCH_CUDA_ARCH_LIST") or of_gpu("compute_cap") or "9.0"
    environment = {"FASTDIFF_CUDA": "1", "TORCH_CUDA_ARCH_LIST": architecture}
    chosen = [[Step("build", build, 90, environment)], *(r for n in stages for r in rounds[n])]
    patience = 20 if rehearsal else 1
    return [[replace(step, limit=patience * step.limit) for step in steps] for steps in chosen]


def first_line(*command: str) -> str:
    """Of a command's output. Empty if it fails or is missing."""
    with suppress(OSError, subprocess.CalledProcessError):
        output = subprocess.check_output(command, cwd=ROOT, text=True, stderr=subprocess.DEVNULL)
        return output.partition("\n")[0].strip()
    return ""


def of_gpu(field: str) -> str:
    return first_line("nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader")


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


def write_report(gpu: str, outcomes: list[Outcome], out: Path) -> None:
    title = f"GPU check on {gpu}" if gpu else "Rehearsal, without a GPU"
    lines = [f"# {title}", "", "| Step | Result | Seconds |", "|---|---|---|"]
    lines += [f"| {o.step.name} | {o.verdict} | {o.seconds:.0f} |" for o in outcomes]
    for outcome in outcomes:
        lines += ["", f"## {outcome.step.name}", "", "```", f"$ {shlex.join(outcome.step.command)}"]
        lines += [*outcome.output.splitlines()[-REPORTED_LINES:], "```"]
    (out / "report.md").write_text("\n".join(lines) + "\n")
    (out / "full.log").write_text("".join(f"==> {o.step.name}\n{o.output}\n\n" for o in outcomes))


def write_results(facts: dict[str, str], outcomes: list[Outcome], out: Path) -> None:
    """All that was measured, in the one file that benchmarks/update_docs.py reads."""
    results: dict[str, object] = {**facts, "steps": {o.step.name: o.verdict for o in outcomes}}
    for name in TIMINGS:
        with suppress(OSError, ValueError):  # not run, or stopped while it wrote
            results[name] = json.loads((out / f"{name}.json").read_text())
    with suppress(OSError):
        results["speed"] = [
            {
                "title": row["title"],
                "graph": row["graph"],
                "seconds": {name: timing["median"] for name, timing in row["timings"].items()},
                "peak_bytes": {
                    name: timing["peak_bytes"] for name, timing in row["timings"].items()
                },
            }
            for row in json.loads((out / "bench.json").read_text())["benchmarks"]
        ]
    (out / "results.json").write_text(json.dumps(results, indent=1) + "\n")


def run_rounds(rounds: list[list[Step]], facts: dict[str, str], out: Path) -> bool:
    """Whether every step passed. The report and the results are current after each round."""
    out.mkdir(parents=True, exist_ok=True)
    # A shell's background job ignores SIGINT, and the steps would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    outcomes: list[Outcome] = []
    for steps in rounds:
        cancelled = threading.Event()
        with ThreadPoolExecutor(len(steps)) as pool:
            try:
                for outcome in pool.map(run, steps, [cancelled] * len(steps)):
                    print(f"{outcome.step.name}: {outcome.verdict}", flush=True)
                    outcomes.append(outcome)
            finally:  # Ctrl-C does not reach the steps' own process groups
                cancelled.set()
        write_report(facts["gpu"], outcomes, out)
        write_results(facts, outcomes, out)
        if outcomes[0].verdict != "passed":
            break
    print(f"The report is {out / 'report.md'}")
    return all(outcome.verdict == "passed" for outcome in outcomes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ROOT / "build" / "gpu-check")
    parser.add_argument("--rehearse", action="store_true", help="run all that needs no GPU")
    parser.add_argument(
        "--stage", type=int, choices=[1, 2, 3], action="append", help="default: all"
    )
    parser.add_argument("--code", help="what is measured; default: the commit")
    options = parser.parse_args()
    device, out = "cpu" if options.rehearse else "cuda", options.out.resolve()
    code = options.code or first_line("git", "describe", "--always", "--dirty", "--exclude=*")
    gpu = "" if options.rehearse else of_gpu("name")
    if not code:
        parser.error("this is no git checkout, so name the code with --code")
    if not (gpu or options.rehearse):
        parser.error("nvidia-smi shows no GPU; --rehearse runs without one")
    date = datetime.now(UTC).isoformat(timespec="minutes")
    facts = {"gpu": gpu, "code": code, "date": date, "torch": version("torch"), "method": METHOD}
    for stale in ("bench", *TIMINGS):
        (out / f"{stale}.json").unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        rounds = plan(options.stage or [1, 2, 3], device, out, Path(scratch))
        return 0 if run_rounds(rounds, facts, out) else 1


if __name__ == "__main__":
    sys.exit(main())
