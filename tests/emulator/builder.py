"""Builds the emulator's programs when a source has changed: before `make test`, or on first use."""

import functools
import os
import subprocess
import sys
from pathlib import Path

import ninja
import pybind11
import pytest
from filelock import FileLock

from tests import ROOT

SOURCE = Path(__file__).parent
CMAKE = [sys.executable, "-m", "cmake"]
FOLDER = Path(os.environ.get("FASTDIFF_EMULATOR_BUILD", ROOT / "build" / "emulator"))


def _cmake(*arguments):
    # The compiler must not inherit the sanitizer that may be loaded into this process.
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    done = subprocess.run([*CMAKE, *arguments], capture_output=True, text=True, env=environment)
    if done.returncode:
        pytest.exit(f"the emulator does not build:\n{done.stdout}{done.stderr}", returncode=1)


@functools.cache
def build(target):
    """The file of a target of CMakeLists.txt."""
    if sys.platform != "linux":
        pytest.skip("the CUDA emulator needs Linux")
    FOLDER.mkdir(parents=True, exist_ok=True)
    with FileLock(FOLDER / "lock"):  # several test runs may share the folder
        _cmake(
            f"-S{SOURCE}",
            f"-B{FOLDER}",
            "-GNinja",
            f"-DCMAKE_MAKE_PROGRAM={Path(ninja.BIN_DIR) / 'ninja'}",
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
        )
        _cmake("--build", FOLDER, "--target", target)
    return next(FOLDER.glob(f"{target}*"))


if __name__ == "__main__" and sys.platform == "linux":
    for name in ("_C", "faulty_kernels"):
        build(name)
