"""The likeliest new links of some nodes, found a bounded number of pairs at a time."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd

from fastdiff.datasets import Split
from fastdiff.tables._encoding import LINK
from fastdiff.tables._new_graph import NewGraph
from fastdiff.tables._new_tables import Describe, NewTables, chosen_rows
from fastdiff.tables._non_links import sides_of
from fastdiff.tables.reading._spelling import counted
from fastdiff.tables.reading._table import as_text

_PAIRS_AT_ONCE = 1 << 17


def top_links(
    tables: NewTables,
    of: Sequence[str],
    top: int,
    log_odds: Callable[[Split], np.ndarray],
    describe: Describe,
) -> pd.DataFrame:
    """Up to `top` rows for each node that `of` names, by default for each on the sources' side."""
    graph = tables.graph
    if graph is None or tables.encoding.level != LINK:
        raise ValueError("--top is for a run trained with --task link")
    if graph.role == "pairs":
        raise ValueError("--top chooses the pairs itself, so it does not go with --pairs")
    if not graph.table.valid_rows.any():
        raise ValueError(f"{graph.table.name} has no valid edge to predict links from")
    candidates, ids, roles = _Candidates(graph), graph.node_ids, graph.network.roles
    chosen = candidates.can_start
    if of:
        names = pd.Series(graph.network.names)
        chosen = chosen_rows([names, as_text(ids)], of, "the graph")
        # Of a user 7 and an item 7, the id alone means the user.
        is_second = ~candidates.can_start & ids.isin(ids[candidates.can_start]) & ~names.isin(of)
        chosen &= ~is_second.to_numpy()

    finished, best, count = [], pd.DataFrame(), 0
    for owners, pairs in candidates.of(np.flatnonzero(chosen)):
        scores, count = log_odds(graph.inputs.of_pairs(pairs)), count + len(owners)
        found = {"owner": owners, "source": pairs[0], "dest": pairs[1], "score": scores}
        best = pd.concat([best, pd.DataFrame(found)[np.isfinite(scores)]])
        best = best.iloc[np.lexsort([-best["score"], best["owner"]])].groupby("owner").head(top)
        is_open = best["owner"] == owners[-1]  # the next chunk may have more of its candidates
        finished.append(best[~is_open])
        best = best[is_open]
    scored = f"{counted(count, 'pair')} of {counted(int(chosen.sum()), 'node')}"
    tables.report.say("candidates", f"{scored}: those that are not linked yet, in either direction")
    if not count:
        raise ValueError("those nodes are linked to every node that they could be linked to")

    best = pd.concat([*finished, best], ignore_index=True)
    pairs = best[["source", "dest"]].to_numpy().T
    parts = np.split(pairs, range(_PAIRS_AT_ONCE, len(best), _PAIRS_AT_ONCE), axis=1)
    answers = pd.concat(
        [describe(graph.inputs.of_pairs(chunk)) for chunk in parts], ignore_index=True
    )
    ends = pd.DataFrame({roles.source: ids.array[pairs[0]], roles.dest: ids.array[pairs[1]]})
    return pd.concat([ends.assign(rank=best.groupby("owner").cumcount() + 1), answers], axis=1)


class _Candidates:
    """Pairs within one graph that are no links, and whose sides or kinds some link joins."""

    def __init__(self, graph: NewGraph) -> None:
        network = graph.network
        self._sides, self._pairs = sides_of(network), graph.inputs.pairs
        self._joins = np.zeros((self._sides.max() + 1,) * 2, dtype=bool)
        self._joins[*self._sides[network.ends[:, network.usable]]] = True
        if not network.kinds and self._sides.any():  # a few odd rows do not merge two sides
            np.fill_diagonal(self._joins, False)
        self.can_start = self._joins[self._sides].any(1)
        batch = np.zeros(network.size, dtype=int) if network.batch is None else network.batch
        self._firsts = np.searchsorted(batch, batch)  # a graph's nodes are numbered in a row
        self._sizes = np.bincount(batch)[batch]

    def of(self, nodes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Chunk by chunk, the node that each pair is for, and the pairs, directed as edges are."""
        starts = np.append(0, self._sizes[nodes].cumsum())
        for first in range(0, starts[-1], _PAIRS_AT_ONCE):
            numbers = np.arange(first, min(first + _PAIRS_AT_ONCE, starts[-1]))
            places = np.searchsorted(starts, numbers, side="right") - 1
            owners = nodes[places]
            pairs = np.stack([owners, self._firsts[owners] + numbers - starts[places]])
            pairs = np.where(self._joins[*self._sides[pairs]], pairs, pairs[::-1])
            fits = self._joins[*self._sides[pairs]] & (pairs[0] != pairs[1])
            if (fits := fits & ~self._pairs.are_joined(*pairs)).any():
                yield owners[fits], pairs[:, fits]
