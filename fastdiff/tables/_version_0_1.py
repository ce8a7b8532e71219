"""Inputs as version 0.1 split and encoded them. Its checkpoints store only a digest of those."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fastdiff.datasets import Dataset
from fastdiff.tables._encoding import EDGE, LINK, NODE, Encoding
from fastdiff.tables._features import Values
from fastdiff.tables._graph_dataset import assemble_dataset, fit_encoding, split_graph
from fastdiff.tables._list_features import Bags, column_of
from fastdiff.tables._molecules import molecule_dataset
from fastdiff.tables._pyg import PygGraph
from fastdiff.tables._reader import TableReader
from fastdiff.tables._report import Report
from fastdiff.tables._splitter import Splitter
from fastdiff.tables._training_tables import TrainingTables
from fastdiff.tables._training_tensors import TrainingTensors
from fastdiff.tables.reading._split_columns import TRAIN


class _OldSplitter(Splitter):
    def stratified(self, strata: np.ndarray) -> np.ndarray:
        units = self._generator.permutation(np.flatnonzero(self.labelled))
        members = pd.Series(units).groupby(strata[units])
        position = (members.cumcount() + 0.5) / members.transform("size")
        return self._in_order(units[np.argsort(position.to_numpy(), kind="stable")])

    def by_time(
        self, times: np.ndarray, original: np.ndarray, column: str
    ) -> tuple[np.ndarray, list[float]]:
        return super().by_time(times, np.arange(len(times)), column)

    def drop_copies_across_parts(
        self, parts: np.ndarray, original: np.ndarray, keep: str
    ) -> np.ndarray:
        return parts


class _OldTables(TrainingTables):
    def _graphs_if_uniform(self) -> None:
        """No target was a graph's."""

    def _direct_by_labels(self, report: Report) -> None:
        """Only the options gave the edges a direction."""

    def graphs_give_labels_away(self, y: np.ndarray, graphs: np.ndarray) -> bool:
        kinds = pd.DataFrame(y).groupby(graphs).nunique()
        return bool((kinds[kinds.any(axis=1)] == 1).all(axis=None))


class _OldTensors(TrainingTensors, _OldTables):
    pass


class _OldGraph(PygGraph):
    is_symmetric, has_repeats = True, False  # edges were undirected, and repeats were merged


def read_as_0_1(reader: TableReader, seed: int, report: Report) -> Dataset:
    options = reader.options
    if reader.molecules is not None:
        dataset = molecule_dataset(
            reader.molecules, options, seed, report, make_splitter=_OldSplitter, standardizes=False
        )
        return reader.completed(_without_descriptors(dataset))
    if reader.data is None:
        tables: TrainingTables = _OldTables(reader.nodes, reader.edges, options, report)
    else:
        tables = _OldTensors(_OldGraph(reader.data), options, report, as_given=False)
    network, of_nodes, of_edges = tables.network, tables.of_nodes, tables.of_edges
    of_nodes.values = _without_lists(of_nodes.values)
    of_edges.values = _without_lists(of_edges.values) if tables.level == EDGE else {}
    network.pair_of_link = np.arange(network.links.shape[1])  # an edge and its reverse were apart
    graphs = split_graph(tables, options, seed, report, _OldSplitter)
    scaled = graphs.parts == TRAIN  # by the nodes of that part, or the ends of its edges
    if tables.level != NODE:
        ends = (network.links if tables.level == LINK else network.ends)[:, scaled]
        scaled = np.bincount(ends.ravel(), minlength=network.size) > 0
    encoding = fit_encoding(tables, graphs, scaled, report)
    return reader.completed(assemble_dataset(tables, graphs, encoding, seed, report))


def _without_lists(values: Values) -> Values:
    plain = (name for name in values if column_of(name) == name)
    return {name: values[name] for name in plain if not isinstance(values[name], Bags)}


def _without_descriptors(dataset: Dataset) -> Dataset:
    encoding: Encoding = dataset.encoding
    width = 2 + encoding.node_features.width  # the molecule's size, and the table's columns
    views = {
        name: [replace(split, extras=split.extras[:, :width].clone())]  # type: ignore[index]
        for name, split in dataset.splits.items()
    }
    plain = replace(encoding, describes=False, head_inputs=None)
    return replace(dataset.with_views(views), encoding=plain)
