"""Cora, CiteSeer and PubMed with the public split of Yang, Cohen and Salakhutdinov (2016)."""

import pickle
from collections import defaultdict
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from scipy.sparse import csr_matrix
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import coalesce, remove_self_loops

from fastdiff.data._dataset import Dataset
from fastdiff.data._files import fetch, parse

URL = "https://github.com/kimiyoung/planetoid/raw/master/data"
VALIDATION_NODES = 500


def load_planetoid(name: str, root: Path, *, self_loops: bool = False) -> Dataset:
    """With `self_loops`, those that the files list are kept; PyG drops them."""

    def path(part: str) -> Path:
        file = f"ind.{name.lower()}.{part}"
        return fetch(root, f"Planetoid/{name}/raw/{file}", f"{URL}/{file}")

    # `allx` and `ally` describe the first nodes; `tx` and `ty` those listed in `test.index`.
    allx, tx = (parse(path(part), _read_features) for part in ("allx", "tx"))
    train_y, ally, ty = (parse(path(part), _read_labels) for part in ("y", "ally", "ty"))
    test = parse(path("test.index"), lambda file: _read_test_nodes(file, len(tx)))
    edge_index = parse(path("graph"), _read_edges)
    if not self_loops:
        edge_index = remove_self_loops(edge_index)[0]

    # CiteSeer leaves 15 nodes out of both. They keep zero features and are in no split.
    num_nodes = int(test.max()) + 1
    described = torch.cat([torch.arange(len(allx)), test])
    x = allx.new_zeros(num_nodes, allx.size(1))
    y = ally.new_zeros(num_nodes)
    x[described] = torch.cat([allx, tx])
    y[described] = torch.cat([ally, ty])

    train, valid = torch.arange(len(train_y) + VALIDATION_NODES).tensor_split([len(train_y)])
    data = Data(x=x, edge_index=edge_index, y=y)
    return Dataset.transductive(data, train, valid, test.sort().values)


class _ArrayUnpickler(pickle.Unpickler):
    """Reads Python 2 pickles of arrays, and refuses every other class, so that no code runs."""

    ALLOWED: ClassVar[dict[str, Any]] = {
        "_reconstruct": np.empty(0).__reduce__()[0],
        "csr_matrix": csr_matrix,
        "defaultdict": defaultdict,
        "dtype": np.dtype,
        "list": list,
        "ndarray": np.ndarray,
    }

    def find_class(self, module: str, name: str) -> Any:
        if name not in self.ALLOWED:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}, which is not an array")
        return self.ALLOWED[name]


def _unpickle(path: Path) -> Any:
    with path.open("rb") as file:
        return _ArrayUnpickler(file, encoding="latin1").load()


def _read_features(path: Path) -> Tensor:
    matrix = _unpickle(path)
    matrix.check_format(full_check=True)  # toarray trusts the indices
    return torch.from_numpy(matrix.toarray()).float()


def _read_labels(path: Path) -> Tensor:
    return torch.from_numpy(_unpickle(path).argmax(axis=1))


def _read_test_nodes(path: Path, count: int) -> Tensor:
    nodes = torch.tensor([int(line) for line in path.read_text().split()])
    if len(nodes.unique()) != count:
        raise ValueError(f"it lists {len(nodes.unique())} nodes, expected {count}")
    return nodes


def _read_edges(path: Path) -> Tensor:
    pairs = [(u, v) for u, neighbours in _unpickle(path).items() for v in neighbours]
    return coalesce(torch.tensor(pairs).T)
