"""A table of SMILES, for training and for prediction."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from fastdiff.chem import Form, Molecules, canonical_smiles, featurize, featurize_chunks, scaffolds
from fastdiff.datasets import Dataset, HeadInputs, Split, molecule_graphs
from fastdiff.tables._columns import ColumnChoice, report_features, report_targets, why_unused
from fastdiff.tables._drift import Profile, profile_features, report_drift, report_sizes
from fastdiff.tables._encoding import MOLECULE, Encoding, as_dataset
from fastdiff.tables._features import Encoder
from fastdiff.tables._options import FOR_GRAPHS, Options
from fastdiff.tables._report import Report
from fastdiff.tables._split_plan import SplitPlan, Units, report_single_classes, split_table
from fastdiff.tables._splitter import MakeSplitter, Splitter
from fastdiff.tables._targets import Target, find_target, fit_targets
from fastdiff.tables.reading._assay import read_measurements
from fastdiff.tables.reading._dates import read_times
from fastdiff.tables.reading._graph_input import Sources
from fastdiff.tables.reading._smiles_column import (
    read_molecule_tables,
    read_smiles_column,
    reject_smiles,
)
from fastdiff.tables.reading._spelling import counted, listing
from fastdiff.tables.reading._split_columns import PARTS, TRAIN
from fastdiff.tables.reading._table import Table

_HELD_OUT = 0.1


def molecule_dataset(
    source: Sources,
    options: Options,
    seed: int,
    report: Report,
    *,
    make_splitter: MakeSplitter = Splitter,
    standardizes: bool = True,
) -> Dataset:
    if options.task == "link":
        raise ValueError("--task link needs --edges, not --molecules")
    table, column = read_molecule_table(source, options, None, report)
    table.require_rows()
    choice = ColumnChoice(options, [table])
    plan = SplitPlan.read(options, table, choice.named("ignore", table))
    if plan.method == "time":
        plan.column = table.require(str(options.time_column), "--time-column")
        plan.values, plan.is_date = read_times(table, plan.column)
    names = choice.targets(table, [column, plan.column, *plan.masks])
    texts = read_smiles_column(table, column)
    canonical = np.array(canonical_smiles(texts, standardizes=standardizes), dtype=object)
    reject_smiles(table, column, texts, np.flatnonzero(canonical == ""))
    targets, labels, bounds, consulted = _read_targets(table, names, options, choice)
    taken = [column, plan.column, *plan.masks, *names, *consulted]
    values, left_out = choice.features(table, taken, targets) if options.features else ({}, {})
    if not options.features:
        options.refuse(["categorical"], "needs --features, as only the structure is used")
    report.problems([table], stop=not options.skip_invalid)

    # In the order of their SMILES, so that the order of the rows changes nothing.
    smiles = table.text(column)[table.valid_rows].sort_values(kind="stable")
    rows, unit_of_row = smiles.index.to_numpy(), np.full(len(table), -1)
    unit_of_row[rows] = np.arange(len(rows))
    units = Units(table, unit_of_row, len(rows))
    y, bounds = labels[rows], bounds[rows]
    report_targets(report, "molecules", targets, y)
    if count := int(np.count_nonzero(bounds)):
        report.say("bounds", f"{counted(count, 'value')} known only as a bound, and trained as one")
    if not options.features and (unused := [name for name in table.columns if name not in taken]):
        report.say("left out", f"{listing(unused, 6)} (only the structure is used; see --features)")
    alike = smiles.groupby(canonical[rows]).transform("first")  # one spelling for each molecule
    if repeats := int(alike.duplicated().sum()):
        report.say("checks", f"{counted(repeats, 'row')} with the molecule of another")

    splitter = make_splitter(~np.isnan(y).all(1), _HELD_OUT, seed)
    if plan.method == "time":
        plan.values = plan.values[rows]
    if plan.column:
        parts = plan.apply(splitter, units, pd.factorize(alike)[0])
    else:
        parts = _split(plan, splitter, alike, report)
    plan.report(report, parts, splitter.labelled)
    report_single_classes(report, targets, y, parts)

    named = [canonical[rows[parts == part]].tolist() for part in range(len(PARTS))]
    members = [featurize(of_part, describes=True) for of_part in named]
    trained = _Statistics()
    trained.add(members[TRAIN])
    trained_rows = units.rows(parts == TRAIN, False)
    encoder = Encoder.fit(values, trained_rows)
    report_features(report, "features", encoder, values, left_out)
    choice.require_used([encoder], why_unused(encoder, values, left_out))
    profile = {"graph": trained.profile, "atom features": sorted(trained.features)}
    if encoder.columns:
        profile["columns"] = profile_features(encoder, values, trained_rows)
    encoding = Encoding(
        MOLECULE,
        fit_targets(targets, y[parts == TRAIN]),
        smiles=column,
        typical_size=float(np.log(trained.atoms).mean()),
        node_features=encoder,
        profile=profile,
        standardizes=standardizes,
        describes=True,
        head_inputs=HeadInputs.fit(members[TRAIN]),
    )
    x, views = encoder.encode(values, len(table))[rows], {}
    if bounds.any():
        y = np.hstack([y, np.where(bounds == 0, np.nan, bounds)])
    for part, name in enumerate(PARTS):
        view = molecule_view(members[part], x[parts == part], encoding)
        views[name] = [replace(view, labels=torch.from_numpy(y[parts == part]), smiles=named[part])]
    content = [np.frombuffer("\n".join(smiles).encode(), np.uint8), y, parts, x]
    return as_dataset(encoding, views, split_table(units, parts, [column]), content)


def score_molecules(
    table: Table,
    column: str,
    encoding: Encoding,
    score: Callable[[Split, np.ndarray], None],
    report: Report,
) -> None:
    statistics, seen, novel = _Statistics(), encoding.profile["atom features"], 0
    values = encoding.node_features.read(table)
    x, valid_rows = encoding.node_features.encode(values, len(table)), table.valid_rows
    texts, rows = read_smiles_column(table, column), np.flatnonzero(valid_rows)
    form: Form = "standard" if encoding.standardizes else "canonical"
    for molecules in featurize_chunks([texts[row] for row in rows], form, encoding.describes):
        chunk_rows, rows = np.split(rows, [len(molecules.valid)])
        reject_smiles(table, column, texts, chunk_rows[~molecules.valid])
        if len(chunk_rows := chunk_rows[molecules.valid]):
            score(molecule_view(molecules, x[chunk_rows], encoding), chunk_rows)
            statistics.add(molecules)
            novel += molecules.count_beyond(seen)
    if statistics.atoms:
        report_sizes(report, statistics.profile, encoding.profile["graph"])
        kind = "an element, charge or bonding that training never saw"
        report.say("drift", f"{counted(novel, 'molecule')} with {kind}")
        report_drift(report, encoding.node_features, values, encoding.profile.get("columns", {}))


def _read_targets(
    table: Table, names: list[str], options: Options, choice: ColumnChoice
) -> tuple[list[Target], np.ndarray, np.ndarray, list[str]]:
    """With the labels and their bounds [rows, targets], and the columns of relations and units."""
    targets, labels, bounds, consulted = [], [], [], []
    for name, task in options.tasks_of(names).items():
        bare, signs = table, np.zeros(len(table))
        if task != "classification":
            bare, signs, used = read_measurements(table, name, names, choice.named("ignore", table))
            consulted += used
        targets.append(find_target(bare, name, "regression" if signs.any() else task))
        labels.append(targets[-1].read(bare, name))
        bounds.append(signs)
    return targets, np.column_stack(labels), np.column_stack(bounds), consulted


class _Statistics:
    def __init__(self) -> None:
        self.atoms: list[int] = []
        self.features: set[int] = set()
        self._bond_ends = 0

    def add(self, molecules: Molecules) -> None:
        self.atoms += molecules.atom_counts.tolist()
        self._bond_ends += 2 * len(molecules.bonds)
        self.features.update(np.flatnonzero(np.bincount(molecules.atoms.ravel())).tolist())

    @property
    def profile(self) -> Profile:
        return {
            "molecules": len(self.atoms),
            "mean atoms": float(np.mean(self.atoms)),
            "most atoms": max(self.atoms),
            "mean degree": self._bond_ends / sum(self.atoms),
        }


def read_molecule_table(
    source: Sources, options: Options, encoding: Encoding | None, report: Report
) -> tuple[Table, str]:
    options.refuse(FOR_GRAPHS, "is for --nodes and --edges, not for --molecules")
    usual = encoding.smiles if encoding else None
    names, named = options.expected_names, options.smiles_column
    names += [each.name for each in encoding.node_features.columns] if encoding else []
    table, column = read_molecule_tables(source, names, options.dialect, named, usual)
    report.table("molecules", table, SMILES=column)
    return table, column


def _split(plan: SplitPlan, splitter: Splitter, smiles: pd.Series, report: Report) -> np.ndarray:
    if plan.method != "random":
        groups = pd.factorize(np.array(scaffolds(smiles.tolist()), dtype=object), sort=True)[0]
        if plan.method or len(np.unique(groups[splitter.labelled])) >= len(PARTS):
            plan.method = "scaffold"
            return splitter.by_group(groups, "scaffolds", rarest_out=True)
        report.say("checks", "too few scaffolds to hold any out")
    plan.method = "random"
    return splitter.with_copies_together(pd.factorize(smiles)[0])


def molecule_view(molecules: Molecules, columns: np.ndarray, encoding: Encoding) -> Split:
    """The mean over atoms forgets a molecule's size, so that goes to the output directly.

    So do the table's other `columns`, fingerprints and descriptors.
    """
    size = torch.from_numpy(molecules.atom_counts).log() - encoding.typical_size
    extras = [size, size.expm1().clamp(max=10), torch.from_numpy(columns)]
    if encoding.head_inputs:
        extras.append(encoding.head_inputs(molecules))
    descriptors = torch.from_numpy(np.hstack([molecules.descriptors, columns]))
    return Split(
        molecule_graphs(molecules),
        None,
        extras=torch.column_stack(extras),
        fingerprints=torch.from_numpy(molecules.fingerprints),
        descriptors=descriptors if encoding.describes else None,
    )
