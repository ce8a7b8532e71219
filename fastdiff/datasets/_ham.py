"""HAM: molecules whose atoms people mapped to coarse-grained groups (Li et al. 2020).

The task is to say which bonds are cut, that is, join two groups.
"""

import json
from pathlib import Path

import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.utils import to_scipy_sparse_matrix

from fastdiff._extras import require
from fastdiff.chem import read_smiles
from fastdiff.datasets._dataset import Dataset, Split
from fastdiff.datasets._features import one_hot_columns
from fastdiff.datasets._files import parse, unpack_missing
from fastdiff.datasets._molecule_inputs import both_ways

COMMIT = "f672889664e1121968289c9ca26cb719c2d9cf7e"
URL = f"https://github.com/rochesterxugroup/HAM_dataset/archive/{COMMIT}.zip"
ANNOTATIONS = 1987
ELEMENTS = "B Br C Cl F Fe I K N O P Ru S Se Si Sn".split()  # noqa: SIM905
BOND_ORDERS = (1, 1.5, 2, 3)


def load_ham(root: Path) -> Dataset:
    """Train on the lightest 70% of the annotations and test on the heaviest 15%.

    Equal masses go by file name. A split's data also holds each molecule's `smiles`, and the
    annotated `group` of each atom.
    """
    descriptors = require("rdkit.Chem.Descriptors")
    folder = root / "HAM/data"
    if len(list(folder.glob("*.json"))) < ANNOTATIONS:
        unpack_missing(URL, f"HAM_dataset-{COMMIT}/data", folder)
    paths = sorted(folder.glob("*.json"))
    if len(paths) != ANNOTATIONS:
        raise ValueError(f"{folder} holds {len(paths)} JSON files, but HAM has {ANNOTATIONS}")

    def read(path: Path) -> tuple[float, Data]:
        data = _read_annotation(path)
        # Rounded, since a sum's last digits depend on the order of the atoms.
        return round(descriptors.MolWt(read_smiles(data.smiles)), 6), data

    weighed = sorted((parse(path, read) for path in paths), key=lambda pair: pair[0])
    molecules = [data for _, data in weighed]
    first = len(molecules) * 70 // 100
    second = first + len(molecules) * 15 // 100
    train, valid, test = map(
        _join, (molecules[:first], molecules[first:second], molecules[second:])
    )
    return Dataset(train, valid, {"test": test}, task="edge-multilabel", metric="accuracy")


def groups_from_cuts(edge_index: Tensor, logits: Tensor, num_nodes: int) -> Tensor:
    """Each atom's group: the connected components of the bonds that are not cut.

    The edges are as `both_ways` lists them. A bond is cut if its mean logit is 0 or more.
    """
    kept = edge_index[:, ::2][:, logits.view(-1, 2).mean(1) < 0]
    bonds = to_scipy_sparse_matrix(kept, num_nodes=num_nodes)
    return torch.from_numpy(connected_components(bonds, directed=False)[1]).long()


def _read_annotation(path: Path) -> Data:
    content = json.loads(path.read_bytes())
    atoms, bonds = sorted(content["nodes"], key=lambda atom: atom["id"]), content["edges"]
    elements = torch.tensor([[ELEMENTS.index(atom["element"])] for atom in atoms])
    orders = torch.tensor([[BOND_ORDERS.index(bond["bondtype"])] for bond in bonds])
    ends = torch.tensor([[bond["source"], bond["target"]] for bond in bonds])
    if not 0 <= ends.min() <= ends.max() < len(atoms):
        raise ValueError("a bond ends outside the molecule")
    return Data(
        x=one_hot_columns(elements, [len(ELEMENTS)]),
        edge_index=both_ways(ends),
        edge_attr=one_hot_columns(orders, [len(BOND_ORDERS)]).repeat_interleave(2, 0),
        group=torch.tensor([atom["cg"] for atom in atoms]),
        smiles=content["smiles"],
    )


def _join(molecules: list[Data]) -> Split:
    data = Batch.from_data_list(molecules)
    source, target = data.group[data.edge_index]
    return Split(data, data.edge_index, (source != target).float()[:, None])
