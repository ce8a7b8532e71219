"""What is behind a prediction, found by predicting again without it.

That asks nothing of the model but its answers, so it holds for a blend with trees as it does for
one network. Effects need not add up to the prediction.
"""

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from fastdiff.chem import canonical_smiles, deletions, featurize_chunks
from fastdiff.datasets import Split
from fastdiff.tables._answers import rounded
from fastdiff.tables._encoding import GRAPH
from fastdiff.tables._features import Category, Encoder, Number
from fastdiff.tables._list_features import WORDS
from fastdiff.tables._molecules import molecule_view
from fastdiff.tables._new_graph import Contents, NewGraph
from fastdiff.tables._new_tables import NewTables, chosen_rows
from fastdiff.tables._targets import Target
from fastdiff.tables.reading._smiles_column import read_smiles_column, reject_smiles
from fastdiff.tables.reading._spelling import counted
from fastdiff.tables.reading._table import TEXT, as_text

_EACH_UP_TO, _FIRST_GROUPS = 64, 16  # of more candidates, only the strongest groups are looked into
_MOST_ROWS = 20  # rows that get neighbours without `of`: each costs a prediction
_LONGEST_SMILES = 1000
_COLUMNS = ("row", "explains", "prediction", "kind", "name", "value", "effect")


@dataclass(frozen=True)
class _Feature:
    """Some columns of the encoded features, and what a typical training row has there."""

    name: str
    columns: slice
    typical: np.ndarray
    of_edges: bool


def explain(
    tables: NewTables,
    of: Sequence[str],
    top: int,
    outputs_of: Callable[[Split], Tensor],
) -> pd.DataFrame:
    """The `top` causes of each kind, for each target of the rows that `of` names, or of all.

    `outputs_of` gives the run's probabilities and values, and then each target's predicted class.
    """
    table, causes = tables.table, _Attributions(tables.encoding.targets, top)
    wanted = np.ones(len(table), dtype=bool)
    if of:
        keys = tables.keys[-1 if tables.graph is None else -len(tables.graph.ends) :]
        wanted = chosen_rows([table.text(key) for key in keys], of, table.name)
    if tables.graph is None:
        _of_molecules(tables, wanted, outputs_of, causes)
    elif (wanted & table.valid_rows).any():
        _of_graph(tables, tables.graph, wanted & table.valid_rows, outputs_of, causes, bool(of))
    if table.problems:
        tables.report.say("not scored", table.describe_problems())
    if not (wanted & table.valid_rows).any():
        raise ValueError(f"{table.name} has no valid row to explain")
    frame = causes.frame()
    keys = table.frame[tables.keys].iloc[frame.pop("row")].reset_index(drop=True)
    keys = keys.rename(columns={name: f"{name}_input" for name in frame})
    return pd.concat([keys, frame], axis=1)


class _Attributions:
    """Collects what moves a regression's value, or the probability of the predicted class."""

    def __init__(self, targets: Sequence[Target], top: int) -> None:
        self.top = top
        self._frames: list[pd.DataFrame] = []
        self._scales = np.array([target.scale for target in targets])
        self._starts = np.cumsum([0, *(target.width for target in targets[:-1])])
        self._names = np.array(
            [
                f"{target.name}_{suffix}"
                for target in targets
                for suffix in [f"prob_{label}" for label in target.classes or ()] or ["pred"]
            ]
        )
        self.width = len(self._names) + len(targets)

    def start(self, rows: np.ndarray, outputs: Tensor) -> None:
        """With the table's rows that are explained, and their outputs [rows, width]."""
        self._places = outputs[:, len(self._names) :].nan_to_num().long().numpy() + self._starts
        self._rows = rows
        self._whole = np.take_along_axis(outputs.numpy(), self._places, 1)

    def effects(self, outputs: Tensor, places: Any = slice(None)) -> np.ndarray:
        """[places, targets], in deviations: how far these outputs fall short of the rows' own."""
        without = np.take_along_axis(outputs.numpy(), self._places[places], 1)
        return np.nan_to_num(self._whole[places] - without) / self._scales

    def add(
        self,
        kind: str,
        places: np.ndarray,
        names: ArrayLike,
        values: ArrayLike,
        effects: np.ndarray,
    ) -> None:
        """An entry for each cause, with the place of its row. `effects` are [causes, targets]."""
        for target, scale in enumerate(self._scales):
            of_target = effects[:, target]
            order = np.lexsort([-abs(of_target), places])
            ranks = np.arange(len(order)) - np.searchsorted(places[order], places[order])
            kept = order[ranks < self.top]
            kept = kept[of_target[kept] != 0]
            at = places[kept]
            columns = [self._rows[at], self._names[self._places[at, target]]]
            columns += [rounded(self._whole[at, target], scale), kind]
            columns += [np.asarray(texts, dtype=object)[kept] for texts in (names, values)]
            # By significant digits, since little moves a probability that is nearly 1.
            columns.append(np.array([float(f"{effect:.5g}") for effect in of_target[kept] * scale]))
            self._frames.append(pd.DataFrame(dict(zip(_COLUMNS, columns, strict=True))))

    def frame(self) -> pd.DataFrame:
        frame = pd.concat(self._frames) if self._frames else pd.DataFrame(columns=_COLUMNS)
        texts = dict.fromkeys(["explains", "kind", "name", "value"], TEXT)
        return frame.astype(texts).sort_values("row", kind="stable", ignore_index=True)


