"""Every layer and option against PyG itself."""

import pytest
import torch
from torch import nn
from torch_geometric import EdgeIndex
from torch_geometric import nn as pyg

from tests.accelerated.compare import (
    EDGES,
    NODES,
    TARGETS,
    assert_same,
    edges,
    moved,
    results,
    rows,
    twins,
    weights,
)
from tests.emulator.backend import on_backends

pytestmark = pytest.mark.filterwarnings("error:accelerate")

BACKWARDS = {"flow": "target_to_source"}


def gin(inputs, outputs, **options):
    mlp = nn.Sequential(nn.Linear(inputs, 9), nn.BatchNorm1d(9), nn.Tanh(), nn.Linear(9, outputs))
    return pyg.GINConv(mlp, **options)


def appnp(inputs, outputs, **options):
    return pyg.APPNP(**{"K": 3, "alpha": 0.2} | options)


COMMON = [{}, BACKWARDS, {"aggr": "mean"}, {"node_dim": 0}]
LOOPLESS, CACHED, NO_BIAS = {"add_self_loops": False}, {"cached": True}, {"bias": False}
RAW = {"normalize": False}
WEIGHTED = {
    pyg.GCNConv: [*COMMON, LOOPLESS, CACHED, NO_BIAS, RAW, {"improved": True}, RAW | CACHED],
    pyg.SGConv: [*COMMON, LOOPLESS, CACHED, NO_BIAS, {"K": 3}, {"decomposed_layers": 2}],
    appnp: [*COMMON, LOOPLESS, CACHED, RAW, {"dropout": 0.3}, {"K": 1}, {"alpha": 1.0}],
    pyg.GraphConv: [*COMMON, NO_BIAS],
}
SAGE_OPTIONS = [{"aggr": "sum"}, {"normalize": True}, {"root_weight": False}, {"project": True}]
GAT_OPTIONS = [{"heads": 3}, {"heads": 2, "concat": False}, {"concat": False}, {"dropout": 0.4}]
GAT_OPTIONS += [{"negative_slope": 0.0}, {"heads": 2, "residual": True}]
UNWEIGHTED = {
    pyg.SAGEConv: [*COMMON, NO_BIAS, *SAGE_OPTIONS, {"project": True} | BACKWARDS],
    gin: [*COMMON, {"eps": 0.3}, {"train_eps": True}],
    pyg.GATConv: [{}, BACKWARDS, LOOPLESS, NO_BIAS, *GAT_OPTIONS],
}
EVERY = WEIGHTED | UNWEIGHTED


def on_layers(table, keep=lambda options: True):
    pairs = [(make, options) for make in table for options in table[make] if keep(options)]
    names = [f"{make.__name__}{options}" for make, options in pairs]
    return pytest.mark.parametrize(("make", "options"), pairs, ids=names)


@on_layers(EVERY)
@pytest.mark.parametrize("outputs", [2, 14])  # the map before the sparse product, and after
def test_on_a_directed_graph(make, options, outputs):
    assert_same(*twins(make(6, outputs, **options).double()), rows(NODES, 6), edges())


@on_layers(WEIGHTED)
@pytest.mark.parametrize("learned", [False, True])
def test_with_edge_weights(make, options, learned):
    assert_same(*twins(make(6, 4, **options).double()), rows(NODES, 6), edges(), weights(learned))


BIPARTITE = {make: EVERY[make] for make in (pyg.GraphConv, pyg.SAGEConv, gin, pyg.GATConv)}


@on_layers(BIPARTITE, lambda options: "flow" not in options)
@pytest.mark.parametrize("form", ["pair", "pair and size", "sources and size", "sources"])
def test_on_a_bipartite_graph(make, options, form):
    widths = (6, 6) if make is gin else (6, 5)
    layer = make(6 if make is gin else widths, 4, **options).double()
    x = rows(NODES, widths[0]), rows(TARGETS, widths[1]) if "pair" in form else None
    between = {pyg.GraphConv: [weights(learned=True)], pyg.GATConv: [None]}.get(make, [])
    size = (NODES, TARGETS) if "size" in form else None
    assert_same(*twins(layer), x, edges(TARGETS), *between, size)


@pytest.mark.parametrize("options", [{}, BACKWARDS, LOOPLESS])
def test_gat_with_two_maps_or_two_inputs(options):
    x, other = rows(NODES, 6), rows(NODES, 6)
    assert_same(*twins(pyg.GATConv((6, 6), 4, 2, **options).double()), x, edges())
    assert_same(*twins(pyg.GATConv(6, 4, 2, **options).double()), (x, other), edges())


