"""`fastdiff train` without flags, against its best network alone and untuned boosted trees.

    python benchmarks/against_trees.py [ROOT] [--only NAME ...]

ROOT, by default $FASTDIFF_DATA, holds the tables. Each result goes to results/against_trees.json as
soon as it is known, and the table in docs/your-data.md is written from that file.

The trees share no code with fastdiff. They get the run's split, and stop early on its validation
rows. On a graph they see the columns, their means over the neighbours, the degree, and the mean
training label one and two hops away. On molecules they see Morgan counts and RDKit's descriptors.
"""

import argparse
import json
import os
import re
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import lightgbm
import numpy as np
import pandas as pd
import scipy.sparse
import torch
from sklearn import metrics

import fastdiff
from fastdiff.bench.results import describe_machine

HERE = Path(__file__).parent
RESULTS, PAGE = HERE / "results" / "against_trees.json", HERE.parent / "docs" / "your-data.md"
METRICS = {"roc_auc": "ROC-AUC", "accuracy": "accuracy", "r2": "R²", "rmse": "RMSE"}
FOLDS = 5


class Case(NamedTuple):
    """`files` are nodes and edges, or molecules. `elsewhere` is a graph to be scored on instead."""

    files: tuple[str, ...]
    target: str
    metric: str
    elsewhere: tuple[str, ...] = ()


def tables(name, nodes="nodes.csv"):
    return f"tables/{name}/{nodes}", f"tables/{name}/edges.csv"


def twitch(region):
    return tuple(f"twitch/{region}/musae_{region}_{part}.csv" for part in ("target", "edges"))


CASES = {
    "Tolokers": Case(tables("tolokers"), "banned", "roc_auc"),
    "Minesweeper": Case(tables("minesweeper"), "mine", "roc_auc"),
    "County": Case(tables("county"), "election", "r2"),
    "Photo": Case(tables("photo", "nodes.parquet"), "category", "accuracy"),
    "Twitch DE": Case(twitch("DE"), "mature", "roc_auc"),
    "Twitch DE to FR": Case(twitch("DE"), "mature", "roc_auc", twitch("FR")),
    "Airports USA": Case(tables("airports-usa"), "label", "accuracy"),
    "Airports Europe": Case(tables("airports-europe"), "label", "accuracy"),
    "BACE": Case(("MoleculeNet/bace/raw/bace.csv",), "pIC50", "rmse"),
    "FreeSolv": Case(("molecules/freesolv.csv",), "expt", "rmse"),
    "CHEMBL1862": Case(("molecules/CHEMBL1862_Ki.csv",), "y", "rmse"),
    "CHEMBL2034": Case(("molecules/CHEMBL2034_Ki.csv",), "y", "rmse"),
    "CHEMBL2047": Case(("molecules/CHEMBL2047_EC50.csv",), "y", "rmse"),
    "Lipophilicity": Case(("molecules/lipophilicity.csv",), "exp", "rmse"),
    "ClinTox": Case(("molecules/clintox.csv",), "CT_TOX", "roc_auc"),
}


def read(path):
    return pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path)


def score(metric, y, predicted):
    """`predicted` are values [P], or the classes' probabilities [P, C]."""
    if metric == "roc_auc":
        return metrics.roc_auc_score(y, predicted[:, 1])
    if metric == "accuracy":
        return metrics.accuracy_score(y, predicted.argmax(1))
    return (metrics.r2_score if metric == "r2" else metrics.root_mean_squared_error)(y, predicted)


def graph_features(nodes, edges, target):
    """With the adjacency matrix, in the order of the rows."""
    ids = nodes["new_id" if "new_id" in nodes else "id"].drop_duplicates()
    ends = [ids.index[pd.Index(ids).get_indexer(edges[end])] for end in edges.columns[:2]]
    adjacency = scipy.sparse.csr_array((np.ones(len(edges)), ends), (len(nodes),) * 2)
    adjacency = ((adjacency + adjacency.T) > 0).astype(float)
    own = nodes.drop(columns=["id", "new_id", "split", target], errors="ignore")
    lists = [name for name in own if isinstance(own[name].iloc[0], np.ndarray)]
    plain = own.drop(columns=lists)
    plain = pd.get_dummies(plain) if len(plain.columns) else plain
    x = np.hstack([plain.to_numpy(float), *(np.stack(own[name]) for name in lists)])
    degrees = adjacency.sum(1)[:, None]
    return np.hstack([x, mean_over(adjacency, x), degrees]), adjacency


def mean_over(adjacency, x, hops=1):
    """Of the values that are not NaN."""
    sums, counts = np.nan_to_num(x), (~np.isnan(x)).astype(float)
    for _ in range(hops):
        sums, counts = adjacency @ sums, adjacency @ counts
    return sums / np.where(counts > 0, counts, np.nan)


def nearby_labels(adjacency, labels, trained):
    """A training row sees only the labels of the other folds."""
    fold = np.where(trained, np.random.default_rng(0).integers(FOLDS, size=len(labels)), FOLDS)
    found = np.empty((len(labels), 2 * labels.shape[1]))
    for number in range(FOLDS + 1):
        shown = np.where((trained & (fold != number))[:, None], labels, np.nan)
        means = np.hstack([mean_over(adjacency, shown, hops) for hops in (1, 2)])
        found[fold == number] = means[fold == number]
    return found


