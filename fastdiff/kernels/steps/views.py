"""Steps, and the matrices that they name. The numbers agree with csrc/common/steps.h."""

from dataclasses import dataclass, field, replace
from enum import IntEnum, IntFlag
from typing import NamedTuple

import torch


class Per(IntEnum):
    """What a buffer has: one matrix, one for each large graph, or a row for each node."""

    CALL = 0
    GRAPH = 1
    NODE = 2


class Domain(IntFlag):
    """The graphs of a batch that a step works on. A small one has its n x n block in n rows."""

    LARGE = 1
    SMALL = 2
    ALL = 3


class Verb(IntEnum):
    PRODUCT = 0
    COMBINE = 1
    DOT = 2
    RECIPROCAL = 3
    INVERSE_ROOT = 4
    SUMMARY = 5
    EQUATION = 6
    TRIANGLE = 7
    SHIFT = 8
    INVERT = 9
    SWEEP = 10
    SOLVE = 11
    DENSIFY = 12
    ENTRY_DOTS = 13
    TOTAL = 14


class Flag(IntFlag):
    PER_NODE = 1
    MORE_DOTS = 2
    TRIANGULAR = 4
    SHIFTS_BASE = 8
    SHIFTS_RIGHT = 16
    SHIFTS_PARTNER = 32
    UNEVEN = 64


class Weight(NamedTuple):
    """A step's scalar: constant + beta and theta times these. Each call gives beta and theta."""

    constant: float = 0.0
    beta: float = 0.0
    theta: float = 0.0

    def times(self, factor: float) -> "Weight":
        return Weight(*(factor * part for part in self))


ONE, MINUS = Weight(1.0), Weight(-1.0)


@dataclass(eq=False)
class Buffer:
    """With a `name`, it is the columns from `first` on of the call's tensor of that name."""

    per: Per
    rows: int  # 1 stands for all nodes
    cols: int
    dtype: torch.dtype
    name: str | None = None
    first: int = 0
    is_block: bool = False  # then a graph of n nodes uses n columns
    gradient: "Buffer | None" = None

    @property
    def view(self) -> "View":
        return View(self, range(self.rows), range(self.cols))


@dataclass(frozen=True)
class View:
    """A window on a buffer. In a step on tall matrices, a small row is broadcast to every node."""

    buffer: Buffer
    rows: range
    cols: range
    transposed: bool = False
    is_diagonal: bool = False
    shift: "View | None" = None  # a row that steps subtract from each row as they read it

    def __getitem__(self, index: int | slice | tuple[int | slice, int | slice]) -> "View":
        parts = index if isinstance(index, tuple) else (index, slice(None))
        rows, cols = (slice(i, i + 1 or None) if isinstance(i, int) else i for i in parts)
        if self.transposed:
            rows, cols = cols, rows
        return replace(self, rows=self.rows[rows], cols=self.cols[cols])

    @property
    def T(self) -> "View":
        return replace(self, transposed=not self.transposed)

    def diagonal(self) -> "View":
        """Of a square window, as a row."""
        return replace(self, is_diagonal=True)

    @property
    def height(self) -> int:
        return len(self.cols if self.transposed else self.rows)

    @property
    def width(self) -> int:
        return self.T.height

    @property
    def per(self) -> Per:
        return self.buffer.per

    @property
    def dtype(self) -> torch.dtype:
        return self.buffer.dtype

    def overlaps(self, other: "View") -> bool:
        pairs = (self.rows, other.rows), (self.cols, other.cols)
        return all(a.start < b.stop and b.start < a.stop for a, b in pairs)


OPERANDS = ("out", "start", "base", "scale", "lead", "extra", "right", "dots", "partner", "shift")


@dataclass(eq=False)
class Step:
    verb: Verb
    operands: dict[str, View]
    weight: Weight = ONE
    domain: Domain = Domain.ALL
    share: float = 1.0
    flags: Flag = Flag(0)  # noqa: RUF009
    index: int = 0  # of a sparse matrix, or of a solve
    not_before: list["Step"] = field(default_factory=list)  # an order that only saves time
    epoch: int = 0  # the number of `fence`s before it

    @property
    def written(self) -> list[View]:
        return [self.operands[name] for name in ("out", "dots") if name in self.operands]
