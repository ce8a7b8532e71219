"""New tables, with what a run says of their rows."""

import io
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fastdiff._options import ReadingOptions, require_known
from fastdiff.chem import canonical_smiles
from fastdiff.datasets import Split
from fastdiff.tables._encoding import EDGE, GRAPH, LINK, MOLECULE, Encoding
from fastdiff.tables._molecules import read_molecule_table, score_molecules
from fastdiff.tables._new_graph import NewGraph, read_labels
from fastdiff.tables._options import Options
from fastdiff.tables._pyg import PygGraph, as_data
from fastdiff.tables._report import Report
from fastdiff.tables._training_tables import LABEL_NAMES
from fastdiff.tables._write import csv_bytes, write_table
from fastdiff.tables.reading._assay import read_measurements
from fastdiff.tables.reading._numbers import read_numbers
from fastdiff.tables.reading._spelling import counted, listing, normalized, whole_numbers
from fastdiff.tables.reading._split_columns import PARTS, TRAIN
from fastdiff.tables.reading._table import TEXT, Table

ERROR = "error"

# A row for each of a split's rows that has an answer, indexed by its place. None gives no rows.
Describe = Callable[[Split | None], pd.DataFrame]


class NewTables:
    """`inputs` are nodes, edges, molecules and pairs.

    `table` has the rows that are predicted, and `keys` are its columns that say which row is which.
    """

    def __init__(
        self,
        inputs: Mapping[str, Any],
        keywords: Mapping[str, Any],
        encoding: Encoding,
        report: Report,
    ) -> None:
        if keywords.get("missing") is None:
            keywords = {**keywords, "missing": encoding.missing}
        options, sources = Options.parse(keywords, ReadingOptions), dict(inputs)
        molecules = sources.pop("molecules")
        if (encoding.level == MOLECULE) != (molecules is not None) or (
            molecules is not None and any(source is not None for source in sources.values())
        ):
            kind = "--molecules" if encoding.level == MOLECULE else "--nodes and --edges"
            raise ValueError(f"the run was trained with {kind}; pass the same kind of input")
        self.encoding, self.report, self.graph = encoding, report, None
        self._of_graphs = encoding.level == GRAPH

        data = as_data(sources["nodes"], sources["edges"])
        self._is_pyg = data is not None
        if data is not None:
            sources["nodes"] = PygGraph(data)
        if molecules is not None:
            self.table, column = read_molecule_table(molecules, options, encoding, report)
            self.keys, given = [column], molecules
        else:
            self.graph = NewGraph(sources, options, encoding, report)
            self.table, self.keys = self.graph.table, self.graph.keys
            given = sources[self.graph.role]

        # A DataFrame keeps its index, unless it was a matrix or was joined to another table.
        table = self.table
        is_own = isinstance(given, pd.DataFrame) and len(given) == len(table)
        is_own = is_own and table.origins is None and not table.is_matrix
        self._shown: pd.DataFrame = given if is_own else table.frame

    def collect(self, describe: Describe) -> pd.DataFrame:
        """The descriptions of the rows that have one, indexed by row. The others get a problem."""
        frames = [describe(None)]

        def add(split: Split, rows: np.ndarray, places: np.ndarray | None = None) -> None:
            frame, places = describe(split), np.arange(len(rows)) if places is None else places
            has_one = np.isin(places, frame.index)
            frames.append(frame.loc[places[has_one]].set_axis(rows[has_one]))

        if self.graph is None:
            score_molecules(self.table, self.keys[0], self.encoding, add, self.report)
        else:
            for view in self.graph.views(self.table.valid_rows):
                add(*view)
        found = pd.concat(frames[1:] or frames).sort_index()
        is_missing = ~np.isin(np.arange(len(self.table)), found.index)
        self.table.reject(is_missing & self.table.valid_rows, "the model's output is not finite")
        if self.table.problems:
            self.report.say("not scored", self.table.describe_problems())
        return found

    def predictions(self, describe: Describe, out: Path | None) -> pd.DataFrame:
        """The input's rows and columns, then the descriptions and `error`."""
        table, shown = self.table, self._shown
        columns = self.collect(describe).reindex(range(len(table)))
        columns[ERROR] = pd.Series(table.problems, dtype=TEXT).reindex(columns.index, fill_value="")
        frame = _joined(shown, columns, self.report)
        if self._is_pyg and self._of_graphs:
            frame = frame.drop(columns="id").drop_duplicates("graph").reset_index(drop=True)
        done = f"{counted(len(table) - len(table.problems), 'row')} of {len(table):,}"
        if out is not None:
            has_ids = len(table.columns) > len(shown.columns) + table.added and not self._is_pyg
            write_table(frame.reset_index() if has_ids else frame, out)
        self.report.say("predicted", done if out is None else f"{done}, written to {out}")
        return frame

    def embeddings(self, describe: Describe) -> pd.DataFrame:
        """A row per node, graph or molecule, with its keys. A run on pairs embeds their nodes."""
        if self.graph and self.encoding.level in (EDGE, LINK):
            network = self.graph.network
            ids = pd.DataFrame({network.roles.id or "id": self.graph.node_ids})
            if network.kinds:  # whose ids may be the same
                kinds = np.array(network.kinds)[network.kind_of_node]
                ids.insert(0, "kind", kinds, allow_duplicates=True)
            return _joined(ids, describe(self.graph.of_all_nodes()), self.report)
        if (found := self.collect(describe)).empty:
            raise ValueError(f"{self.table.name} has no valid row to embed")
        columns = found.reindex(range(len(self.table)))
        frame = _joined(self.table.frame[self.keys], columns, self.report)
        if self.graph and self._of_graphs:
            firsts = self.graph.distinct(found.index.to_numpy())
            return frame.iloc[firsts].reset_index(drop=True)
        return frame.set_axis(self._shown.index)

    def labelled(
        self, describe: Describe, part: str | None, parts: bytes | None
    ) -> list[tuple[pd.DataFrame, Tensor]]:
        """The descriptions and labels of rows that have both. `parts` is the run's split.csv."""
        if part is not None:
            require_known("part of the run's split", part, PARTS)
        y, split = self._labels(), None if parts is None else _texts(parts)
        of_rows = self._parts(split, self.table, self.keys)
        if self.graph and self.table.valid_rows.any():
            if part is not None:
                self._hide_held_out(self.graph, part, split, of_rows)
            if self.encoding.level == LINK:
                self.graph.score_like_links((y[:, 0] == 1) & self.table.valid_rows)
        frame = self.collect(describe)
        is_wanted = ~np.isnan(y[:, : len(self.encoding.targets)]).all(1)
        if part is not None:
            is_wanted &= of_rows == part
        rows = frame.index[is_wanted[frame.index]].to_numpy()
        rows = self.graph.distinct(rows) if self.graph else rows
        if not len(rows):
            among = f" in the run's {part} part" if part else ""
            raise ValueError(f"{self.table.name} has no valid row with a label{among}")
        self.report.say("evaluated", counted(len(rows), "graph" if self._of_graphs else "row"))
        if part is None and (trained := int((of_rows[rows] == "train").sum())):
            self.report.say(
                "warning",
                f"{trained:,} of them have the {listing(self.keys)} of a training row; if they are "
                "those rows, the scores are too good, and --part test leaves them out",
            )
        frame, y = frame.loc[rows], y[rows]
        if self.graph and self.encoding.level == LINK and y.all():
            others = pd.concat([describe(None), *map(describe, self.graph.non_links(rows))])
            self.report.say("evaluated", f"against {counted(len(others), 'random non-link')}")
            frame, y = pd.concat([frame, others]), np.vstack([y, np.zeros((len(others), 1))])
        return [(frame, torch.from_numpy(y))]

    def _hide_held_out(
        self, graph: NewGraph, part: str, split: pd.DataFrame | None, of_rows: np.ndarray
    ) -> None:
        """Leaves what training knew when it scored this part, as one held-out row tells another."""
        encoding, edges, roles = self.encoding, graph.network.edges, graph.network.roles
        if encoding.level == LINK and edges is not self.table:
            keys = graph.keys_of(edges, [str(roles.source), str(roles.dest)])
            of_rows = self._parts(split, edges, keys)
        is_trained = of_rows == PARTS[TRAIN]
        if encoding.level == LINK:
            graph.show_only_edges(np.isin(of_rows, PARTS[: max(PARTS.index(part), 1)]))
        elif encoding.uses_labels:
            graph.read_only_labels_of(is_trained)
        else:
            return
        if not (is_trained.any() or encoding.memory):
            raise ValueError(
                f"--part {part} is predicted from the run's training rows, but none of them is "
                "here; pass the whole table"
            )
        trained = 0 if split is None else (split.iloc[:, -1] == PARTS[TRAIN]).sum()
        if encoding.level == EDGE and is_trained.sum() > trained:
            raise ValueError(
                f"{edges.name} repeats training edges in rows that the run did not train on, whose "
                f"labels would flatter --part {part}; pass the training table in its own order"
            )

    def _labels(self) -> np.ndarray:
        """[rows, targets]. Those of molecules are followed by their bounds, as in training."""
        table, targets = self.table, self.encoding.targets
        if self.encoding.level == LINK:
            if (column := table.find(*LABEL_NAMES)) is None:
                return np.ones((len(table), 1))
            values = read_numbers(table, column, booleans=True).values
            table.reject(~np.isin(values, (-1, 0, 1)), "is neither 0 nor 1", column)
            return values.clip(min=0)[:, None]
        columns = [table.find(target.name) for target in targets]
        if not any(columns):
            raise table.lacks([target.name for target in targets], "the labels to score against")
        y = np.full((len(table), 2, len(targets)), np.nan)
        for place, (target, column) in enumerate(zip(targets, columns, strict=True)):
            if column is None:
                self.report.say("warning", f"{table.name} has no column {target.name}")
                continue
            bare = table
            if self.graph is None and not target.classes:
                bare, signs, _ = read_measurements(table, column, [*filter(None, columns)], ())
                y[:, 1, place] = np.where(signs == 0, np.nan, signs)
            y[:, 0, place] = read_labels(bare, column, target, self.report)
        return y.reshape(len(table), -1) if len(table) else y[:, 0]

    def _parts(self, split: pd.DataFrame | None, table: Table, columns: list[str]) -> np.ndarray:
        """The part of the run's split that each row's keys in these columns were in, or a blank."""
        if split is None:
            return np.full(len(table), "")
        new = _texts(csv_bytes(table.frame[columns].assign(**{"": 0}))).iloc[:, :-1]
        keys = split.iloc[:, : len(columns)] if self._of_graphs else split.iloc[:, :-2]
        keys, parts = keys.iloc[:, -len(columns) :], split.iloc[:, -1].to_numpy(object)
        if np.array_equal(new, keys):  # only the training table's order tells repeats apart
            return parts
        keys, parts = keys[parts != ""], parts[parts != ""]
        found = _look_up(new, keys, parts)
        if (is_left := found == "").any():
            new = new[is_left & table.valid_rows]
            found[new.index] = _look_up(self._plain(new), self._plain(keys), parts)
        return found

    def _plain(self, keys: pd.DataFrame) -> pd.DataFrame:
        """With one spelling for each molecule, id and undirected edge."""
        encoding, keys = self.encoding, keys.set_axis(range(keys.shape[1]), axis=1)
        if self.graph is None:
            return pd.DataFrame(canonical_smiles(list(keys[0]), standardizes=encoding.standardizes))
        texts = keys.apply(lambda ids: whole_numbers(normalized(ids, "NFKC"))).to_numpy(
            object, True
        )
        if encoding.level in (EDGE, LINK) and not (encoding.directed or self.graph.network.kinds):
            texts[:, -2:] = np.sort(texts[:, -2:])
        return pd.DataFrame(texts)