def _of_graph(
    tables: NewTables,
    graph: NewGraph,
    wanted: np.ndarray,
    outputs_of: Callable[[Split], Tensor],
    causes: _Attributions,
    are_named: bool,
) -> None:
    rows = graph.distinct(np.flatnonzero(wanted))
    contents, encoding = graph.contents, graph.encoding

    def outputs(chosen: np.ndarray, changed: Contents | None = None) -> Tensor:
        found = torch.empty(len(chosen), causes.width).double()
        mask = np.bincount(chosen, minlength=len(wanted)) > 0
        for split, some, places in graph.views(mask, changed):
            output = outputs_of(split)
            found[np.searchsorted(chosen, some)] = output if places is None else output[places]
        return found

    def without_features(group: Sequence[_Feature]) -> Tensor:
        x, edge_x = _typical(contents.x, group, False), _typical(contents.edge_x, group, True)
        return outputs(rows, Contents(x, edge_x))

    causes.start(rows, outputs(rows))
    features = [
        *_features(encoding.node_features, encoding.profile["nodes"], False),
        *_features(encoding.edge_features, encoding.profile["edges"], True),
    ]
    _add_features(tables, rows, features, without_features, causes)
    kind = "node" if encoding.level == GRAPH else "neighbour"
    if len(rows) > _MOST_ROWS and not are_named:
        reason = f"each costs a prediction, and there are {counted(len(rows), 'row')}"
        if not features:
            raise ValueError(f"only {kind}s explain this run, but {reason}; name some with --of")
        tables.report.say("left out", f"the {kind}s, as {reason}; name some with --of")
        return
    ids = as_text(pd.Series(graph.network.names) if graph.network.kinds else graph.node_ids)
    ids = ids.to_numpy(dtype=object)
    for place, row in enumerate(rows):
        nodes, without = _surroundings(graph, row)

        def effects(group: slice) -> np.ndarray:
            return causes.effects(outputs(np.array([row]), without(nodes[group])), [place])  # noqa: B023

        if found := _strongest(len(nodes), effects, causes.top):
            places, blank = np.full(len(found), place), [""] * len(found)
            causes.add(kind, places, ids[nodes[[*found]]], blank, np.vstack([*found.values()]))


def _surroundings(graph: NewGraph, row: int) -> tuple[np.ndarray, Callable[[np.ndarray], Contents]]:
    """The nodes of a row's graph or the neighbours of its ends, and how to do without some."""
    network, contents, ends = graph.network, graph.contents, graph.ends[:, row]
    if graph.encoding.level == GRAPH:
        every = np.arange(network.size)
        nodes = every[network.batch == graph.graph_of_row[row]]
        nodes = nodes if len(nodes) > 1 else nodes[:0]
        return nodes, lambda some: replace(contents, nodes=~np.isin(every, some))
    is_own = np.isin(network.ends, ends)
    touches = network.usable & (is_own[0] != is_own[1])
    others = np.where(is_own[0], network.ends[1], network.ends[0])
    return (
        np.unique(others[touches]),
        lambda some: replace(contents, edges=~(touches & np.isin(others, some))),
    )


