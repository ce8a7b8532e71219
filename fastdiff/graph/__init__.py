"""The graph: validation, sparse layouts, normalizations and the boundaries of a batch."""

from fastdiff.graph import _pytree as _pytree
from fastdiff.graph._graph import Graph
from fastdiff.graph._inputs import as_graph as as_graph

__all__ = ["Graph"]
