"""PyG's graphs as a network with features and labels, straight from their tensors."""

import re
from collections.abc import Iterable, Mapping
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch_geometric.data import Batch, Data, Dataset, HeteroData

from fastdiff.graph import checked_tensors, unpack
from fastdiff.tables._encoding import EDGE, LINK, Encoding
from fastdiff.tables._features import Category, Encoder, Values
from fastdiff.tables.reading._dialect import Dialect
from fastdiff.tables.reading._graph_input import KIND
from fastdiff.tables.reading._kinds import kind_name
from fastdiff.tables.reading._network import NumberedNetwork
from fastdiff.tables.reading._numbers import as_numbers
from fastdiff.tables.reading._roles import Roles
from fastdiff.tables.reading._spelling import category_keys, listing
from fastdiff.tables.reading._split_columns import PARTS, SPLIT_NAME, TRAIN, UNUSED
from fastdiff.tables.reading._table import Table, as_text

_MASKS = ("train_mask", "val_mask", "test_mask")
_READ = ("x", "edge_index", "edge_weight", "edge_attr", "batch", *_MASKS)
_ROUNDING = 1e-6  # of weights in float32
_RELATION = "relation"

Columns = dict[str, np.ndarray]


class Labels(NamedTuple):
    """[nodes or edges, columns], with NaN for the kinds and relations that have none."""

    values: np.ndarray
    are_floats: bool
    of_edges: bool

    def columns(self, name: str, negative_is_none: bool) -> Columns:
        """An attribute y of several columns gives y0, y1, ..."""
        y = np.where(self.values < 0, np.nan, self.values) if negative_is_none else self.values
        return {name: y[:, 0]} if y.shape[1] == 1 else _numbered(name, y.T)


def as_data(source: object, edges: object) -> Data | HeteroData | None:
    """One graph for a graph, or for a list or data set of graphs, and None for anything else."""
    is_many = isinstance(source, list | tuple | Dataset) and len(source) > 0
    graphs: Any = source if is_many else [source]
    if not isinstance(graphs[0], Data | HeteroData):
        return None
    if edges is not None:
        raise ValueError("a PyG graph has its own edges; pass it alone")
    graphs = [_with_tensors(graph) for graph in graphs]
    return Batch.from_data_list(graphs) if is_many else graphs[0]