def molecule_features(smiles):
    from rdkit import Chem
    from rdkit.Chem import Descriptors, rdFingerprintGenerator

    morgan = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048)
    rows = [
        [*morgan.GetCountFingerprintAsNumPy(each), *Descriptors.CalcMolDescriptors(each).values()]
        for each in map(Chem.MolFromSmiles, smiles)
    ]
    return np.array(rows, dtype=float).clip(-1e30, 1e30)


def trees(case, root, run):
    table, parts = read(root / case.files[0]), pd.read_csv(run.path / "split.csv")
    part, y = parts["split"].to_numpy(), table[case.target]
    has_classes = case.metric in ("roc_auc", "accuracy")
    y = pd.factorize(y, sort=True)[0] if has_classes else y.to_numpy()
    if len(case.files) == 1:
        used = parts["split"].notna().to_numpy()
        x, y, part = molecule_features(parts.iloc[used, 0]), y[used], part[used]
    else:
        x, adjacency = graph_features(table, read(root / case.files[1]), case.target)
        if not case.elsewhere:
            labels = np.eye(y.max() + 1)[y] if has_classes else y[:, None]
            x = np.hstack([x, nearby_labels(adjacency, labels, part == "train")])
    train, valid, test = ((x[part == name], y[part == name]) for name in ("train", "valid", "test"))
    if case.elsewhere:
        nodes, edges = (read(root / name) for name in case.elsewhere)
        test = graph_features(nodes, edges, case.target)[0], nodes[case.target]
    kind = lightgbm.LGBMClassifier if has_classes else lightgbm.LGBMRegressor
    model = kind(n_estimators=1000, learning_rate=0.05, n_jobs=1, verbosity=-1)
    stopping = lightgbm.early_stopping(50, verbose=False)
    model.fit(*train, eval_X=valid[0], eval_y=valid[1], callbacks=[stopping])
    predict = model.predict_proba if has_classes else model.predict
    return score(case.metric, test[1], predict(test[0]))


def train(case, root, folder):
    paths = [root / name for name in case.files]
    inputs = dict(zip(["nodes", "edges"] if len(paths) > 1 else ["molecules"], paths, strict=True))
    start = time.process_time()
    options = {"target": case.target, "skip_invalid": True, "device": "cpu", "quiet": True}
    run = fastdiff.fit(**inputs, out=folder, overwrite=True, **options)
    return run, time.process_time() - start


def measure(case, root, run):
    rows = {"blend": run.metrics, "network": run.metrics["baselines"][run.metrics["model"]]}
    found = {name: own["test"][case.metric]["mean"] for name, own in rows.items()}
    if case.elsewhere:
        nodes, edges = (read(root / name) for name in case.elsewhere)
        frame = run.predict(nodes.drop(columns=case.target), edges, quiet=True)
        chances = frame.filter(like=f"{case.target}_prob_").to_numpy()
        found = {"blend": score(case.metric, nodes[case.target], chances), "network": None}
    return found | {"trees": trees(case, root, run), "weights": run.metrics["blend"]}


def markdown(results):
    lines = ["| Table | Score | Default | Its best network | Trees | Seconds |", "|---" * 6 + "|"]
    for name, row in ((name, results[name]) for name in CASES if name in results):
        scores = [row[key] and round(row[key], 3) for key in ("blend", "network", "trees")]
        best = (min if row["metric"] == "rmse" else max)(filter(None, scores))
        cells = [f"**{own:.3f}**" if own == best else f"{own:.3f}" if own else "" for own in scores]
        cells = [name, METRICS[row["metric"]], *cells, f"{row['seconds']:.0f}"]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def record(name, row):
    results = (json.loads(RESULTS.read_text()) if RESULTS.exists() else {}) | {name: row}
    RESULTS.write_text(json.dumps(results, indent=1) + "\n")
    table = re.compile(r"(?<=<!-- measured: against_trees -->\n).*?(?=<!-- end -->)", re.DOTALL)
    PAGE.write_text(table.sub(f"\n{markdown(results)}\n\n", PAGE.read_text("utf-8")), "utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("root", nargs="?", type=Path, default=os.environ.get("FASTDIFF_DATA"))
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES, metavar="NAME")
    arguments = parser.parse_args()
    if arguments.root is None:
        parser.error("name the folder of the tables, or set FASTDIFF_DATA")
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"  # so that molecules are read in this process, and timed
    described = vars(describe_machine(torch.device("cpu"), 0, 0))
    machine = {key: described[key] for key in ("hardware", "backend", "fastdiff", "date")}
    with tempfile.TemporaryDirectory() as folder:
        trained_on = None
        for name in arguments.only:
            if (case := CASES[name]).files != trained_on:
                trained_on, (run, seconds) = case.files, train(case, arguments.root, folder)
            row = {"metric": case.metric} | measure(case, arguments.root, run)
            record(name, row | {"seconds": round(seconds, 1)} | machine)
            print(name, row, f"{seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
