"""Small files in the layouts of BACE, SIDER, DPPIN, HAM, the web graphs and a saved graph."""

import gzip
import io
import json

import numpy as np
import torch

from fastdiff import chem
from fastdiff.datasets import _dppin, _files, _ham
from tests import graphs

MOLECULES, PROTEINS, ANNOTATIONS = 24, 16, 20
SHARED_PROTEINS = 10  # are in every network


def write_tiny_data(root, monkeypatch):
    """Also lifts the published checksums and counts, which these files cannot meet."""
    for name, content in tiny_files(monkeypatch).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)


def tiny_files(monkeypatch):
    """Path under the data folder -> bytes."""
    random = np.random.default_rng(0)
    files = _molecules("bace", 1, random) | _molecules("sider", 3, random) | _annotations()
    files |= _proteins(random) | _web_graphs(random)
    monkeypatch.setattr(_ham, "ANNOTATIONS", ANNOTATIONS)
    for name in files:
        monkeypatch.delitem(_files.CHECKSUMS, name, raising=False)
    return files


def _csv(rows):
    return "".join(",".join(map(str, np.atleast_1d(row))) + "\n" for row in rows).encode()


def _molecules(name, tasks, random):
    """Chains of 1 to 6 atoms."""
    atoms = np.arange(MOLECULES) % 6 + 1
    tables = {
        "raw/num-node-list": atoms,
        "raw/num-edge-list": atoms - 1,
        "raw/node-feat": random.integers(chem.ATOM_WIDTHS, size=(atoms.sum(), 9)),
        "raw/edge-feat": random.integers(chem.BOND_WIDTHS, size=((atoms - 1).sum(), 3)),
        "raw/edge": [(atom, atom + 1) for count in atoms for atom in range(count - 1)],
        "raw/graph-label": (np.arange(MOLECULES)[:, None] + np.arange(tasks)) % 2,
        "split/scaffold/train": range(8, MOLECULES),
        "split/scaffold/valid": [5, 0, 3, 6],
        "split/scaffold/test": [1, 2, 4, 7],
    }
    return {
        f"ogbg_mol{name}/{table}.csv.gz": gzip.compress(_csv(rows))
        for table, rows in tables.items()
    }


def _annotations():
    """Alcohols, lighter from file to file, in groups of three atoms."""
    files = {}
    for number in range(ANNOTATIONS):
        smiles = "C" * (ANNOTATIONS + 3 - number) + "O"
        nodes = [{"id": i, "element": atom, "cg": i // 3} for i, atom in enumerate(smiles)]
        edges = [{"source": i, "target": i + 1, "bondtype": 1.0} for i in range(len(smiles) - 1)]
        content = {"smiles": smiles, "nodes": nodes, "edges": edges}
        files[f"HAM/data/{number:06}.json"] = json.dumps(content).encode()
    return files


def _proteins(random):
    files, pairs = {}, np.transpose(np.triu_indices(PROTEINS, 1))
    for network in _dppin.NETWORKS:
        folder = f"dppin/DPPIN-{network}"
        files[f"{folder}/Node_Features.txt"] = _csv(
            [
                node,
                f"Y{node}" if node < SHARED_PROTEINS else f"{network}{node}",
                *random.random(36).round(3),
            ]
            for node in range(PROTEINS)
        )
        files[f"{folder}/Dynamic_PPIN.txt"] = _csv(
            [str(u), v, time, round(random.random(), 3)]
            for time in range(36)
            for u, v in random.choice(pairs, 10, replace=False)
        )
    return files


def _web_graphs(random):
    nodes, content = np.arange(30), io.BytesIO()
    part = (nodes + np.arange(10)[:, None]) // 10 % 3
    np.savez(
        content,
        node_features=random.random((30, 4), dtype=np.float32),
        node_labels=nodes % 3,
        edges=np.stack([nodes[:-1], nodes[1:]], 1),
        **{f"{name}_masks": part == i for i, name in enumerate(("train", "val", "test"))},
    )
    names = ("chameleon_filtered", "squirrel_filtered")
    return {f"heterophilous/{name}.npz": content.getvalue() for name in names}


def save_own_graph(**changes):
    """Writes own.safetensors, a labelled graph of 60 nodes. A tensor of None is left out."""
    nodes = torch.arange(60)
    tensors = {"x": torch.randn(60, 4), "y": nodes % 3, "train": nodes < 20, "valid": nodes[20:40]}
    tensors |= {"test": nodes[40:].int()} | changes
    graph = graphs.directed(60, 200).graph()
    graph.save("own.safetensors", **{name: t for name, t in tensors.items() if t is not None})
