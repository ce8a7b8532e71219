"""What this installation can run on."""

import platform

import torch

from fastdiff import __version__, _native


def describe(device: torch.device) -> dict[str, str]:
    facts = {
        "fastdiff": f"{__version__} (torch {torch.__version__}, Python {platform.python_version()})"
    }
    if _native.load_error:
        facts["Kernels"] = f"none, because the extension did not load ({_native.load_error})"
    else:
        sets = ", ".join(_native.extension.instruction_sets())
        facts["CPU kernels"] = f"{_native.backend_name('cpu')} (this processor runs {sets})"
        facts["CUDA kernels"] = _cuda_kernels(device)
    facts["Threads"] = str(torch.get_num_threads())
    name = f" ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else ""
    facts["Device"] = f"{device}{name}"
    return facts


def _cuda_kernels(device: torch.device) -> str:
    built = _native.extension.cuda_build
    if built is None:
        return f"none: {_native.cuda_obstacle(0)}"
    if not torch.backends.cuda.is_built():
        obstacle = "this torch is built without CUDA"
    elif not torch.cuda.is_available():
        obstacle = "torch finds no GPU"
    else:
        obstacle = _native.cuda_obstacle(device.index if device.type == "cuda" else None)
    return f"{built}; not usable: {obstacle}" if obstacle else built
