"""The processes that train one model, and their collective operations.

Every process must make the same calls in the same order. A process on its own makes none.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from fastdiff import _native


@dataclass(frozen=True)
class ProcessGroup:
    rank: int
    size: int

    @property
    def is_first(self) -> bool:
        """The first process prints and writes for all."""
        return self.rank == 0

    def total(self, partial: Tensor) -> Tensor:
        """The sum over all processes. It may overwrite `partial`."""
        if self.size > 1:
            partial = partial.contiguous()
            dist.all_reduce(partial)
        return partial

    def count(self, own: Tensor | int) -> int:
        """`total` of one integer."""
        return int(own if self.size == 1 else self.total(torch.tensor(int(own))))

    def all_gather(self, own: Tensor) -> Tensor:
        """Every process's tensor, all of one shape: [...] -> [size, ...]"""
        every = own.new_zeros((self.size, *own.shape))
        every[self.rank] = own
        return self.total(every)

    def concatenate(self, own: Tensor) -> Tensor:
        """Every process's vector, end to end."""
        if self.size == 1:
            return own
        lengths = self.all_gather(torch.tensor(len(own))).tolist()
        return self.all_to_all(own.repeat(self.size), [len(own)] * self.size, lengths)()

    def mean(self, own: Tensor, terms: Tensor | int) -> Tensor:
        """The mean over all processes, given this one's mean of so many `terms`, perhaps 0.

        The gradient is scaled by the group's size, since DDP then averages it over the processes.
        """
        if self.size == 1:
            return own
        terms = torch.as_tensor(terms, dtype=torch.float64, device=own.device)
        own_sum = own.where(terms > 0, 0) * terms
        whole_sum, all_terms = self.total(torch.stack([own_sum.detach(), terms]))
        whole_sum = whole_sum + self.size * (own_sum - own_sum.detach())
        return (whole_sum / all_terms.clamp(min=1)).to(own.dtype)

    def moments(self, mean: Tensor, variance: Tensor, rows: int) -> tuple[Tensor, Tensor, Tensor]:
        """The mean, variance and count of all processes' rows, given those of this one's."""
        own = torch.stack([mean, variance, torch.full_like(mean, rows)])
        means, variances, counts = self.all_gather(own).unbind(1)
        shares = counts / counts.sum(0)
        mean = (shares * means).sum(0)
        return mean, (shares * (variances + (means - mean).square())).sum(0), counts[:, 0].sum()

    def all_to_all(
        self, rows: Tensor, sends: list[int], receives: list[int]
    ) -> Callable[[], Tensor]:
        """Starts to send sends[p] of the rows to each process p, in order.

        Returns a function that waits for the rows received.
        """
        received = _native.empty(rows, (sum(receives), *rows.shape[1:]))
        work = dist.all_to_all_single(received, rows, receives, sends, async_op=True)

        def wait() -> Tensor:
            work.wait()
            return received

        return wait

    def scatter(self, content_for: Callable[[int], bytes]) -> bytes:
        """Process p gets `content_for(p)`, which only the first process calls, one at a time."""
        if not self.is_first:
            dist.recv(length := torch.tensor(0), 0)
            dist.recv(content := torch.empty(int(length), dtype=torch.uint8), 0)
            return content.numpy().tobytes()
        for rank in range(1, self.size):
            content = torch.frombuffer(bytearray(content_for(rank)), dtype=torch.uint8)
            dist.send(torch.tensor(len(content)), rank)
            dist.send(content, rank)
        return content_for(0)

    def broadcast(self, value: Any) -> Any:
        """The first process's value, as JSON carries it."""
        return json.loads(self.scatter(lambda _: json.dumps(value).encode()))


ALONE = ProcessGroup(0, 1)
