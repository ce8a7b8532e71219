"""Peak memory of one run, above what its inputs and the prepared graph occupy."""

import ctypes
import gc
import multiprocessing
import pickle
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from torch_geometric.data import Data

from fastdiff._pool import pool
from fastdiff.bench.baselines.products import COMPILED
from fastdiff.bench.case import Case, Run


def peak_memory(case: Case, name: str, data: Data) -> int | None:
    """In bytes, or None where the system keeps no peak that can be reset."""
    device = data.edge_index.device
    if device.type == "cuda":
        run = _ready(case, name, data)
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        run()
        return torch.cuda.max_memory_allocated(device) - before
    if device.type != "cpu" or sys.platform != "linux":
        return None
    # The server has only imported these, so each child is fresh without seconds of imports.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch", "torch_geometric"])
    # Plain pickle copies the tensors; multiprocessing's would move them to shared memory.
    job = pickle.dumps((case, name, data))
    with ProcessPoolExecutor(1, context) as executor:
        return executor.submit(_resident_peak, job, torch.get_num_threads()).result()


def _ready(case: Case, name: str, data: Data) -> Run:
    run = case.prepare(name, data)
    if name == COMPILED:  # the compiler's own memory is not the baseline's
        run()
    gc.collect()
    return run


def _resident_peak(job: bytes, threads: int) -> int:
    torch.set_num_threads(threads)
    run = _ready(*pickle.loads(job))
    # The first backward pass of a process imports modules, which is no cost of the case.
    torch.ones(1, requires_grad=True).clone().backward(torch.ones(1))
    pool.release()  # or the run would reuse freed pages unseen
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = _high_water_mark()
    run()
    return max(_high_water_mark() - before, 0)


def _high_water_mark() -> int:
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return 1024 * int(kibibytes)
