"""PyG's two-layer models with and without `accelerate`, and the attention along edges in GAT."""

import warnings
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import Module, functional
from torch_geometric import nn as pyg
from torch_geometric.data import Data
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.nn.models.basic_gnn import BasicGNN
from torch_geometric.utils import scatter, softmax, to_torch_csr_tensor

from fastdiff.accelerated import accelerate
from fastdiff.bench.baselines.products import installed
from fastdiff.bench.case import (
    RELU_TOLERANCE,
    Case,
    Implementation,
    Run,
    features,
    forward_backward,
    prepared_graph,
)
from fastdiff.bench.graphs import Source, named_task
from fastdiff.bench.timing import OURS
from fastdiff.ops import Scores, edge_attention, edge_softmax

WIDTH, CLASSES, HEADS, SLOPE = 128, 40, 8, 0.2
MOLECULES, MOLECULE_WIDTH = 32, 64
EDGE_INDEX, CSR = "pyg", "pyg-csr"

MODELS: dict[str, Callable[..., BasicGNN]] = {
    "GCN": pyg.GCN,
    "SAGE": pyg.GraphSAGE,
    "GIN": pyg.GIN,
    "GAT": partial(pyg.GAT, heads=HEADS),
}


def _model(kind: str, of: Implementation, *widths: int, **options: bool) -> Module:
    inputs, hidden, outputs = widths
    model = MODELS[kind](inputs, hidden, 2, **options)
    # The last layer of PyG's GAT would average all heads, where the usual one has a single head.
    last = {"heads": 1} if kind == "GAT" else options
    model.convs[-1] = model.init_conv(hidden, outputs, **last)
    model.to(of.data.edge_index.device)
    return accelerate(model) if of.name == OURS else model


def _step(model: Module, x: Tensor, edges: Callable[[], object], outputs: int) -> Run:
    """The features need no gradient, as in training."""
    first, *others = model.parameters()
    both_ways = forward_backward(lambda _: model(x, edges()), [first], (len(x), outputs), others)

    def run() -> list[Tensor]:
        out, *grads = both_ways()  # as one vector: that of GAT's `att_dst` nearly cancels
        return [out, torch.cat([grad.flatten() for grad in grads])]

    return run


def _sparse_form(of: Implementation, normalized: bool) -> object:
    """The transposed adjacency, with all that can be done beforehand."""
    edge_index, nodes, weight = of.data.edge_index, of.data.num_nodes, None
    if normalized:
        edge_index, weight = gcn_norm(edge_index, None, nodes)
    if of.name == CSR:
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # "CSR is in beta"
            return to_torch_csr_tensor(edge_index.flip(0), weight, nodes)
    from torch_sparse import SparseTensor

    return SparseTensor.from_edge_index(edge_index.flip(0), weight, (nodes, nodes)).fill_cache_()


def _on_one_graph(kind: str, of: Implementation) -> Run:
    is_sparse = of.name not in (OURS, EDGE_INDEX)
    options = {"normalize": False} if is_sparse and kind == "GCN" else {}
    edges = _sparse_form(of, bool(options)) if is_sparse else of.data.edge_index
    model = _model(kind, of, WIDTH, WIDTH, CLASSES, **options)
    return _step(model, features(of.data, WIDTH).detach(), lambda: edges, CLASSES)


def _one_batch(source: Source) -> Data:
    data = named_task("bace", source)
    atoms = int((data.batch < MOLECULES).sum())
    bonds = data.edge_index[:, data.edge_index[0] < atoms]
    return Data(edge_index=bonds, num_nodes=atoms, label=data.label)


def _on_a_new_batch(kind: str, of: Implementation) -> Run:
    model, x = _model(kind, of, *[MOLECULE_WIDTH] * 3), features(of.data, MOLECULE_WIDTH).detach()
    return _step(model, x, of.data.edge_index.clone, MOLECULE_WIDTH)


def _edge_attention(of: Implementation) -> Run:
    data: Data = of.data
    inputs = [features(data, width) for width in (WIDTH, HEADS, HEADS)]
    pattern, (sources, targets) = (
        prepared_graph(data, ("sym", False)).pattern(False),
        data.edge_index,
    )

    def ours(values: Tensor, own: Tensor, other: Tensor) -> Tensor:
        weights = edge_softmax(pattern, Scores(own, other, slope=SLOPE))
        return edge_attention(pattern, weights, values)

    def message_passing(values: Tensor, own: Tensor, other: Tensor) -> Tensor:
        scores = own.index_select(0, targets) + other.index_select(0, sources)
        weights = softmax(functional.leaky_relu(scores, SLOPE), targets, num_nodes=len(own))
        messages = weights[:, :, None] * values.unflatten(1, (HEADS, -1)).index_select(0, sources)
        return scatter(messages, targets, dim_size=len(own)).flatten(1)

    return forward_backward(ours if of.name == OURS else message_passing, inputs, inputs[0].shape)


def _baselines(kind: str) -> list[str]:
    """On a sparse matrix GATConv still makes a message per edge, so that form gains it little."""
    return [EDGE_INDEX] if kind == "GAT" else [EDGE_INDEX, CSR, *installed("torch-sparse")]


CASES = [
    Case(
        "edge-attention",
        f"Attention along edges, {HEADS} heads of {WIDTH // HEADS}",
        "pyg",
        _edge_attention,
        baselines=partial(list, [EDGE_INDEX]),
    ),
    *(
        Case(
            f"pyg-{kind.lower()}",
            f"{kind}, widths {WIDTH}, {WIDTH}, {CLASSES}",
            "pyg",
            partial(_on_one_graph, kind),
            baselines=partial(_baselines, kind),
            tolerance=RELU_TOLERANCE,
        )
        for kind in MODELS
    ),
    *(
        Case(
            f"pyg-{kind.lower()}-molecules",
            f"{kind}, width {MOLECULE_WIDTH}, a new batch of {MOLECULES} molecules",
            "pyg",
            partial(_on_a_new_batch, kind),
            baselines=partial(list, [EDGE_INDEX]),
            graph=_one_batch,
            tolerance=RELU_TOLERANCE,
        )
        for kind in MODELS
    ),
]
