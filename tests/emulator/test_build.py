"""How the build decides on CUDA, and the check for register spills."""

import os
import shutil
import subprocess

import pytest

from tests import ROOT
from tests.emulator.builder import CMAKE

COMMON = "75-real;80-real;86-real;90-real;90-virtual"
NVCC_12 = "50 60 61 70 75 80 86 89 90"
NVCC_13 = "75 80 86 89 90 100 103 120"


def program(folder, name, output):
    path = folder / name
    path.write_text(f"#!/bin/sh\nprintf '{output}'\n")
    path.chmod(0o755)
    return path


def run_cmake(folder, script, **environment):
    (folder / "script.cmake").write_text(f"cmake_minimum_required(VERSION 3.24)\n{script}")
    done = subprocess.run(
        [*CMAKE, "-P", folder / "script.cmake"],
        capture_output=True,
        text=True,
        env={"PATH": str(folder), **environment},
    )
    return done.returncode, " ".join((done.stdout + done.stderr).split())


@pytest.mark.parametrize(
    ("known", "wanted", "expected", "remark"),
    [
        (NVCC_12, "", f"70-real;{COMMON}", ""),
        (NVCC_13, "", f"{COMMON};100-real;120-real", ""),
        (NVCC_13, "8.0;8.6 9.0a+PTX", "80-real;86-real;90a-real;90a-virtual", ""),
        (NVCC_13, "Ada;12.0", "89-real;89-virtual;120-real", ""),
        (NVCC_12, "Pascal 6.1 7.5", "75-real", "sm_61: the CUDA kernels need sm_70 or later"),
        (NVCC_12, "9.0 12.0", "90-real", "sm_120, which this nvcc does not know"),
        (NVCC_13, "sm_90", None, "TORCH_CUDA_ARCH_LIST has 'sm_90'"),
    ],
)
def test_choice_of_architectures(tmp_path, known, wanted, expected, remark):
    nvcc = program(tmp_path, "nvcc", "".join(rf"sm_{number}\n" for number in known.split()))
    program(tmp_path, "nvidia-smi", r"6.1\n")
    script = f"""
        include({ROOT}/cmake/cuda_architectures.cmake)
        choose_cuda_architectures({nvcc} chosen)
        message("<${{chosen}}>")
    """
    status, output = run_cmake(tmp_path, script, TORCH_CUDA_ARCH_LIST=wanted)
    assert f"<{expected}>" in output if expected else status
    assert remark in output


@pytest.mark.parametrize(
    ("switch", "banner", "fails", "expected"),
    [
        ("0", "release 13.0", False, "No CUDA kernels: fastdiff was built with FASTDIFF_CUDA=0"),
        ("", None, False, "No CUDA kernels: nvcc was not found"),
        ("", "release 11.8", False, "No CUDA kernels: fastdiff was built with nvcc 11"),
        ("", r"release 12.4 sm_61\n", False, "no usable architecture in TORCH_CUDA_ARCH_LIST"),
        ("1", None, True, "FASTDIFF_CUDA=1, but nvcc was not found"),
        ("yes", None, True, "FASTDIFF_CUDA is 'yes'; expected 0 or 1"),
    ],
)
def test_build_without_cuda_says_why(tmp_path, switch, banner, fails, expected):
    if banner:
        program(tmp_path, "nvcc", banner)
    script = f"""
        function(target_compile_definitions)
        endfunction()
        include({ROOT}/cmake/cuda.cmake)
    """
    status, output = run_cmake(
        tmp_path,
        script,
        FASTDIFF_CUDA=switch,
        CUDACXX=str(tmp_path / "nvcc"),
        TORCH_CUDA_ARCH_LIST="6.1",
    )
    assert bool(status) == fails
    assert expected in output


SPILLING_KERNEL = """
__global__ void __launch_bounds__(1024, 2) crowded(float* x, int steps) {
  float held[64];
  x += 64 * threadIdx.x;
  for (int i = 0; i < 64; ++i) held[i] = x[i];
  for (int step = 0; step < steps; ++step)
    for (int i = 0; i < 64; ++i) held[i] *= held[(i + 1) % 64];
  for (int i = 0; i < 64; ++i) x[i] = held[i];
}
"""


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
def test_spill_check_can_fail(tmp_path):
    (tmp_path / "crowded.cu").write_text(SPILLING_KERNEL)
    done = subprocess.run(
        [ROOT / "scripts" / "check-spills", tmp_path / "crowded.cu"],
        capture_output=True,
        text=True,
        env={"PATH": os.environ["PATH"]},
    )
    assert done.returncode != 0
    assert "spilled" in done.stderr
