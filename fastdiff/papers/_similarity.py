"""HiD-Net's k-hop similarity scores (Definition 1)."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, eye_array
from torch import Tensor

from fastdiff.datasets import FOLDERS, data_root, load_labelled_graph
from fastdiff.papers._cells import Cell
from fastdiff.papers._workspace import Workspace

SCORES = ("h1", "h2", "h1+2", "h2 exact")


class SimilarityCell(Cell):
    """A property of the data set, for which nothing is trained."""

    @cached_property
    def key(self) -> str:
        return f"{self.dataset} similarity"

    def length(self, epochs: int | None = None) -> int:
        return 0

    def labelled_graph(self, workspace: Workspace) -> tuple[Tensor, Tensor]:
        """A citation graph keeps the self-loops of its files, and needs no features."""
        if self.dataset in FOLDERS:
            return load_labelled_graph(FOLDERS[self.dataset], data_root(workspace.data_dir))
        data = workspace.dataset(self.settings).train.data
        return data.edge_index, data.y


def similarity_scores(edge_index: Tensor, y: Tensor) -> dict[str, float]:
    """The share of nodes with their neighbourhood's commonest label; ties go to the lowest."""
    labels = y.numpy()
    nodes = len(labels)
    listed = csr_array((np.ones(edge_index.size(1), bool), edge_index.numpy()), (nodes, nodes))
    one = listed + listed.T
    two = one @ one
    exact = two > (one + eye_array(nodes, dtype=bool))
    one_hot = np.eye(labels.max() + 1)[labels]
    scores = {}
    for name, neighbours in zip(SCORES, (one, two, one + two, exact), strict=True):
        votes = neighbours @ one_hot
        scores[name] = float(((votes.argmax(1) == labels) & votes.any(1)).mean())
    return scores
