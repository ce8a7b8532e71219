"""ADiT's layer as one op, from x and the weights to the output.

x is [N, d]. `to_query` and `to_key` are [H, d + 1, d], with the bias last. `to_out` is
[H, K + 1, d, d] for a series of order K >= 1, or [H, 1, d, d] for the inverse, and `bias` is [d].
"""

import warnings

from torch import Tensor

from fastdiff import _native
from fastdiff.graph import Graph
from fastdiff.ops._advective_series import series as series_terms
from fastdiff.ops._advective_solve import advective_solve, prefers_dense
from fastdiff.ops._attention import prefers_blocks
from fastdiff.ops._batching import in_batch_order
from fastdiff.ops._checks import check_nodes
from fastdiff.ops._kernels.blocks import LARGEST_NATIVE_INVERSE
from fastdiff.ops._layer.base import Layer, project
from fastdiff.ops._layer.blocks import BlockLayer
from fastdiff.ops._layer.cuda import CudaInverse, CudaSeries, runs_on_tensor_cores
from fastdiff.ops._layer.inverse import InverseLayer
from fastdiff.ops._layer.lengths import Cancelled
from fastdiff.ops._layer.series import SeriesLayer
from fastdiff.ops._layer.whole import WholeInverse, WholeSeries, runs_whole
from fastdiff.ops._library import like_x, registered
from fastdiff.ops._linear import linear
from fastdiff.ops._solvers.system import Stalled, System, TooSharp
from fastdiff.ops._solvers.woodbury import sparse_inverse


@registered("adit_layer", like_x)
def adit_layer(
    x: Tensor,
    to_query: Tensor,
    to_key: Tensor,
    to_out: Tensor,
    bias: Tensor,
    graph: Graph,
    beta: float,
    theta: float,
    norm: str | None,
) -> Tensor:
    """The layer of checked weights. Where no fused form applies, it is composed of the ops."""
    check_nodes("ADiTConv", x, graph)
    order = to_out.shape[1] - 1
    if not graph._live_weights:
        ordered = graph if graph._grouped is None else graph._grouped.graph
        system = System(ordered._operator(norm, False, x.dtype), ordered._segments, beta, theta)
        if layer := _fused(system, x, order):
            try:
                return in_batch_order(
                    lambda _, x: layer(x, to_query, to_key, to_out, bias), graph, x
                )
            except (Stalled, TooSharp):
                pass  # the op has more ways, and says if it needs a slow one
            except Cancelled:
                message = "ADiTConv runs unfused, more slowly, as a query or key cancels to zero"
                warnings.warn(message, RuntimeWarning, stacklevel=1)
    q, k = (project(x, p.to(x.dtype), linear) for p in (to_query, to_key))
    z = x.to(q.dtype)  # which autocast may have lowered
    if order:
        z = series_terms(q, k, z, None, graph, beta, order, norm)
    else:
        z = advective_solve(q, k, z, graph, beta, theta, norm)
    out = linear(z.flatten(1), to_out.flatten(0, 2).T.to(z.dtype), bias.to(z.dtype))
    return out.to(x.dtype)


def _fused(system: System, x: Tensor, order: int) -> Layer | None:
    segments, channels = system.segments, x.shape[1]
    if not segments.num_nodes:
        return None
    if not prefers_blocks(segments, channels):
        if not order and not sparse_inverse(system, x.dtype):
            return None
        if runs_on_tensor_cores(system, x):
            return CudaSeries(system) if order else CudaInverse(system)
        if order:
            return WholeSeries(system) if runs_whole(system, x, True) else SeriesLayer(system)
        return WholeInverse(system) if runs_whole(system, x, False) else InverseLayer(system)
    if _native.is_cuda(x):  # which prefers a few wide products to one per term
        return None
    if order:
        return BlockLayer(system)
    is_small = prefers_dense(segments, channels) and segments.largest <= LARGEST_NATIVE_INVERSE
    return BlockLayer(system, half=False) if is_small else None
