"""From what a user passes for training to a `Dataset`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from fastdiff.datasets import Dataset, Split
from fastdiff.tables._encoding import EDGE, MOLECULE, Encoding
from fastdiff.tables._graph_dataset import graph_dataset
from fastdiff.tables._molecules import molecule_dataset
from fastdiff.tables._options import Options
from fastdiff.tables._pyg import PygGraph, as_data
from fastdiff.tables._report import Report
from fastdiff.tables._splitter import MakeSplitter, Splitter
from fastdiff.tables._training_tables import TrainingTables
from fastdiff.tables._training_tensors import TrainingTensors


class TableReader:
    """Checks the arguments at once, and reads the files on request.

    With `as_given`, a PyG graph's features are not encoded, as a user's own module expects them.
    """

    def __init__(
        self,
        nodes: Any,
        edges: Any,
        molecules: Any,
        keywords: Mapping[str, Any],
        as_given: bool = False,
    ) -> None:
        if (molecules is None) == (nodes is None and edges is None):
            raise ValueError("pass --nodes and --edges, or else --molecules")
        self.nodes, self.edges, self.molecules = nodes, edges, molecules
        self.data, self._as_given = as_data(nodes, edges), as_given
        self.options = Options.parse(keywords)
        self.name = "graph" if molecules is None else "molecules"
        if molecules is None:
            self.options.refuse(["smiles_column"], "is for --molecules")
            if self.options.task == "link":
                self.options.refuse(
                    ["target"], "does not go with --task link, which predicts the edges"
                )

    def read(self, seed: int, report: Report, make_splitter: MakeSplitter = Splitter) -> Dataset:
        options = self.options
        if self.molecules is not None:
            read = molecule_dataset(
                self.molecules, options, seed, report, make_splitter=make_splitter
            )
            return self.completed(read)
        if self.data is None:
            tables = TrainingTables(self.nodes, self.edges, options, report)
        else:
            tables = TrainingTensors(PygGraph(self.data), options, report, self._as_given)
        is_unsaid = isinstance(self.data, Data) and options.directed is None
        dataset = graph_dataset(tables, options, seed, report, make_splitter)
        return self.completed(dataset, needs_symmetry=is_unsaid and not tables.network.directed)

    def completed(self, dataset: Dataset, needs_symmetry: bool = False) -> Dataset:
        """With what prediction must know of the form that the inputs came in."""
        encoding = replace(
            dataset.encoding,
            data_width=self.data.num_node_features if isinstance(self.data, Data) else None,
            missing=self.options.dialect.missing,
            needs_symmetry=needs_symmetry,
        )
        return replace(dataset, name=self.name, encoding=encoding)


def without_structure(splits: Iterable[Split], encoding: Encoding) -> Iterator[Split]:
    """With zeros for the inputs that come from the edges, such as degrees and nearby labels."""
    if encoding.level == MOLECULE:
        yield from splits
        return
    data = None
    for split in splits:
        if split.data is not data:  # consecutive splits go on sharing their graph
            data = split.data
            bare = Data(
                **data.to_dict()
                | {"x": _first(data.x, encoding.node_features.width), "edge_attr": None}
            )
        extras = split.extras
        width = encoding.edge_features.width if encoding.level == EDGE else 0
        extras = None if extras is None else _first(extras, width)
        yield replace(split, data=bare, extras=extras)


def _first(columns: Tensor, count: int) -> Tensor:
    """With zeros in place of all but the first `count`."""
    return columns * (torch.arange(columns.size(1)) < count)