@pytest.mark.parametrize(
    "options",
    [{}, LOOPLESS, BACKWARDS, {"dropout": 0.3}, {"edge_dim": None}]
    + [{"fill_value": fill} for fill in ("max", "add", 0.5, torch.tensor([1.0, 2, 3]))],
    ids=str,
)
def test_gat_with_edge_features_and_its_attention_weights(options):
    layer = pyg.GATConv(6, 4, 2, **{"edge_dim": 3} | options).double()
    assert_same(*twins(layer), rows(NODES, 6), edges(), rows(EDGES, 3), None, True)


def test_gat_with_one_number_per_edge():
    layer = pyg.GATConv(6, 4, 2, edge_dim=1).double()
    assert_same(*twins(layer), rows(NODES, 6), edges(), rows(EDGES))


PLAIN = on_layers({make: [{}] for make in EVERY})


@on_backends("portable", "emulator", "cuda")
@PLAIN
def test_on_every_back_end_with_a_hub(backend, make, options):
    hub = torch.stack([torch.arange(200) % NODES, torch.zeros(200, dtype=torch.long)])
    arguments = [rows(NODES, 6), torch.cat([edges(), hub, hub.flip(0)], 1)]
    arguments += [rows(EDGES + 400).exp()] if make in WEIGHTED else []
    layers = (layer.to(backend) for layer in twins(make(6, 4).double()))
    assert_same(*layers, *moved(arguments, backend))


@PLAIN
@pytest.mark.parametrize(
    "form",
    [
        lambda e: e.T.contiguous().T,
        lambda e: e[:, :0],
        lambda e: EdgeIndex(e, sparse_size=(NODES, NODES)),
    ],
    ids=["strided", "empty", "EdgeIndex"],
)
def test_forms_of_edge_index(make, options, form):
    assert_same(*twins(make(6, 4).double()), rows(NODES, 6), form(edges()))


@PLAIN
def test_int32_edges(make, options):
    """PyG gets int64, since torch's `gather` gives it wrong gradients with int32."""
    (theirs, ours), x = twins(make(6, 4).double()), rows(NODES, 6)
    torch.testing.assert_close(results(ours, (x, edges().int())), results(theirs, (x, edges())))


@pytest.mark.parametrize("make", [pyg.GCNConv, pyg.SGConv, appnp])
def test_a_cached_layer_keeps_its_first_graph_until_it_is_reset(make):
    layers, x = twins(make(6, 4, cached=True).double()), rows(NODES, 6).detach()
    x.requires_grad_(make is appnp)
    for seed in range(3):
        assert_same(*layers, x, edges(seed=seed), weights())
        for layer in layers if seed == 1 else []:
            torch.manual_seed(0)
            layer.reset_parameters()


def test_negative_weights():
    signed = weights(learned=True) - 0.75
    assert_same(*twins(pyg.GCNConv(6, 4, **RAW).double()), rows(NODES, 6), edges(), signed)


@PLAIN
@pytest.mark.parametrize("mode", ["autocast", "autocast, 16-bit x", "bfloat16"])
def test_16_bits_give_the_types_of_pyg_and_are_no_less_accurate(make, options, mode):
    layers, x = twins(make(6, 2)), torch.randn(NODES, 6).bfloat16().float().requires_grad_()

    def run(layer, dtype=torch.float32, autocast=False):
        with torch.autocast("cpu", enabled=autocast):
            out = layer(x.to(dtype), edges())
        return out.detach(), torch.autograd.grad(out.float().square().sum(), x)[0]

    exact = run(layers[0])
    if mode == "bfloat16":
        layers = [layer.bfloat16() for layer in layers]
    dtype = torch.float32 if mode == "autocast" else torch.bfloat16
    theirs, ours = (run(layer, dtype, "autocast" in mode) for layer in layers)
    assert ours[0].dtype == theirs[0].dtype
    for truth, their, our in zip(exact, theirs, ours, strict=True):
        assert (our - truth).norm() <= 2 * (their - truth).norm() + 1e-5 * truth.norm()


@PLAIN
def test_large_results_may_be_changed_in_place(make, options):
    layer = pyg.Sequential("x, e", [(make(64, 64), "x, e -> x"), nn.Hardtanh(-50, 50, True)])
    x, edge_index = torch.randn(8200, 64, requires_grad=True), torch.randint(8200, (2, 9000))
    assert_same(*twins(layer.double()), x.double(), edge_index, served=False)


@PLAIN
def test_second_derivatives(make, options):
    x, found = rows(NODES, 6), []
    for layer in twins(make(6, 4).double()):
        (slope,) = torch.autograd.grad(layer(x, edges()).sin().sum(), x, create_graph=True)
        found.append(torch.autograd.grad(slope.square().sum(), x))
    torch.testing.assert_close(*found)
