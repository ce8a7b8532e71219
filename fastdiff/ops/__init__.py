"""Differentiable graph ops, on native kernels wherever there are any.

`__all__` is public. The other names are for fastdiff's own packages.
"""

from fastdiff.ops._activation import Activate, Group
from fastdiff.ops._advective_series import advective_series
from fastdiff.ops._advective_solve import advective_solve
from fastdiff.ops._checks import (
    check_attention,
    check_edge_attr,
    check_floats,
    check_like_x,
    check_nodes,
    check_norm,
    check_number,
    check_rate,
    check_rows,
    check_shape,
    check_width,
)
from fastdiff.ops._dmp import check_dmp_settings, dmp, warn_if_unstable
from fastdiff.ops._dropout import dropout
from fastdiff.ops._edge_attention import (
    Scores,
    edge_attention,
    edge_products,
    edge_softmax,
    head_scores,
)
from fastdiff.ops._embed import embed
from fastdiff.ops._features import Features, SparseFeatures, compress, drop_features
from fastdiff.ops._function import adjacent_columns, in_batch_order
from fastdiff.ops._linear import linear, stored_type, tall_linear
from fastdiff.ops._linear_attention import linear_attention
from fastdiff.ops._low_rank import LowRankProduct
from fastdiff.ops._polynomial import polynomial
from fastdiff.ops._pooling import pool
from fastdiff.ops._programs import horner
from fastdiff.ops._spmm import gather_edges, multiply, recurrence, spmm, sum_neighbours
from fastdiff.ops._top_attention import top_attention

__all__ = ["advective_series", "advective_solve", "dmp", "linear_attention", "polynomial", "spmm"]
