"""The compiled extension. It checks nothing, so call it through fastdiff.kernels.

The headers in csrc/common and csrc/cpu/args.h state what each kernel computes. Results are written
to the tensors given.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from torch import Tensor

from fastdiff.graph._operator import Sparse
from fastdiff.graph._pattern import Layout, Sorted
from fastdiff.graph._runs import Copy
from fastdiff.kernels.activation import Centered, ColumnSums, Gate, Statistics
from fastdiff.kernels.edge_attention import Edges, Scores
from fastdiff.kernels.flux import FluxSettings
from fastdiff.kernels.program import Plan
from fastdiff.kernels.spmm import Sweep
from fastdiff.kernels.steps import Graphs

_Target: TypeAlias = tuple[str, int, int, int, int]  # from fastdiff._native.target

cuda_build: str | None

def instruction_sets() -> list[str]: ...
def cuda_obstacle(device: int, /) -> str: ...
def sort_entries(
    rows: Tensor,
    columns: Tensor,
    num_columns: int,
    offsets: Tensor,
    sorted_columns: Tensor,
    positions: Tensor,
    /,
) -> None: ...
def drop_zeros(
    entries: Sorted, listed: Tensor, offsets: Tensor, columns: Tensor, values: Tensor, /
) -> None: ...
def locality_order(layouts: Sequence[tuple[Tensor, Tensor]], order: Tensor, /) -> None: ...

# Attention along edges
def edge_softmax(
    on: _Target, edges: Edges, scores: Scores, weights: Tensor, totals: Tensor | None, /
) -> None: ...
def edge_softmax_backward(
    on: _Target,
    edges: Edges,
    scores: Scores,
    weights: Tensor,
    totals: Tensor | None,
    transposed: Edges,
    grad: Tensor,
    out: tuple[Tensor | None, Tensor | None, Tensor],
    /,
) -> None: ...
def edge_attention(
    on: _Target,
    edges: Edges,
    weights: Tensor,
    source: Tensor,
    out: Tensor,
    partner: Tensor | None,
    dots: Tensor | None,
    /,
) -> None: ...

# Sparse products
def recurrence(
    on: _Target, sparse: Sparse, buffers: Sequence[Tensor], sweeps: Sequence[Sweep], /
) -> None: ...
def program(on: _Target, plan: Plan, x: Tensor, out: Tensor, /) -> None: ...
def move_rows(on: _Target, x: Tensor, rows: Tensor, out: Tensor, /) -> None: ...
def edge_dots(
    on: _Target, layout: Layout, left: Tensor, right: Tensor, scale: float, out: Tensor, /
) -> None: ...
def flux(
    on: _Target,
    matrices: tuple[Sparse, ...],
    buffers: tuple[Tensor, ...],
    divisors: Tensor | None,
    settings: FluxSettings,
    /,
) -> None: ...
def flux_backward(
    on: _Target,
    matrices: tuple[Sparse, ...],
    buffers: tuple[Tensor, ...],
    divisors: Tensor,
    settings: FluxSettings,
    row_sums: Tensor,
    /,
) -> None: ...

# Dense ops
def run_steps(
    on: _Target,
    views: bytes,
    steps: bytes,
    stages: tuple[int, int],
    tensors: Sequence[Tensor],
    batch: tuple[Graphs, int, float, float],
    matrices: dict[int, Sparse],
    plans: dict[int, Plan],
    allocate: Callable[[int], Tensor],
    /,
) -> None: ...

# Residual, batch norm, ReLU and dropout
def column_moments(
    on: _Target,
    centered: Centered,
    gate: Gate | None,
    chunk_rows: int,
    partials: Tensor,
    first_row: Tensor | None,
    /,
) -> None: ...
def batch_norm(
    on: _Target, sums: ColumnSums | None, weight: Tensor, running: Statistics, scales: Tensor, /
) -> None: ...
def batch_norm_backward(on: _Target, sums: ColumnSums, scales: Tensor, out: Tensor, /) -> None: ...
def pool(on: _Target, x: Tensor, ptr: Tensor, reduce: int, out: Tensor, /) -> None: ...
def pool_backward(
    on: _Target,
    x: Tensor,
    ptr: Tensor,
    reduce: int,
    out: Tensor,
    grad_out: Tensor,
    grad_x: Tensor,
    /,
) -> None: ...
def embed(on: _Target, flags: Tensor, table: Tensor, out: Tensor, /) -> None: ...
def embed_backward(
    on: _Target, flags: Tensor, grad: Tensor, chunk_rows: int, partials: Tensor, /
) -> None: ...
def copy_runs(on: _Target, copies: Sequence[Copy], count: int, /) -> None: ...
def activate(
    on: _Target,
    centered: Centered,
    scale: Tensor | None,
    shift: Tensor | None,
    rectify: bool,
    dropout: float,
    seed: Tensor | None,
    out: Tensor,
    /,
) -> None: ...
def activate_backward(
    on: _Target,
    centered: Centered,
    gate: Gate,
    scale: Tensor | None,
    slope: Tensor | None,
    offset: Tensor | None,
    out: Tensor,
    /,
) -> None: ...
