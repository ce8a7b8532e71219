"""A nodes table and an edges table joined into one numbered graph.

Nodes are numbered in the order of their ids and edges are sorted, so the order of the rows in the
files changes nothing that is computed from them.
"""

from copy import copy
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from fastdiff.tables.reading._lost_digits import check_digits, check_unmatched
from fastdiff.tables.reading._numbers import read_numbers
from fastdiff.tables.reading._roles import Roles
from fastdiff.tables.reading._spelling import (
    category_keys,
    fullmatch,
    listing,
    natural_order,
    normalized,
    positions,
    whole_numbers,
)
from fastdiff.tables.reading._table import TEXT, Table, as_text

ABSENT = -1
_FEW_ROWS = 10
_EXACT_DIGITS = 15
_TOTALS = ("total", "totals", "grand total", "sum", "average", "mean")


class Network:
    """With `keep_unlisted`, an end that the nodes table lacks is a node; else its edge dangles.

    The ids of a kind of node start with its name, and a kind without a table is always kept.
    `node_of_row` and `ends` [2, rows] give the nodes of each row of the tables, or `ABSENT`.
    """

    def __init__(
        self, nodes: Table | None, edges: Table, roles: Roles, directed: bool, keep_unlisted: bool
    ) -> None:
        self.nodes, self.edges, self.roles, self.directed = nodes, edges, roles, directed
        if directed and edges.directed is False:
            raise ValueError(f"the run needs directed edges, but {edges.name} is undirected")
        listed = _Cells(nodes, roles.id) if nodes is not None else None
        ends = [_Cells(edges, roles.source), _Cells(edges, roles.dest)]
        # 7.0 and a full-width 7 are 7, unless the nodes table has both.
        self._merge = (
            not listed or listed.spelled(True).nunique() == listed.spelled(False).nunique()
        )
        self.kinds = sorted(set(roles.kinds.split(","))) if roles.kinds else []
        self.unlisted_kinds = set(self.kinds) - set(listed.kinds if listed and self.kinds else ())
        sources = [self._spelled(listed)] if listed else []
        if keep_unlisted or not listed:
            sources += map(self._spelled, ends)
        elif self.unlisted_kinds:
            sources += [self._spelled(e)[e.kinds.isin(self.unlisted_kinds)] for e in ends]
        self.ids = natural_order(pd.concat(sources))
        if listed:
            _check_same_start(edges, listed.texts, ends)
            for cells in ends:
                long = cells.texts[cells.texts.str.len() > _EXACT_DIGITS]
                check_unmatched(edges, long[positions(long, listed.texts) < 0], listed.texts)
        self._graphs: pd.Index | None = None
        self._graph_of_id: np.ndarray | None = None
        if roles.graph:
            self._find_graphs(roles.graph, listed)

        row_keys = np.empty(0, dtype=np.int64)
        if nodes is not None and listed:
            _reject_units_and_totals(nodes, listed, ends)
            row_keys = np.where(listed.blank, ABSENT, self._keys_of(nodes, listed))
        end_keys = np.stack([self._keys_of(edges, cells) for cells in ends])
        end_keys[:, (ends[0].blank | ends[1].blank)] = ABSENT
        keys = np.append(row_keys, pd.unique(end_keys.ravel()) if len(sources) > 1 else [ABSENT])
        self._keys = pd.Index(np.unique(keys[keys != ABSENT]))
        self.size = len(self._keys)
        self.node_of_row = self._keys.get_indexer(row_keys)
        self.ends = self._keys.get_indexer(end_keys.ravel()).reshape(2, -1)
        self.batch = None if self._graphs is None else self._keys.to_numpy() // len(self.ids)
        self.reject_between_graphs(edges, self.ends)
        self.weights = self._read_weights()
        self.dangling = (self.ends == ABSENT).any(0) & edges.valid_rows
        self.usable = ~self.dangling & edges.valid_rows  # the rows that are edges of the graph
        self._check_match()

    def as_directed(self) -> Self:
        other = copy(self)
        for name, member in vars(Network).items():
            if isinstance(member, cached_property):
                vars(other).pop(name, None)
        other.directed = True
        return other

    @cached_property
    def names(self) -> pd.Index:
        """Each node's id, after its graph's if there are many."""
        ids = self.ids[self._keys.to_numpy() % len(self.ids)]
        return ids if self._graphs is None else self._graphs[self.batch] + "/" + ids

    @cached_property
    def kind_of_node(self) -> np.ndarray:
        """Its place among `kinds`, or -1."""
        if not self.kinds:
            return np.full(self.size, ABSENT)
        of_ids = positions(
            pd.Series(self.ids).str.replace("(?s):.*", "", regex=True), pd.Index(self.kinds)
        )
        return of_ids[self._keys.to_numpy() % len(self.ids)]

    @cached_property
    def links(self) -> np.ndarray:
        """The distinct edges [2, L] in order, undirected ones from their lower end."""
        keys = np.sort(self._pair_keys(self.ends)[self.usable])
        return np.stack(np.divmod(keys[np.diff(keys, prepend=ABSENT) > 0], max(self.size, 1)))

    @cached_property
    def link_of_row(self) -> np.ndarray:
        found, keys = np.full(len(self.edges), ABSENT), self._pair_keys(self.ends)[self.usable]
        found[self.usable] = np.unique(keys, return_inverse=True)[1]
        return found

    @cached_property
    def pair_of_link(self) -> np.ndarray:
        """A number for each link, which u -> v shares with v -> u."""
        links = np.arange(self.links.shape[1])
        if not self.directed:
            return links
        reverse = self.link_of(self.links[::-1])
        return np.where(reverse == ABSENT, links, np.minimum(links, reverse))

    @cached_property
    def pair_of_row(self) -> np.ndarray:
        return np.append(self.pair_of_link, ABSENT)[self.link_of_row]

    def link_between(self, ends: np.ndarray) -> np.ndarray:
        """As `link_of`, but a link in the other direction will do."""
        return np.maximum(self.link_of(ends), self.link_of(ends[::-1]))

    def link_of(self, ends: np.ndarray) -> np.ndarray:
        """The place of each pair [2, P] among `links`, or `ABSENT`."""
        keys, wanted = self._link_keys, self._pair_keys(ends)
        place = np.searchsorted(keys, wanted)
        return np.where(np.append(keys, ABSENT)[place] == wanted, place, ABSENT)

    @cached_property
    def _link_keys(self) -> np.ndarray:
        return self._pair_keys(self.links)

    def _pair_keys(self, ends: np.ndarray) -> np.ndarray:
        first, second = ends if self.directed else (np.minimum(*ends), np.maximum(*ends))
        return first * self.size + second

    def edge_index(self, rows: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray | None]:
        """The graph of the rows in a mask, with its weights.

        Repeats are one edge. Their weights add up, but an edge listed both ways has the larger.
        """
        pairs, weights = self.links, None
        rows = self.usable if rows is None else rows & self.usable
        if self.weights is not None or rows.sum() < self.usable.sum():
            link, count = self.link_of_row[rows], pairs.shape[1]
            present = np.bincount(link, minlength=count) > 0
            pairs = pairs[:, present]
            if self.weights is not None:
                slots = 2 * link + (self.ends[0] > self.ends[1])[rows]
                sums = np.bincount(slots, self.weights[rows], 2 * count)
                weights = sums.reshape(-1, 2).max(1)[present]
        if self.directed:
            return pairs, weights
        proper = pairs[0] != pairs[1]
        both = np.concatenate([pairs, pairs[::-1, proper]], axis=1)
        return both, None if weights is None else np.append(weights, weights[proper])

    def edge_means(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """For each edge of `edge_index(rows)`, the mean of its rows' `values` [rows, W]."""
        links, of_row = np.unique(self.link_of_row[rows], return_inverse=True)
        shares = 1 / np.bincount(of_row)[of_row].astype(np.float32)
        means = (
            csr_array((shares, (of_row, np.flatnonzero(rows))), (len(links), len(rows))) @ values
        )
        if self.directed:
            return means
        return np.concatenate([means, means[np.not_equal(*self.links[:, links])]])

    def locate(self, table: Table, source: str, dest: str) -> np.ndarray:
        """The ends [2, rows] of another table of pairs."""
        keys = [self._keys_of(table, _Cells(table, column)) for column in (source, dest)]
        ends = np.stack([self._keys.get_indexer(key) for key in keys])
        self.reject_between_graphs(table, ends)
        return ends

    def reject_between_graphs(self, table: Table, ends: np.ndarray) -> None:
        if self.batch is not None and self.size:
            crosses = (ends != ABSENT).all(0) & (self.batch[ends[0]] != self.batch[ends[1]])
            table.reject(crosses, f"joins two graphs of {self.roles.graph}")

    def _spelled(self, cells: "_Cells") -> pd.Series:
        return cells.spelled(self._merge)

    def _codes(self, cells: "_Cells", among: pd.Index) -> np.ndarray:
        return np.where(cells.blank, ABSENT, positions(self._spelled(cells), among)[cells.codes])

    def _graph_codes(self, cells: "_Cells", graphs: pd.Index) -> np.ndarray:
        """Numbers the graphs, ignoring letter case unless only that tells two of them apart."""
        if not (keys := category_keys(pd.Series(graphs))).is_unique:
            return self._codes(cells, graphs)
        codes = positions(category_keys(self._spelled(cells)), keys)
        return np.where(cells.blank, ABSENT, codes[cells.codes])

    def _find_graphs(self, name: str, listed: "_Cells | None") -> None:
        table = self.edges if self.nodes is None else self.nodes
        cells = _Cells(table, table.require(name, "--graph"))
        self._graphs = natural_order(self._spelled(cells))
        if listed:
            ids, graphs = self._codes(listed, self.ids), self._codes(cells, self._graphs)
            known = (ids != ABSENT) & (graphs != ABSENT)
            graph_of_id = np.full(len(self.ids), ABSENT)
            graph_of_id[ids[known]] = graphs[known]
            if (graph_of_id[ids[known]] == graphs[known]).all():
                self._graph_of_id = graph_of_id

    def _keys_of(self, table: Table, cells: "_Cells") -> np.ndarray:
        """A number for each row's id and graph together."""
        ids = self._codes(cells, self.ids)
        if self._graphs is None:
            return ids
        if column := table.find(str(self.roles.graph)):
            graphs = self._graph_codes(_Cells(table, column), self._graphs)
        elif self._graph_of_id is not None:
            graphs = self._graph_of_id[ids]
        else:
            raise table.lacks([str(self.roles.graph)], "--graph, needed as ids repeat among graphs")
        return np.where((ids == ABSENT) | (graphs == ABSENT), ABSENT, graphs * len(self.ids) + ids)

    def _read_weights(self) -> np.ndarray | None:
        if self.roles.weight is None:
            return None
        column = self.edges.require(self.roles.weight, "--weight")
        weights = read_numbers(self.edges, column).values
        reason = "is not a weight, a number of 0 or more (see --weight and --ignore)"
        self.edges.reject(~(weights >= 0), reason, column)
        return weights

    def _check_match(self) -> None:
        """Tables that share no id are a mistake of columns or of files."""
        ends = self.ends[:, self.edges.valid_rows]
        is_listed = np.isin(np.append(np.arange(self.size), ABSENT - 1), self.node_of_row)
        if self.nodes is not None and len(self.nodes) and ends.size and not is_listed[ends].any():
            examples = self.edges.text(str(self.roles.source)).head(3)
            raise ValueError(
                f"no id of {self.edges.name} (such as {listing(map(repr, examples))}) is in column "
                f"{self.roles.id!r} of {self.nodes.name}; see --id, --source and --dest"
            )


class NumberedNetwork(Network):
    """A network whose `ends` are rows of `nodes` already, so no id is read.

    `kinds` has the number of rows of each kind of node, in their order.
    """

    nodes: Table

    def __init__(
        self,
        nodes: Table,
        edges: Table,
        roles: Roles,
        directed: bool,
        ends: np.ndarray,
        kinds: dict[str, int],
    ) -> None:
        self.nodes, self.edges, self.roles, self.directed = nodes, edges, roles, directed
        self.size, self.ends, self.node_of_row = len(nodes), ends, np.arange(len(nodes))
        self.kinds = sorted(set(roles.kinds.split(","))) if roles.kinds else []
        self.unlisted_kinds, self._sizes = set(), kinds
        self._keys, self._graphs, self._merge = pd.RangeIndex(self.size), None, True
        self.batch = pd.factorize(nodes.frame[roles.graph], sort=True)[0] if roles.graph else None
        self.reject_between_graphs(edges, ends)
        self.weights = self._read_weights()
        self.dangling, self.usable = np.zeros(len(edges), dtype=bool), edges.valid_rows

    @cached_property
    def ids(self) -> pd.Index:
        ids = pd.Index(self.nodes.text(str(self.roles.id)))
        return pd.Index(self.kinds, TEXT)[self.kind_of_node] + ":" + ids if self.kinds else ids

    @cached_property
    def names(self) -> pd.Index:
        graph = self.roles.graph
        return pd.Index(self.nodes.text(graph)) + "/" + self.ids if graph else self.ids

    @cached_property
    def kind_of_node(self) -> np.ndarray:
        return pd.Index(self.kinds).get_indexer([*self._sizes]).repeat([*self._sizes.values()])


class _Cells:
    """A column of ids as its distinct texts and a code per row. A blank is the row's problem."""

    def __init__(self, table: Table, column: str | None) -> None:
        self.codes, found = pd.factorize(table.frame[column], use_na_sentinel=False)
        distinct, kinds = pd.Series(found), table.kinds.get(str(column), "")
        if isinstance(kinds, np.ndarray):
            of_rows, names = pd.factorize(kinds)
            self.codes, pairs = pd.factorize(self.codes * len(names) + of_rows)
            distinct, kinds = distinct.take(pairs // len(names)), names[pairs % len(names)]
            distinct = distinct.reset_index(drop=True)
        self.texts = normalized(as_text(distinct), "NFC")
        self.kinds, self._has_kinds = pd.Series(kinds, distinct.index, TEXT), column in table.kinds
        check_digits(table, str(column), distinct, self.texts)
        self.blank = (self.texts == "").to_numpy()[self.codes]
        table.reject(self.blank, f"{column} is blank")

    def spelled(self, is_normalized: bool) -> pd.Series:
        texts = self._plain if is_normalized else self.texts
        return self.kinds + ":" + texts if self._has_kinds else texts

    @cached_property
    def _plain(self) -> pd.Series:
        return whole_numbers(normalized(self.texts, "NFKC"))


def _check_same_start(edges: Table, listed: pd.Series, ends: list[_Cells]) -> None:
    """Refuses ids that are off by one: most edges would find two nodes, but the wrong ones."""
    count = len(listed)
    has = [(listed == str(number)).any() for number in (0, count)]
    uses = [any((end.texts == str(number)).any() for end in ends) for number in (0, count)]
    if count > _FEW_ROWS and has[0] != has[1] and uses == has[::-1] and not edges.kinds:
        numbers = pd.to_numeric(pd.concat([listed, *(end.texts for end in ends)]), errors="coerce")
        if numbers.between(0, count).all():
            raise ValueError(
                f"{edges.name} seems to count the nodes from {int(has[0])}, but their ids count "
                f"from {int(has[1])}; renumber one of them, or add the node that is missing"
            )


def _reject_units_and_totals(nodes: Table, listed: _Cells, ends: list[_Cells]) -> None:
    """Rejects a row of units under the header, and a row of totals at the end."""
    if not len(nodes):
        return
    first, last = (listed.texts[listed.codes[row]] for row in (0, -1))
    is_word = ~fullmatch(listed.texts, r"[-+.\deE]*")
    found = {}
    if len(nodes) > _FEW_ROWS and is_word[listed.codes[0]] and is_word.sum() == 1:
        found[0] = first, "is text, but the other ids are numbers"
    if last.lower().rstrip(":") in _TOTALS:
        found[len(nodes) - 1] = last, "looks like a row of totals, not a node"
    for row, (text, reason) in found.items():
        if not any((end.texts == text).any() for end in ends):
            listed.blank[row] = True
            nodes.problems[row] = f"{text!r} {reason}"
