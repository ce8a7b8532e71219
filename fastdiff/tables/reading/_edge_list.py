"""A table of edges alone, as a graph."""

from pathlib import Path

import torch
from torch_geometric.data import Data

from fastdiff.tables.reading._dialect import Dialect
from fastdiff.tables.reading._edge_ends import find_ends
from fastdiff.tables.reading._network import Network
from fastdiff.tables.reading._read import read_table
from fastdiff.tables.reading._roles import EDGE_NAMES, Roles


def read_edge_list(path: Path) -> Data:
    """The edges as listed, with the nodes numbered in the order of their ids."""
    edges, roles = find_ends(read_table(path, "edges", EDGE_NAMES, Dialect()), [], Roles())
    edges.require_rows()
    network = Network(None, edges, roles, directed=True, keep_unlisted=True)
    if edges.problems:
        raise ValueError(edges.describe_problems())
    return Data(edge_index=torch.from_numpy(network.ends), num_nodes=network.size)
