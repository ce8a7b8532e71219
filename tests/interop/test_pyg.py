"""The layers among PyG's own."""

import pickle
from functools import partial

import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data, InMemoryDataset
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.loader import DataLoader
from torch_geometric.nn import APPNP, GCNConv, Sequential, global_mean_pool
from torch_geometric.utils import to_scipy_sparse_matrix

from fastdiff import Graph, ops
from fastdiff.graph import _pattern
from fastdiff.models import ADiT, HiDNet
from fastdiff.nn import DMP, ADiTConv
from fastdiff.transforms import PrepareGraph
from tests import graphs
from tests.accuracy import randn
from tests.graphs import CASES
from tests.interop.layers import on_layers


def item(case):
    return Data(randn(case.num_nodes, 16), case.edge_index, edge_weight=case.weights())


def transposed(data):
    size = (data.num_nodes,) * 2
    return torch.sparse_coo_tensor(
        data.edge_index.flip(0), data.edge_weight, size, check_invariants=True
    )


def sparse_tensor(data):
    make = pytest.importorskip("torch_sparse").SparseTensor.from_edge_index
    return make(data.edge_index, data.edge_weight, (data.num_nodes,) * 2).t()


FORMS = {
    "data": lambda data: data,
    "edge-index": lambda data: Data(
        data.x, EdgeIndex(data.edge_index, sparse_size=(61, 61)), edge_weight=data.edge_weight
    ),
    "adj_t": lambda data: Data(data.x, adj_t=transposed(data)),
    "coo": transposed,
    "csr": lambda data: transposed(data).to_sparse_csr(),
    "csc": lambda data: transposed(data).to_sparse_csc(),
    "torch-sparse": sparse_tensor,
    "torch-sparse-adj_t": lambda data: Data(data.x, adj_t=sparse_tensor(data)),
    "scipy": lambda data: to_scipy_sparse_matrix(data.edge_index, data.edge_weight, 61).tocsr(),
}


@on_layers()
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.filterwarnings("ignore:Sparse CS")
def test_every_form_of_a_graph_gives_the_same(make, form):
    layer, data = make().double(), item(CASES["directed"])
    expected = layer(data.x, data.edge_index, data.edge_weight)
    torch.testing.assert_close(layer(data.x, form(data)), expected)


@pytest.mark.parametrize("matrix", [transposed, sparse_tensor])
def test_a_sparse_matrix_is_transposed_as_in_pyg_and_gets_a_gradient(matrix):
    data = item(graphs.ring(9))
    data.edge_weight.requires_grad_()
    ours = ops.spmm(data.x, Graph(matrix(data)), norm=None)
    conv = GCNConv(16, 16, normalize=False, bias=False).double()
    torch.nn.init.eye_(conv.lin.weight)
    theirs = conv(data.x, matrix(data).coalesce())
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(
        *(torch.autograd.grad(t.sum(), data.edge_weight) for t in (ours, theirs))
    )


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize("layout", ["coo", "csc"])
def test_edge_features_follow_a_matrixs_stored_order(layout, learned):
    edges = CASES["directed"].edge_index.unique(dim=1)  # by source, which is by column
    weights, edge_attr = torch.rand(edges.shape[1]), torch.randn(edges.shape[1], 3)
    matrix = torch.sparse_coo_tensor(edges.flip(0), weights, (61, 61))
    matrix = (matrix if layout == "coo" else matrix.to_sparse_csc()).requires_grad_(learned)
    conv, x = ADiTConv(8, edge_dim=3), torch.randn(61, 8)
    found = conv(x, matrix, edge_attr=edge_attr)
    expected = conv(x, edges, weights.requires_grad_(), edge_attr=edge_attr)
    torch.testing.assert_close(found, expected)
    if learned:
        (of_matrix,) = torch.autograd.grad(found.sum(), matrix)
        (of_weights,) = torch.autograd.grad(expected.sum(), weights)
        torch.testing.assert_close(of_matrix.to_dense()[edges[1], edges[0]], of_weights)


def test_an_edge_index_brings_its_size():
    graph = Graph(EdgeIndex([[0, 1], [1, 2]], sparse_size=(5, 5)))
    assert ops.spmm(torch.ones(5, 1), graph, None).flatten().tolist() == [0, 1, 1, 0, 0]


def test_a_size_that_pyg_inferred_gives_way_to_x():
    x, edges = randn(5, 2), torch.tensor([[0], [1]])
    for source in (EdgeIndex(edges).sort_by("row")[0].fill_cache_(), Data(edge_index=edges)):
        assert torch.equal(DMP()(x, source), DMP()(x, edges))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: Graph(torch.ones(2, 3).to_sparse()), r"shape \[N, N\], got \[2, 3\]"),
        (lambda data: Graph(data, 8), "has 9 nodes, expected 8"),
        (lambda data: DMP()(data.x, data, data.edge_weight), "edge_weight beside a Data"),
        (lambda data: Graph(Data(data.x)), "neither edge_index nor adj_t"),
    ],
)
def test_forms_that_cannot_be_a_graph(call, message):
    with pytest.raises(ValueError, match=message):
        call(item(graphs.ring(9)))


@on_layers()
def test_a_batch_gives_what_its_items_give(make):
    layer, items = make().double().eval(), [item(graphs.ring(9)), item(graphs.directed(30, 50))]
    expected = torch.cat([layer(data) for data in items])
    torch.testing.assert_close(layer(Batch.from_data_list(items)), expected)


