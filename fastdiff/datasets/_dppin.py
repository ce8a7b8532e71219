"""DPPIN's twelve dynamic protein networks of yeast (Fu and He 2022), with ADiT's three tasks.

The sample for time t has the expression values of the ten times before it as features, and the
snapshot t - 1 as its graph: unweighted, each edge from its lower node to its higher.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import pandas as pd
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from fastdiff.datasets._dataset import Dataset, Split
from fastdiff.datasets._files import fetch

URL = "https://raw.githubusercontent.com/DongqiFu/DPPIN/6e7cecaa8f6bfe17b5abf398046c7ca1040c322e"
WINDOW = 10
NEGATIVES = 3  # non-edges per edge
_ROUNDS = 16  # of drawing them
HIDDEN = 0.2  # the share of edges that leak-free link prediction takes out of the graph
NETWORKS = (
    *("Babu", "Breitkreutz", "Gavin", "Hazbun", "Ho", "Ito"),
    *("Krogan(LCMS)", "Krogan(MALDI)", "Lambert", "Tarassov", "Uetz", "Yu"),
)
VALID = "Krogan(LCMS)"


@dataclass(frozen=True)
class _Protocol:
    train: tuple[str, ...]  # the others but `VALID` test
    times: range
    apart: bool  # whether attention stays within a snapshot


PROTOCOLS = {
    "release": _Protocol(("Gavin", "Ho", "Hazbun", "Ito"), range(28, 30), apart=False),
    # The paper names no networks and no times: these are our reading of it.
    "paper": _Protocol(NETWORKS[:6], range(WINDOW, 36), apart=True),
}


def load_dppin_node(root: Path, *, protocol: str = "release") -> Dataset:
    """Predict each protein's expression at time t."""

    def split(data: Data, samples: Batch) -> Split:
        data.y = samples.y
        return Split(data, torch.arange(len(data.x)))

    return _load(root, protocol, "node-regression", split)


def load_dppin_edge(root: Path, *, protocol: str = "release") -> Dataset:
    """Predict the weight of each edge of the graph."""

    def split(data: Data, samples: Batch) -> Split:
        return Split(data, data.edge_index, samples.strength)

    return _load(root, protocol, "edge-regression", split)


def load_dppin_link(root: Path, *, protocol: str = "release", leak_free: bool = True) -> Dataset:
    """Tell edges from non-edges. Unless `leak_free`, those edges are also the model's input.

    The networks share proteins, so a held-out leak-free positive is no training edge either.
    """
    generator = torch.Generator().manual_seed(0)
    trained: set[frozenset[str]] = set()

    def split(data: Data, samples: Batch) -> Split:
        visible, positives, negatives = [], [], []
        for start, sample in zip(samples.ptr.tolist(), samples.to_data_list(), strict=False):
            shown = targets = edges = sample.edge_index
            if leak_free:
                order = torch.randperm(edges.size(1), generator=generator)
                is_seen = torch.tensor([pair in trained for pair in sample.proteins]).bool()
                order = order[is_seen[order].argsort(stable=True)]
                hidden = round(HIDDEN * int((~is_seen).sum()))
                targets, shown = edges[:, order].tensor_split([hidden], 1)
            count = NEGATIVES * targets.size(1)
            visible.append(start + shown)
            positives.append(start + targets)
            negatives.append(start + non_edges(edges, len(sample.x), count, generator))
        if not trained:  # the training networks are loaded first
            trained.update(*samples.proteins)
        data.edge_index = torch.cat(visible, 1)
        pairs, links = torch.cat(positives + negatives, 1), sum(part.size(1) for part in positives)
        return Split(data, pairs, (torch.arange(pairs.size(1)) < links).long())

    return _load(root, protocol, "edge-binary", split)


def non_edges(edge_index: Tensor, nodes: int, count: int, generator: torch.Generator) -> Tensor:
    """`count` distinct uniform pairs [2, count] that are no edges, or fewer if these are scarce.

    A pair has two different nodes, the lower one first.
    """

    def keys(pairs: Tensor) -> Tensor:
        low, high = pairs.sort(0).values
        return (low * nodes + high)[low != high]

    taken, found = keys(edge_index), torch.empty(0, dtype=torch.int64)
    for _ in range(_ROUNDS):
        if len(found) >= count:
            break
        draw = torch.randint(nodes**2, (2 * count + 64,), generator=generator)
        drawn = keys(torch.stack([draw // nodes, draw % nodes]))
        found = torch.cat([found, drawn[~torch.isin(drawn, taken)]]).unique()
    found = found[torch.randperm(len(found), generator=generator)[:count]]
    return torch.stack([found // nodes, found % nodes])


def _load(root: Path, name: str, task: str, split: Callable[[Data, Batch], Split]) -> Dataset:
    if name not in PROTOCOLS:
        raise ValueError(f"protocol must be one of {', '.join(PROTOCOLS)}, got {name!r}")
    protocol = PROTOCOLS[name]

    def join(*networks: str) -> Split:
        samples = Batch.from_data_list(
            [sample for network in networks for sample in _samples(root, network, protocol.times)]
        )
        batch = samples.batch if protocol.apart else None
        return split(Data(x=samples.x, edge_index=samples.edge_index, batch=batch), samples)

    train, valid = join(*protocol.train), join(VALID)
    tested = [network for network in NETWORKS if network not in (*protocol.train, VALID)]
    return Dataset(train, valid, {f"test_{network}": join(network) for network in tested}, task)


def _samples(root: Path, network: str, times: range) -> list[Data]:
    def table(file: str) -> pd.DataFrame:
        name = f"DPPIN-{network}/{file}"
        return pd.read_csv(fetch(root, f"dppin/{name}", f"{URL}/{quote(name)}"), header=None)

    def tensor(columns: pd.DataFrame, dtype: str) -> Tensor:
        return torch.tensor(columns.to_numpy(dtype))

    nodes = table("Node_Features.txt").sort_values(0)  # number, name, expressions
    expression, names = tensor(nodes.iloc[:, 2:], "float32"), nodes[1].to_numpy()
    edges = table("Dynamic_PPIN.txt")  # u, v, time, weight
    snapshots = {time: edges[edges[2] == time - 1] for time in times}
    return [
        Data(
            x=expression[:, time - WINDOW : time],
            y=expression[:, time, None],
            edge_index=tensor(snapshot[[0, 1]], "int64").T,
            strength=tensor(snapshot[[3]], "float32"),
            proteins=list(map(frozenset, names[snapshot[[0, 1]].to_numpy("int64")])),
        )
        for time, snapshot in snapshots.items()
    ]
