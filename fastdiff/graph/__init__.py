"""The graph: validation, sparse layouts, normalizations and the boundaries of a batch.

`__all__` is public. The other names are for fastdiff's own packages.
"""

from fastdiff.graph import _pytree
from fastdiff.graph._caching import cacheable, cached
from fastdiff.graph._collection import Collection, Selection
from fastdiff.graph._compact import CompactPattern, suits_compact
from fastdiff.graph._graph import Graph, write_graph
from fastdiff.graph._inputs import as_graph, updated
from fastdiff.graph._locality import Locality, NodeOrder
from fastdiff.graph._operator import Operator, Sparse, inverse_root, sum_by_index
from fastdiff.graph._partition import partition_bytes, partition_nodes
from fastdiff.graph._pattern import Layout, Pattern
from fastdiff.graph._runs import Copy, Groups, copy_runs, take
from fastdiff.graph._segments import Segments, Total
from fastdiff.graph._storage import read_header
from fastdiff.graph._subgraph import subgraph
from fastdiff.graph._tensors import Tensors, checked_tensors, is_data, unpack
from fastdiff.graph._validation import (
    NORMS,
    check_choice,
    check_count,
    check_node_list,
    check_tensor,
)

__all__ = ["Graph"]