def test_edge_features_come_from_the_data_if_the_model_wants_them():
    data = item(graphs.ring(9))
    data.edge_attr = randn(18, 2)
    with_edges, without = (ADiT(16, 16, 3, edge_dim=dim).double() for dim in (2, None))
    plain = data.x, data.edge_index, data.edge_weight
    assert torch.equal(with_edges(data), with_edges(*plain, edge_attr=data.edge_attr))
    assert torch.equal(without(data), without(*plain))


@on_layers()
def test_inside_sequential(make):
    layer, dmp = make().double(), DMP()
    steps = [
        (layer, "x, edge_index, edge_weight, batch -> x"),
        (dmp, "x, edge_index -> x"),
        (global_mean_pool, "x, batch -> x"),
    ]
    data = Batch.from_data_list([item(graphs.ring(9)), item(graphs.ring(4))])
    found = Sequential("x, edge_index, edge_weight, batch", steps)(
        data.x, data.edge_index, data.edge_weight, data.batch
    )
    assert torch.equal(found, global_mean_pool(dmp(layer(data), data.edge_index), data.batch))


def test_a_mask_scales_messages_as_in_pyg():
    data, mask = item(graphs.ring(9)), randn(18)
    layers = DMP(0.2, 0.8, 0.0, steps=3), APPNP(3, 0.2)
    plain = layers[0](data.x, data.edge_index)
    for layer in layers:
        set_masks(layer, mask, data.edge_index)
    torch.testing.assert_close(*(layer(data.x, data.edge_index) for layer in layers))
    clear_masks(layers[0])
    assert torch.equal(layers[0](data.x, data.edge_index), plain)


@pytest.mark.parametrize("kind", [ADiT, partial(ADiT, solver="inverse"), HiDNet])
def test_gnnexplainer_finds_the_edge_that_matters(kind):
    """Nodes 0 to 19 take the class of their one source; nodes 20 to 39 are those sources."""
    y = torch.arange(20) % 2
    x = torch.cat([torch.zeros(20, 2), torch.eye(2)[y]])
    edge_index = torch.stack([torch.arange(20, 40), torch.arange(20)])
    model = kind(2, 16, 2, dropout=0.0)
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    for _ in range(30):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x, edge_index)[:20], y).backward()
        optimizer.step()
    config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(model, GNNExplainer(30, lr=0.1), "model", config, edge_mask_type="object")
    mask = explainer(x, edge_index, index=3).edge_mask
    assert mask[3] > 0.5 > mask[y != y[3]].max()


@pytest.mark.parametrize("name", ["directed", "unsorted-small-batch"])
def test_top_attended_are_the_largest_entries_of_the_attention(monkeypatch, name):
    monkeypatch.setattr("fastdiff.ops._top_attention._ENTRIES_AT_ONCE", 300)
    case, conv = CASES[name], ADiTConv(4, heads=2).double()
    x, nodes = randn(case.num_nodes, 4), torch.arange(case.num_nodes).flip(0)[::2]
    q, k = (lin(x).unflatten(1, (2, 4)) for lin in (conv.lin_query, conv.lin_key))
    rows = ops.linear_attention(q, k, torch.eye(len(x)).double(), case.graph())[nodes]
    columns, weights = conv.top_attended(x, case.graph(), nodes, k=8)
    torch.testing.assert_close(weights, rows.topk(8).values)
    torch.testing.assert_close(rows.gather(2, columns.clamp(min=0)) * (columns >= 0), weights)
    assert torch.equal(columns < 0, weights == 0)
    with pytest.raises(ValueError, match="nodes holds -1"):
        conv.top_attended(x, case.graph(), [-1])


def test_top_attended_do_not_tie_under_autocast():
    conv, x, graph = ADiTConv(16), torch.randn(2000, 16), graphs.ring(2000).graph()
    with torch.autocast("cpu", torch.bfloat16):
        _, weights = conv.top_attended(x, graph, [0, 1], k=20)
    assert (weights.diff() < 0).all()


@pytest.fixture
def dataset():
    dataset = InMemoryDataset(transform=PrepareGraph())
    dataset.data, dataset.slices = dataset.collate(
        [item(graphs.directed(9, 20, s)) for s in range(4)]
    )
    return dataset


def test_the_transform_prepares_each_item_once(dataset, monkeypatch):
    expected = [DMP()(data) for data in dataset]
    assert not torch.equal(DMP()(dataset[0].x, dataset[1]), expected[0])  # of the same size
    monkeypatch.setattr(_pattern, "sort_entries", None)
    torch.testing.assert_close([DMP()(data) for data in dataset], expected)


def test_a_prepared_item_may_still_be_changed(dataset):
    data = dataset[0]
    DMP()(data)
    data.edge_index[0, :5] = 0
    for changed in (data, dataset[0]):
        assert torch.equal(DMP()(changed), DMP()(data.x, data.edge_index, data.edge_weight))


@pytest.mark.parametrize("workers", [0, 1])
def test_prepared_items_pass_through_a_loader(dataset, workers):
    dataset = pickle.loads(pickle.dumps(dataset))
    (batch,) = DataLoader(dataset, 4, num_workers=workers)
    expected = [DMP()(data) for data in dataset]
    torch.testing.assert_close(DMP()(batch), torch.cat(expected))
    torch.testing.assert_close(DMP()(dataset[2].x, batch.graph[2]), expected[2])
