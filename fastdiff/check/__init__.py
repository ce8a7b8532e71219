"""What `fastdiff check` does: describe the build, and compare every op with its reference."""

import torch

from fastdiff import _native
from fastdiff.check import cases, compare
from fastdiff.check.build import describe
from fastdiff.check.compare import ALLOWED


def check_device(device: torch.device) -> None:
    """Prints a line per op, and raises if any of them fails or has no kernel."""
    for name, fact in describe(device).items():
        print(f"{name:<14}{fact}")
    if _native.backend_name(device) == _native.REFERENCE:
        raise ValueError(f"no kernel runs on {device}, so the ops use their slower reference there")

    dtypes = [t for t in ALLOWED if t.itemsize > 2 or _native.reads(t, device)]
    print("\nWorst error of values and gradients against float64, in ulps")
    print(" " * 24 + "".join(f"{str(t).removeprefix('torch.'):>10}" for t in dtypes))
    print(f"{'allowed':<24}" + "".join(f"{ALLOWED[t]:>10}" for t in dtypes), flush=True)
    failed = []
    for name, case in cases.CASES.items():
        passed, cells = _outcome(case, device, dtypes)
        print(f"{name:<24}{cells}  {'ok' if passed else 'FAILED'}", flush=True)
        if not passed:
            failed.append(name)
    if failed:
        raise ValueError(f"these differ from their reference on {device}: {'; '.join(failed)}")
    print(f"\nEvery op agrees with its reference on {device}.")


def _outcome(
    case: compare.Case, device: torch.device, dtypes: list[torch.dtype]
) -> tuple[bool, str]:
    try:
        found = compare.errors(case, device, dtypes)
    except RuntimeError as error:
        return False, str(error).partition("\n")[0]
    passed = all(error <= ALLOWED[t] for error, t in zip(found, dtypes, strict=True))
    return passed, "".join(f"{error:>10.1f}" for error in found)