def _of_molecules(
    tables: NewTables,
    wanted: np.ndarray,
    outputs_of: Callable[[Split], Tensor],
    causes: _Attributions,
) -> None:
    table, encoding, (column,) = tables.table, tables.encoding, tables.keys
    encoder, texts = encoding.node_features, read_smiles_column(table, column)
    x = encoder.encode(encoder.read(table), len(table))
    too_long = f"has over {_LONGEST_SMILES:,} characters, too many atoms to try one by one"
    table.reject(wanted & (table.text(column).str.len() > _LONGEST_SMILES), too_long, column)
    rows = np.flatnonzero(wanted & table.valid_rows)
    spelled = canonical_smiles([texts[row] for row in rows], standardizes=encoding.standardizes)
    is_valid = np.array([*map(bool, spelled)], dtype=bool)
    reject_smiles(table, column, texts, rows[~is_valid])
    rows, parents = rows[is_valid], [*filter(None, spelled)]
    if not parents:
        return

    def outputs(smiles: Sequence[str], columns: np.ndarray) -> Tensor:
        """With NaN for those that are no molecules."""
        found, start = torch.full((len(smiles), causes.width), torch.nan).double(), 0
        for molecules in featurize_chunks(smiles, "canonical", encoding.describes):
            valid, start = start + np.flatnonzero(molecules.valid), start + len(molecules.valid)
            if len(valid):
                found[valid] = outputs_of(molecule_view(molecules, columns[valid], encoding))
        return found

    x = x[rows]
    causes.start(rows, outputs(parents, x))
    features = [*_features(encoder, encoding.profile.get("columns", {}), False)]
    _add_features(tables, rows, features, lambda g: outputs(parents, _typical(x, g, False)), causes)
    atoms = [deletions(texts[row], parent) for row, parent in zip(rows, parents, strict=True)]
    places = np.arange(len(rows)).repeat([*map(len, atoms)])
    names, marked, rests = zip(*chain(*atoms), strict=True)
    causes.add("atom", places, names, marked, causes.effects(outputs(rests, x[places]), places))


def _add_features(
    tables: NewTables,
    rows: np.ndarray,
    features: Sequence[_Feature],
    without: Callable[[Sequence[_Feature]], Tensor],
    causes: _Attributions,
) -> None:
    """A feature is made typical in all rows at once, so one prediction serves them all."""
    wanted = max(causes.top, min(len(rows) * causes.top, _EACH_UP_TO // 2))
    found = _strongest(len(features), lambda span: causes.effects(without(features[span])), wanted)
    if len(found) < len(features):
        tried = f"{len(found):,} of {counted(len(features), 'feature')} tried alone"
        tables.report.say("features", f"{tried}: those of the groups that moved these rows most")
    if found:
        table, names = tables.table, [features[place].name for place in found]
        columns = [None if tables.encoding.level == GRAPH else table.find(name) for name in names]
        cells = [as_text(table.frame[c].iloc[rows]) if c else [""] * len(rows) for c in columns]
        places = np.tile(np.arange(len(rows)), len(found))
        names_of_causes = np.array(names, dtype=object).repeat(len(rows))
        values = np.concatenate([np.asarray(texts, dtype=object) for texts in cells])
        causes.add("feature", places, names_of_causes, values, np.vstack([*found.values()]))


def _strongest(
    count: int, effects_of: Callable[[slice], np.ndarray], wanted: int
) -> dict[int, np.ndarray]:
    """The effects of single candidates: of all if they are few, and else of twice the `wanted`.

    Each of those is found from the group with the largest effect, by keeping its stronger half
    until one candidate is left. The weaker halves stay among the groups.
    """
    if count <= max(_EACH_UP_TO, 2 * wanted):
        return {place: effects_of(slice(place, place + 1)) for place in range(count)}

    def divided(start: int, stop: int, parts: int) -> list[tuple[float, int, int, np.ndarray]]:
        bounds = [*pairwise(np.linspace(start, stop, parts + 1).astype(int).tolist())]
        effects = [effects_of(slice(*span)) for span in bounds]
        return sorted(
            (-np.square(e).sum(), *span, e) for span, e in zip(bounds, effects, strict=True)
        )

    found, groups = {}, divided(0, count, _FIRST_GROUPS)
    for _ in range(2 * wanted):
        _, start, stop, effects = heapq.heappop(groups)
        while stop - start > 1:
            (_, start, stop, effects), weaker = divided(start, stop, 2)
            heapq.heappush(groups, weaker)
        found[start] = effects
    return found


def _features(encoder: Encoder, profile: dict[str, Any], of_edges: bool) -> Iterator[_Feature]:
    """Typical is a number's median, the commonest category, and a token's or a text's absence."""
    start = 0
    for column in encoder.columns:
        typical, names = np.zeros(column.width, dtype=np.float32), [column.name]
        if isinstance(column, Number):
            column.encode(np.array([column.fill]), typical[None])
        elif isinstance(column, Category):
            typical[np.argmax(profile[column.name]["shares"][1:])] = 1
        elif column.kind != WORDS:  # whose terms are only hashes
            names = [f"{column.name}: {term}" for term in column.terms]
        for name, values in zip(names, np.split(typical, len(names)), strict=True):
            yield _Feature(name, slice(start, start + len(values)), values, of_edges)
            start += len(values)


def _typical(x: np.ndarray, features: Sequence[_Feature], of_edges: bool) -> np.ndarray:
    chosen = [feature for feature in features if feature.of_edges == of_edges]
    x = x.copy() if chosen else x
    for feature in chosen:
        x[:, feature.columns] = feature.typical
    return x
