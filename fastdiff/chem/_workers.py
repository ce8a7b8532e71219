"""Work on many SMILES, shared between processes, as RDKit holds Python's lock."""

import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

from joblib.externals import loky

T = TypeVar("T")

_CHUNK = 512
_CHUNKS_PER_WORKER = 4  # at least, to be worth its start
_AHEAD = 2  # chunks for each worker, which bounds the memory


def map_chunks(function: Callable[[Sequence[str]], T], smiles: Sequence[str]) -> Iterator[T]:
    """`function` of each chunk, in order.

    Loky's workers neither fork this process nor run its main module again, so a script needs no
    guard.
    """
    chunks = (smiles[start : start + _CHUNK] for start in range(0, len(smiles), _CHUNK))
    workers = min(_cores(), len(smiles) // (_CHUNK * _CHUNKS_PER_WORKER))
    if workers < 2:
        yield from map(function, chunks)
        return
    # Ctrl-C is for this process, which then ends the workers.
    pool = loky.ProcessPoolExecutor(
        workers,
        initializer=signal.signal,
        initargs=(signal.SIGINT, signal.SIG_IGN),
        env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
    )
    with pool:
        futures = (pool.submit(function, chunk) for chunk in chunks)
        pending = deque(islice(futures, _AHEAD * workers))
        while pending:
            pending.extend(islice(futures, 1))
            yield pending.popleft().result()


def _cores() -> int:
    if multiprocessing.current_process().daemon:  # such as a pool's worker, which may start none
        return 1
    limit, cores = os.environ.get("OMP_NUM_THREADS", ""), loky.cpu_count()
    return min(cores, int(limit)) if limit.isdecimal() else cores
