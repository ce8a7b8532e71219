"""The emulator can fail: it catches each classic mistake, and passes the kernel once mended."""

import subprocess

import pytest

from tests.emulator.builder import build

MISTAKES = {
    "missing_barrier": "wrong result",
    "early_overwrite": "wrong result 0.0",
    "divergent_barrier": "do not reach the same barrier",
    "uninitialized_shared": "wrong result -nan",
    "global_overrun": "heap-buffer-overflow",
    "shared_overrun": "use-after-poison",
    "partial_warp_shuffle": "a lane that never joins it",
    "shuffle_beyond_mask": "a lane outside the mask",
    "misaligned_load": "misaligned address",
    "unawaited_copy": "wrong result -nan",
    "too_many_threads": "block is empty or too large",
    "too_much_shared": "too much shared memory",
    "default_stream": "wrong stream",
    "default_device": "wrong device",
}


def run(name, form):
    return subprocess.run(
        [build("faulty_kernels"), name, form],
        capture_output=True,
        text=True,
        env={"ASAN_OPTIONS": "detect_leaks=0:symbolize=0"},
    )


@pytest.mark.parametrize("name", MISTAKES)
def test_mistake_is_caught(name):
    sound, faulty = run(name, "sound"), run(name, "faulty")
    assert sound.returncode == 0, sound.stderr
    assert faulty.returncode == 1
    assert MISTAKES[name] in faulty.stderr