class PygGraph:
    """The nodes of all kinds are numbered in turn. A `Data` has one kind and one relation.

    The network's tables name the rows of results, and hold no features.
    """

    def __init__(self, data: Data | HeteroData) -> None:
        self._data, self.is_hetero = data, isinstance(data, HeteroData)
        if self.is_hetero:
            if not data.edge_types:
                raise ValueError("the HeteroData has no edges")
            data.validate()
            self._relations = dict(data.edge_items())
            self._kinds = {kind: data[kind] for key in data.edge_types for kind in key[::2]}
            listed = [_edges(Data(**_of_edges(store))) for store in data.edge_stores]
        else:
            self._relations, self._kinds, listed = {("", "", ""): data}, {"": data}, [_edges(data)]
        self._sizes = [store.num_nodes or 0 for store in self._kinds.values()]
        starts = dict(zip(self._kinds, np.cumsum([0, *self._sizes]), strict=False))
        self._own_ends = [ends for ends, _ in listed]
        self._counts = [ends.shape[1] for ends in self._own_ends]
        shifts = ([[starts[key[0]]], [starts[key[2]]]] for key in self._relations)
        self._ends = np.hstack([*map(np.add, self._own_ends, shifts)])
        self.has_weights = any(weights is not None for _, weights in listed)
        self._weights = np.concatenate([np.ones(e.shape[1]) if w is None else w for e, w in listed])
        self.has_batch = all("batch" in store for store in self._kinds.values())
        self.has_x = any("x" in store for store in self._kinds.values())
        self.width = None if self.is_hetero else data.num_node_features

    @property
    def kinds(self) -> str | None:
        """As in `Roles`."""
        ends = [kind_name(kind) for key in self._relations for kind in key[::2]]
        if len(set(ends)) < len(self._kinds):
            raise ValueError(f"the kinds {listing(self._kinds)} are too much alike; rename them")
        return ",".join(ends) if len(self._kinds) > 1 else None

    @cached_property
    def is_symmetric(self) -> bool:
        matrix = self._matrix
        return not (abs(matrix - matrix.T) > _ROUNDING * matrix).nnz

    @property
    def has_repeats(self) -> bool:
        return bool(self._matrix.nnz < len(self._weights))

    @cached_property
    def _matrix(self) -> csr_array:
        return csr_array((self._weights, tuple(self._ends)), shape=(sum(self._sizes),) * 2)

    @property
    def has_edge_masks(self) -> bool:
        stores = zip(self._relations.values(), self._counts, strict=True)
        return any(len(store[m]) == count for store, count in stores for m in _MASKS if m in store)

    def labels(self, name: str) -> Labels | None:
        """Of the nodes, else of the graphs, whose labels their nodes repeat, else of the edges."""
        if (values := self._per_graph(name)) is not None:
            return Labels(_rows(values.double())[self._batch], values.is_floating_point(), False)
        ways = [(self._kinds, self._sizes)]
        if f"{name}_index" not in self._data.keys():  # noqa: SIM118  (else they are of other pairs)
            ways.append((self._relations, self._counts))
        for of_edges, (stores, sizes) in enumerate(ways):
            found = [_tensor(store, name) for store in stores.values()]
            present = [(y, size) for y, size in zip(found, sizes, strict=True) if y is not None]
            if present and all(y.shape[:1] == (size,) for y, size in present):
                stacked = _stacked([None if y is None else _rows(y) for y in found], sizes)
                return Labels(stacked, present[0][0].is_floating_point(), bool(of_edges))
        return None

    def network(
        self, roles: Roles, directed: bool, labels: Columns, of_edges: bool, dialect: Dialect
    ) -> NumberedNetwork:
        nodes: dict[str, Any] = {"id": np.concatenate([*map(np.arange, self._sizes)])}
        source, dest = np.hstack(self._own_ends)
        edges: dict[str, Any] = {"source": source, "dest": dest}
        if roles.weight:
            edges["weight"] = self._weights
        (edges if of_edges else nodes).update(labels)
        if roles.graph:
            nodes["graph"] = self._batch
        masks_edges = of_edges and self.has_edge_masks
        if (parts := self._parts(masks_edges)) is not None:
            (edges if masks_edges else nodes)[SPLIT_NAME] = np.array([*PARTS, ""], object)[parts]
        if len(self._kinds) > 1:
            nodes[KIND] = np.array([*self._kinds], dtype=object).repeat(self._sizes)
        if len(self._relations) > 1:
            edges[_RELATION] = self._relation_of_edge
        of_nodes, of_pairs = (
            Table.of_frame(f"the graph's {role}", pd.DataFrame(columns), dialect)
            for role, columns in (("nodes", nodes), ("edges", edges))
        )
        kinds = dict(zip(map(kind_name, self._kinds), self._sizes, strict=True))
        return NumberedNetwork(of_nodes, of_pairs, roles, directed, self._ends, kinds)

    def node_values(self, nodes: Table) -> Values:
        """x0, x1, ..., after the name of their kind. A bad value is a problem of its row."""
        return _features(nodes, "x", self._kinds, self._sizes)

    def edge_values(self, edges: Table) -> Values:
        named = {" ".join(filter(None, key)): store for key, store in self._relations.items()}
        values = _features(edges, "edge_attr", named, self._counts)
        types = _tensor(self._data, "edge_type")
        if types is not None and types.shape == (len(edges),):
            values["edge_type"] = "type " + _categories(_array(types))
        if len(self._relations) > 1:
            values[_RELATION] = _categories(self._relation_of_edge)
        return values

    def read_for(
        self, encoding: Encoding, dialect: Dialect
    ) -> tuple[NumberedNetwork, Values, Values]:
        """The network as a run sees it, with the features of its nodes and of its edges."""
        self._check_like(encoding)
        labels: Columns = {}
        for name in self._data.keys():  # noqa: SIM118  (a Data iterates over its items)
            targets = [
                t for t in encoding.targets if re.fullmatch(rf"{re.escape(name)}\d*", t.name)
            ]
            if targets and (y := self.labels(name)) and y.of_edges == (encoding.level == EDGE):
                labels |= y.columns(name, all(t.classes and "-1" not in t.classes for t in targets))
        usual = encoding.roles
        roles = plain_roles(bool(usual.weight), self.has_batch or bool(usual.graph), usual.kinds)
        of_pairs = encoding.level in (EDGE, LINK)
        network = self.network(roles, encoding.directed, labels, of_pairs, dialect)
        of_nodes, of_edges = self.node_values(network.nodes), self.edge_values(network.edges)
        if self.is_hetero:  # which may have only one of the relations left
            of_edges[_RELATION] = _categories(self._relation_of_edge)
        if encoding.as_given:
            self.require_complete()
        of_nodes = _needed(encoding.node_features, of_nodes)
        return network, of_nodes, _needed(encoding.edge_features, of_edges)

    def require_complete(self) -> None:
        for store in (*self._kinds.values(), *self._relations.values()):
            for name in ("x", "edge_attr"):
                if (values := _tensor(store, name)) is not None and values.isnan().to_dense().any():
                    raise ValueError(f"{name} holds NaN, and your own module gets it as it is")

    def _check_like(self, encoding: Encoding) -> None:
        if encoding.data_width not in (None, self.width):
            has = "is heterogeneous" if self.is_hetero else f"has {self.width} columns"
            raise ValueError(f"x {has}, but had {encoding.data_width} in training")
        if encoding.needs_symmetry and not self.is_symmetric:
            raise ValueError(
                "the run was trained on a graph that lists each edge both ways, but this one does "
                "not; make it undirected, as torch_geometric.transforms.ToUndirected does"
            )
        known = encoding.roles.kinds.split(",") if encoding.roles.kinds else []
        if (known or len(self._kinds) > 1) and not set(map(kind_name, self._kinds)) <= set(known):
            had = f"the kinds {listing(dict.fromkeys(known))}" if known else "one kind"
            raise ValueError(f"the graph has other kinds of node than the run, which knows {had}")

    @cached_property
    def _batch(self) -> np.ndarray:
        if not self.has_batch:
            return np.zeros(sum(self._sizes), dtype=int)
        return np.concatenate([_array(store.batch) for store in self._kinds.values()])

    @property
    def _relation_of_edge(self) -> np.ndarray:
        return np.array([*map(" ".join, self._relations)], dtype=object).repeat(self._counts)

    def _per_graph(self, name: str) -> Tensor | None:
        values = _tensor(self._data, name)
        if values is None or not self.has_batch or not values.numel():
            return None
        count = int(self._batch.max()) + 1
        is_per_node = values.shape[:1] == (self._sizes[0],)
        is_per_edge = values.shape[:1] == (self._counts[0],) and self._counts[0] != count
        if not self.is_hetero and (is_per_node or is_per_edge):
            return None
        if isinstance(self._data, Batch):  # which knows each graph's own rows
            is_even = len(self._data._slice_dict[name].diff().unique()) == 1
        else:
            is_even = values.numel() % count == 0
        return values.reshape(count, -1) if is_even else None

    def _parts(self, of_edges: bool) -> np.ndarray | None:
        """The split from the masks. Without a training mask, the rows in no other mask train."""
        stores, sizes = (self._relations, self._counts) if of_edges else (self._kinds, self._sizes)
        masks = {mask for mask in _MASKS for store in stores.values() if mask in store}
        if not masks:
            return None
        parts = [np.full(size, TRAIN) for size in sizes]
        for of_kind, store in zip(parts, stores.values(), strict=True):
            # A relation without masks stays, or a link run would lose it from its graph.
            if _MASKS[TRAIN] in masks and not (of_edges and masks.isdisjoint(store.keys())):
                of_kind[:] = UNUSED
            for part, mask in enumerate(_MASKS):
                if mask not in store:
                    continue
                if store[mask].shape[:1] != of_kind.shape:
                    rows = f"{len(of_kind)} {'edges' if of_edges else 'nodes'}"
                    raise ValueError(f"{mask} must be true or false for each of {rows}")
                of_kind[_rows(store[mask])[:, 0] != 0] = part  # of several splits, the first
        return np.concatenate(parts)


