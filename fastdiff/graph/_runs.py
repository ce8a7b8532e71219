"""Copying some graphs' parts of an array that is stored graph by graph, to make a batch.

A run is the consecutive items (nodes, edges or targets) of one graph.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fastdiff import _native

_FLOAT = torch.float32  # the kernel copies bytes, but every launch names a type


def upload(integers: np.ndarray, device: torch.device) -> Tensor:
    """A vector as int64 on the device. It goes through pinned memory, so the host never waits."""
    host = torch.frombuffer(np.array(integers, np.int64), dtype=torch.int64)
    return (
        host.pin_memory().to(device, non_blocking=True)
        if device.type == "cuda"
        else host.to(device)
    )


class Runs(NamedTuple):
    """Where the runs of some graphs are, and where they go in a batch."""

    table: Tensor  # each run's start among all items, then its start in the batch, then `total`
    count: int  # type: ignore[assignment]
    total: int

    def shifts(self, along: "Runs") -> Tensor:
        """For each item of `along`, how far its graph's run moves."""
        moves = self.table[self.count : -1] - self.table[: self.count]
        return moves.repeat_interleave(along.table[self.count :].diff(), output_size=along.total)


class Groups:
    """How many items each graph has. The sizes are on the host, so a batch never waits for them."""

    def __init__(self, sizes: np.ndarray, device: torch.device) -> None:
        self.sizes, self._starts, self._device = sizes, sizes.cumsum() - sizes, device

    @staticmethod
    def of(graph_of_item: Tensor, graphs: int) -> "Groups":
        return Groups(graph_of_item.bincount(minlength=graphs).cpu().numpy(), graph_of_item.device)

    def runs(self, graphs: np.ndarray) -> Runs:
        table = np.concatenate([self._starts[graphs], [0], self.sizes[graphs].cumsum()])
        return Runs(upload(table, self._device), len(graphs), int(table[-1]))


class Copy(NamedTuple):
    """Copies the runs `along` from a contiguous source to a contiguous target.

    With `indexes`, the values are indices into those runs, such as an edge's nodes, and are
    renumbered for the batch.
    """

    source: Tensor
    target: Tensor
    along: Runs
    indexes: Runs | None = None


def copy_runs(*copies: Copy) -> None:
    """Fills every target with the runs of its source, in one launch."""
    first = copies[0].along
    if _native.has_kernels(first.table.device):
        _native.extension.copy_runs(_native.target(first.table, _FLOAT), copies, first.count)
        return
    for source, target, along, indexes in copies:
        items = torch.arange(along.total, device=source.device) - along.shifts(along)
        target.copy_(source[items] if indexes is None else source[items] + indexes.shifts(along))


def take(source: Tensor, along: Runs, indexes: Runs | None = None) -> Tensor:
    target = _native.empty(source, (along.total, *source.shape[1:]))
    copy_runs(Copy(source, target, along, indexes))
    return target
