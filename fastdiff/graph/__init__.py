"""The graph: validation, sparse layouts, normalizations and the boundaries of a batch."""

from fastdiff.graph._graph import Graph
from fastdiff.graph._graph import as_graph as as_graph

__all__ = ["Graph"]