def plain_roles(has_weights: bool, has_batch: bool, kinds: str | None) -> Roles:
    weight, graph = "weight" if has_weights else None, "graph" if has_batch else None
    return Roles("id", "source", "dest", weight, graph, kinds)


def _with_tensors(data: Data | HeteroData) -> Data | HeteroData:
    """A copy with tensors in place of NumPy's arrays."""
    data = copy(data)
    for store in data.stores:
        for name, value in store.to_dict().items():
            if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
                store[name] = torch.from_numpy(value.copy())
            elif name in _READ and not isinstance(value, Tensor):
                is_array = isinstance(value, np.ndarray)
                kind = f"an array of {value.dtype}" if is_array else type(value)
                raise ValueError(f"{name} must be a tensor or a NumPy array of numbers, got {kind}")
    for store in data.node_stores:
        if "x" in store and len(store.x) != store.num_nodes:
            count = store.num_nodes
            raise ValueError(f"x has {len(store.x)} rows, but the graph has {count} nodes")
    return data


def _of_edges(store: Any) -> dict[str, Any]:
    """A relation as a graph of its own, which both its kinds of node fit in."""
    names = "edge_index", "edge_weight"
    if "edge_index" not in store:
        raise ValueError(f"the relation {store._key} has no edge_index")
    return {name: store.get(name) for name in names} | {"num_nodes": max(store.size())}