def chosen_rows(cells: Sequence[pd.Series], wanted: Sequence[str], place: str) -> np.ndarray:
    """A mask of the rows that have one of the `wanted` texts in any of these columns."""
    if absent := set(wanted).difference(*cells):
        raise ValueError(f"--of names {listing(map(repr, sorted(absent)), 5)}, which {place} lacks")
    return np.any([column.isin(wanted) for column in cells], axis=0)


def _look_up(wanted: pd.DataFrame, keys: pd.DataFrame, parts: np.ndarray) -> np.ndarray:
    part_of = dict(zip(map(tuple, keys.to_numpy()), parts, strict=True))
    return np.array([part_of.get(tuple(key), "") for key in wanted.to_numpy()], dtype=object)


def _texts(content: bytes) -> pd.DataFrame:
    return pd.read_csv(io.BytesIO(content), dtype=str, na_filter=False)


def _joined(given: pd.DataFrame, columns: pd.DataFrame, report: Report) -> pd.DataFrame:
    """An input column with the name of one of ours keeps its values under another name."""
    for name in [name for name in columns if name in given.columns]:
        free = f"{name}_input"
        while free in given.columns:
            free += "_input"
        given = given.rename(columns={name: free})
        report.say("renamed", f"the input's column {name} is now {free}")
    return pd.concat([given.reset_index(drop=True), columns], axis=1).set_axis(given.index)
