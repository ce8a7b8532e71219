import pytest
import torch

from fastdiff import Graph, _native
from fastdiff.graph import _partition
from fastdiff.graph._partition import partition_nodes


def communities(count, size, bridges):
    """Directed random communities under shuffled ids, and the number of edges between them."""
    generator = torch.Generator().manual_seed(0)
    inside = torch.randint(size, (2, count, 8 * size), generator=generator)
    inside = (inside + size * torch.arange(count)[:, None]).flatten(1)
    edges = torch.cat([inside, torch.randint(count * size, (2, bridges), generator=generator)], 1)
    names = torch.randperm(count * size, generator=generator)
    return Graph(names[edges], count * size), int((edges[0] // size != edges[1] // size).sum())


@pytest.mark.parametrize("shrunk", [False, True])
def test_planted_communities_are_found(shrunk, monkeypatch):
    if shrunk:
        if not _native.extension:
            pytest.skip("the locality order needs the extension")
        monkeypatch.setattr(_partition, "_MOST_EDGES_FOR_METIS", 0)
    graph, planted = communities(4, 3000, 500)
    owner = partition_nodes(graph, 4)
    sources, targets = owner[graph._edge_index]
    assert (sources != targets).sum() <= 1.1 * planted
    assert torch.equal(owner, partition_nodes(communities(4, 3000, 500)[0], 4))


@pytest.mark.parametrize("edge_cost", [0, 0.01, 1])
@pytest.mark.parametrize("nodes", [1, 2, 5, 9, 40, 300])
def test_every_part_gets_its_share(nodes, edge_cost, capfd):
    leaves = torch.arange(nodes)
    star = torch.stack([leaves, torch.zeros_like(leaves)])
    scattered = torch.randint(nodes, (2, 3 * nodes), generator=torch.Generator().manual_seed(0))
    for edges in (star[:, :0], star, scattered):
        work = 1 + edge_cost * edges[1].bincount(minlength=nodes).double()
        for parts in {min(nodes, parts) for parts in (1, 2, 3, 17, nodes)}:
            load = partition_nodes(Graph(edges, nodes), parts, edge_cost).bincount(work)
            assert len(load) == parts
            assert 0 < load.min() <= load.max() <= 1.1 * load.mean() + work.max()
    assert capfd.readouterr() == ("", "")


def test_more_parts_than_nodes_are_refused():
    with pytest.raises(ValueError, match="2 nodes cannot be split into 3 parts"):
        partition_nodes(Graph(torch.tensor([[0], [1]])), 3)