def _edges(data: Data) -> tuple[np.ndarray, np.ndarray | None]:
    if data.edge_index is None and "adj_t" not in data:
        return np.empty((2, 0), dtype=int), None
    edge_index, _, weights, _ = checked_tensors(*unpack(data, None, None, None), copy=False)
    # A sparse matrix has values whether or not they mean anything.
    if weights is None or (data.edge_weight is None and (weights == 1).all()):
        return _array(edge_index).astype(int), None
    return _array(edge_index).astype(int), _array(weights).astype(float)


def _features(table: Table, name: str, stores: Mapping[str, Any], sizes: list[int]) -> Values:
    values: Values = {}
    for (owner, store), size, end in zip(stores.items(), sizes, np.cumsum(sizes), strict=True):
        if (tensor := _tensor(store, name)) is None:
            continue
        if tensor.shape[:1] != (size,):
            shape = list(tensor.shape)
            raise ValueError(f"{name} must have a row for each of {size} edges, got {shape}")
        columns = _rows(tensor.float() if name == "x" else tensor).T
        matrix = np.full((len(columns), len(table)), np.nan)
        matrix[:, end - size : end] = columns
        matrix, invalid = as_numbers(matrix, np.isnan(matrix), table.dialect)
        table.reject(invalid.any(0), f"{name} holds an infinite or absurdly large value")
        values |= _numbered(f"{owner} {name}".lstrip(), matrix)
    return values


def _needed(encoder: Encoder, values: Values) -> Values:
    if absent := [column.name for column in encoder.columns if column.name not in values]:
        raise ValueError(f"the run was trained on {listing(absent)}, which the graph lacks")
    needed: dict[str, Any] = {column.name: values[column.name] for column in encoder.columns}
    for column in encoder.columns:
        if isinstance(column, Category) and isinstance(needed[column.name], np.ndarray):
            needed[column.name] = _categories(needed[column.name])
    return needed


def _categories(values: np.ndarray) -> pd.Series:
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    return pd.Series(category_keys(as_text(pd.Series(distinct))).array.take(codes))


def _numbered(name: str, columns: Iterable[np.ndarray]) -> Columns:
    return {f"{name}{place}": column for place, column in enumerate(columns)}


def _stacked(blocks: list[np.ndarray | None], sizes: list[int]) -> np.ndarray:
    width = next(block.shape[1] for block in blocks if block is not None)
    sized = zip(blocks, sizes, strict=True)
    filled = [np.full((size, width), np.nan) if block is None else block for block, size in sized]
    return np.vstack(filled, dtype=float)


def _tensor(store: Any, name: str) -> Tensor | None:
    return value if isinstance(value := getattr(store, name, None), Tensor) else None


def _rows(tensor: Tensor) -> np.ndarray:
    """[rows, ...] -> [rows, width]"""
    return _array(tensor.to_dense().unsqueeze(-1).flatten(1))


def _array(tensor: Tensor) -> np.ndarray:
    dense = tensor.detach().to_dense().cpu()
    return (dense.float() if dense.dtype == torch.bfloat16 else dense).numpy()
