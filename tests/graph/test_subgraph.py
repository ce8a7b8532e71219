from dataclasses import replace

import pytest
import torch
from torch_geometric import utils

from fastdiff.graph import _compact
from fastdiff.graph._subgraph import subgraph
from tests import graphs

CASES = graphs.CASES | {
    "ordered": graphs.undirected(1100, 3000),
    "ordered-outgoing": replace(graphs.directed(1100, 5000), flow="target_to_source"),
}


@pytest.mark.parametrize("kind", ["plain", "edges", "weighted"])
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_it_is_pygs_subgraph(case, kind, monkeypatch):
    monkeypatch.setattr(_compact, "_MIN_EDGES", 5000)
    weight = case.weights() if kind == "weighted" else None
    nodes = torch.randperm(case.num_nodes)[: case.num_nodes // 2 + 1]
    part, edges = subgraph(case.graph(weight=weight).prepare(), nodes, kind == "edges")
    found = part.tensors
    expected, _ = utils.subgraph(nodes, case.edge_index, None, True, case.num_nodes)
    assert sorted(found.edge_index.T.tolist()) == sorted(expected.T.tolist())
    assert (part.num_nodes, part._flow) == (len(nodes), case.flow)
    if kind != "plain":
        assert len(edges.unique()) == len(edges)
        assert torch.equal(nodes[found.edge_index], case.edge_index[:, edges])
    if weight is not None:
        assert torch.equal(found.edge_weight, weight[edges])
    if case.batch is not None:
        assert torch.equal(found.batch, case.batch[nodes])
