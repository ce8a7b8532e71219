"""Layers. Each takes a `Graph`, or `edge_index` and its companions as in PyG.

`__all__` is public. The other names are for fastdiff's own packages.
"""

from fastdiff.nn._activation import Activation
from fastdiff.nn._adit_conv import ADiTConv
from fastdiff.nn._advection import AdvectionBlocks
from fastdiff.nn._diffusion import Diffusion, GATDiffusivity
from fastdiff.nn._dmp import DMP, LearnedDMP
from fastdiff.nn._graph_layer import GraphLike, edge_features, features_and_graph
from fastdiff.nn._hooks import has_hooks, is_unmodified
from fastdiff.nn._linear import Linear, affine, check_input, check_operands
from fastdiff.nn._remembering import forget_attention, remember_attention, remembering

__all__ = [
    "DMP",
    "ADiTConv",
    "AdvectionBlocks",
    "Diffusion",
    "GATDiffusivity",
    "forget_attention",
    "remember_attention",
    "remembering",
]
