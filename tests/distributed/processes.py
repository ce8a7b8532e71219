"""Real processes that meet as torchrun's do. They fork from one server, which imports once."""

import multiprocessing
import os
import sys
import tempfile
from dataclasses import dataclass
from multiprocessing import forkserver
from pathlib import Path

import torch
import torch.distributed as dist

from fastdiff.cli import main
from fastdiff.distributed import current_group, joined

_CONTEXT = multiprocessing.get_context("forkserver")
_PRELOADED = [__name__, "fastdiff.training", "fastdiff.distributed._shards"]
_PRELOADED += ["lightgbm", "matplotlib.figure", "rdkit.Chem"]


def start_fork_server():
    """A process has one such server, and whoever starts it decides what it imports."""
    _CONTEXT.set_forkserver_preload(_PRELOADED)
    forkserver.ensure_running()


@dataclass
class Outcome:
    status: int
    out: str
    err: str
    value: object = None


def launch(size, function, *arguments, one_host=True):
    """Calls `function` in `size` processes, and gives an outcome for each."""
    start_fork_server()
    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": store.port, "WORLD_SIZE": size}
    shared |= {"TORCHELASTIC_USE_AGENT_STORE": True}
    with tempfile.TemporaryDirectory() as folder:
        stems, processes = [Path(folder, str(rank)) for rank in range(size)], []
        for rank, stem in enumerate(stems):
            own = shared | {"RANK": rank, "GROUP_RANK": 0 if one_host else rank}
            environment = os.environ | {name: str(value) for name, value in own.items()}
            call = (environment, stem, function, arguments)
            processes.append(_CONTEXT.Process(target=_run, args=call, daemon=True))
            processes[-1].start()
        for process in processes:
            process.join()
        return [
            Outcome(
                process.exitcode,
                *(stem.with_suffix(suffix).read_text() for suffix in (".out", ".err")),
                torch.load(stem) if stem.exists() else None,
            )
            for process, stem in zip(processes, stems, strict=True)
        ]


def in_new_process(function, *arguments):
    """For what would spoil this process. It costs no imports, unlike a new interpreter."""
    start_fork_server()
    process = _CONTEXT.Process(target=function, args=arguments, daemon=True)
    process.start()
    process.join()
    return process.exitcode


def _run(environment, stem, function, arguments):
    os.environ.update(environment)
    torch.set_num_threads(1)
    for descriptor, suffix in ((1, ".out"), (2, ".err")):
        os.dup2(os.open(stem.with_suffix(suffix), os.O_WRONLY | os.O_CREAT), descriptor)
    torch.save(function(*arguments), stem)


def in_process_group(function, *arguments):
    with joined("cpu", 600):
        return function(current_group(), *arguments)


def command(line, *before):
    """`fastdiff LINE`, where {rank} is the process's. The functions `before` run first."""
    for function in before:
        function()
    sys.exit(main(line.format(rank=os.environ["RANK"]).split()))


def values(outcomes):
    assert [one.status for one in outcomes] == [0] * len(outcomes), "".join(o.err for o in outcomes)
    return [one.value for one in outcomes]
