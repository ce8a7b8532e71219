"""The bare sparse product, and graph preparation."""

from functools import partial

from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import scatter

from fastdiff import ops
from fastdiff.bench.baselines.products import (
    PRODUCTS,
    TORCH_KERNELS,
    Product,
    adjacency,
    installed,
)
from fastdiff.bench.case import (
    Case,
    Implementation,
    Run,
    features,
    forward_backward,
    prepared_graph,
)
from fastdiff.bench.floors import Work, sparse_product
from fastdiff.bench.timing import OURS

SWEEP_WIDTHS = (1, 2, 3, 4, 7, 8, 9, 12, 15, 16, 17, 32, 33, 64, 65, 100, 255, 256, 512)


def _product(of: Implementation, width: int) -> Product:
    if of.name == OURS:
        return partial(ops.spmm, graph=prepared_graph(of.data, ("sym", False)))
    return PRODUCTS[of.name](adjacency(of.data, "sym"), width)


def _forward(width: int, of: Implementation) -> Run:
    x, product = features(of.data, width).detach(), _product(of, width)
    return lambda: [product(x)]


def _both_ways(width: int, of: Implementation) -> Run:
    x = features(of.data, width)
    return forward_backward(_product(of, width), [x], x.shape)


def _work(width: int, products: int, data: Data) -> Work:
    return products * sparse_product(data.num_nodes, data.num_edges, width)


def _baselines(edgewise: bool = True) -> list[str]:
    peers = ["torch-sparse", "torch-scatter"] if edgewise else ["torch-sparse"]
    return [*TORCH_KERNELS, "pyg", *installed(*peers)]


def _forward_case(width: int, group: str) -> Case:
    return Case(
        f"spmm-{width}",
        f"spmm forward, width {width}",
        group,
        partial(_forward, width),
        partial(_work, width, 1),
        partial(_baselines, edgewise=width <= 128),  # its messages take entries x width floats
    )


def _prepare(of: Implementation) -> Run:
    def run() -> list[Tensor]:
        prepared_graph(of.data, ("sym", False))
        return []

    return run


def _first_use(of: Implementation) -> Run:
    data, x = of.data, features(of.data, 40).detach()
    if of.name == OURS:
        return lambda: [ops.spmm(x, prepared_graph(data))]
    if of.name in TORCH_KERNELS:
        return lambda: [TORCH_KERNELS[of.name](adjacency(data, "sym").csr(), x)]

    def message_passing() -> list[Tensor]:
        (source, target), weight = gcn_norm(data.edge_index, None, len(x), add_self_loops=False)
        return [scatter(x.index_select(0, source).mul_(weight[:, None]), target, dim_size=len(x))]

    return message_passing


CASES = [
    _forward_case(40, "main"),
    _forward_case(128, "main"),
    Case(
        "spmm-both-ways",
        "spmm, width 128",
        "ops",
        partial(_both_ways, 128),
        partial(_work, 128, 2),
        _baselines,
    ),
    *(_forward_case(width, "widths") for width in SWEEP_WIDTHS),
]

PREPARATION = [
    Case(
        "first-use",
        "New Graph and one spmm forward, width 40",
        "main",
        _first_use,
        baselines=partial(list, [*TORCH_KERNELS, "pyg"]),
    ),
    Case("prepare", "New Graph, fully prepared", "main", _prepare, baselines=list),
]
