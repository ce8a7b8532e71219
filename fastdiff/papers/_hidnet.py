"""The tables and figures of HiD-Net's paper."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from fastdiff.papers._cells import Cell
from fastdiff.papers._layout import Entry, Panel, Reproduction, published
from fastdiff.papers._perturbations import Perturbation
from fastdiff.papers._similarity import SCORES, SimilarityCell
from fastdiff.training import load_preset

_CITATIONS = ("cora", "citeseer", "pubmed")
_WEB = ("chameleon", "squirrel", "actor")
_PERTURBED = ("cora", "citeseer", "squirrel")
_BASELINES = ("mlp", "gcn", "gat", "sgc", "appnp", "grand", "grand++", "dgc", "adc", "amp", "dagnn")
_DEEP = ("hidnet", "dgc", "adc", "grand")

_RELEASE = (
    "The public split of the citation graphs, and split 0 of the directed web graphs, on which "
    "every model gathers along outgoing edges."
)


def _similarity(models: Sequence[str], protocol: str) -> Iterator[Panel]:
    entries = [
        Entry(
            name,
            score,
            [SimilarityCell(name, "hidnet")],
            "similarity",
            score,
            published(name, "similarity", score),
        )
        for name in (*_CITATIONS, *_WEB)
        for score in SCORES
    ]
    yield Panel("all nodes", entries)


def _classification(models: Sequence[str], protocol: str) -> Iterator[Panel]:
    for metric, title in (("accuracy", "micro-F1"), ("macro_f1", "macro-F1"), ("roc_auc", "AUC")):
        entries = [
            Entry(model, name, [Cell(name, model)], metric, "test", published(name, model, metric))
            for model in models
            for name in (*_CITATIONS, *_WEB, "ogbn-arxiv")
        ]
        yield Panel(title, entries)


def _ten_splits(models: Sequence[str], protocol: str) -> Iterator[Panel]:
    entries = [
        Entry(model, name, [Cell(name, model, {"split": split}) for split in range(10)], "accuracy")
        for model in models
        for name in (*_WEB, "chameleon-filtered", "squirrel-filtered")
    ]
    yield Panel("mean of ten splits", entries)


def _robustness(kind: str, models: Sequence[str], protocol: str) -> Iterator[Panel]:
    perturbations = {step / 20: Perturbation(kind, step / 20, protocol) for step in range(1, 9)}
    for name in _PERTURBED:
        entries = [
            Entry(
                model, rate, [Cell(name, model, perturbation=perturbations.get(rate))], "accuracy"
            )
            for model in models
            for rate in (0, *perturbations)
        ]
        yield Panel(name, entries, axis="rate")


def _depth(models: Sequence[str], protocol: str) -> Iterator[Panel]:
    def changes(dataset: str, model: str, depth: int) -> dict[str, Any]:
        values = load_preset(dataset, model).values
        if "step_size" in values:
            return {"method": "euler", "step_size": 1, "time": depth}
        if model == "dgc":  # an Euler step longer than 1 is unstable
            return {"steps": depth, "time": min(depth, values["time"])}
        if not (settings := [key for key in ("steps", "num_layers") if key in values]):
            raise ValueError(f"{model} has no depth to vary; leave it out of --models")
        return {settings[0]: depth}

    for name in _PERTURBED:
        entries = [
            Entry(model, depth, [Cell(name, model, changes(name, model, depth))], "accuracy")
            for model in models
            for depth in range(2, 21, 2)
        ]
        yield Panel(name, entries, axis="steps")


def _study(setting: str, tenths: int, models: Sequence[str], protocol: str) -> Iterator[Panel]:
    for name in (*_CITATIONS, *_WEB):
        entries = [
            Entry(model, step / 10, [Cell(name, model, {setting: step / 10})], "accuracy")
            for model in models
            for step in range(tenths + 1)
        ]
        yield Panel(name, entries, axis=setting)


def _robustness_figure(
    kind: str, title: str, figure: int, release: str, paper: str
) -> Reproduction:
    common = "One draw, made before training, serves all seeds and models."
    return Reproduction(
        title,
        f"HiD-Net, Fig. {figure}",
        partial(_robustness, kind),
        (*_DEEP, "gcn", "appnp"),
        {"release": f"{release} {common}", "paper": f"{paper} {common}"},
        claim="HiD-Net is on top at every rate.",
    )


def _sensitivity_figure(
    setting: str, tenths: int, title: str, figure: int, claim: str
) -> Reproduction:
    return Reproduction(
        title,
        f"HiD-Net, Fig. {figure}",
        partial(_study, setting, tenths),
        ("hidnet",),
        {"release": f"{_RELEASE} All other settings are the preset's."},
        any_model=False,
        claim=claim,
    )


HIDNET = {
    "hidnet-similarity": Reproduction(
        "How often a node has its neighbourhood's commonest label",
        "HiD-Net, Table 1",
        _similarity,
        ("hidnet",),
        {
            "paper": "Graphs are symmetrized and keep their loops. h2 takes the ends of all walks "
            "of two steps, the node itself among them; h2 exact, only nodes at distance 2."
        },
        any_model=False,
        runs=1,
    ),
    "hidnet-accuracy": Reproduction(
        "Node classification: micro-F1, macro-F1 and AUC",
        "HiD-Net, Table 2",
        _classification,
        ("hidnet", *_BASELINES, "hidnet-learned"),
        {"release": f"{_RELEASE} All three scores are from the epoch of best validation accuracy."},
    ),
    "hidnet-splits": Reproduction(
        "The web graphs on all ten splits, and without their duplicate nodes",
        "beyond HiD-Net's Table 2",
        _ten_splits,
        ("hidnet", "gcn", "mlp"),
        {"ten-splits": "The settings chosen on split 0 of the original graph serve every split."},
        runs=1,
    ),
    "hidnet-edge-addition": _robustness_figure(
        "edge-addition",
        "Accuracy with random edges added",
        3,
        "Zero entries of the adjacency matrix are set, and not mirrored.",
        "An undirected graph gains undirected edges.",
    ),
    "hidnet-edge-deletion": _robustness_figure(
        "edge-deletion",
        "Accuracy with random edges deleted",
        4,
        "Each direction of an edge is deleted on its own, whatever that disconnects.",
        "Whole edges are deleted, as far as that disconnects nothing.",
    ),
    "hidnet-feature-noise": _robustness_figure(
        "feature-noise",
        "Accuracy with noise in the features",
        5,
        "Every feature gains normal noise whose deviation is the rate.",
        "The noise is scaled by the mean of the nodes' largest features.",
    ),
    "hidnet-alpha": _sensitivity_figure(
        "alpha",
        10,
        "The weight of the fidelity term",
        6,
        "The citation graphs rise and then fall slowly, Chameleon and Squirrel are flat, and Actor "
        "rises and levels off.",
    ),
    "hidnet-beta": _sensitivity_figure(
        "beta", 10, "The weight of diffusion", 6, "Accuracy rises with beta, except on Actor."
    ),
    "hidnet-gamma": _sensitivity_figure(
        "gamma",
        6,
        "The weight of the second-order term",
        8,
        "The effect is small, with a peak inside the range on Cora and Chameleon.",
    ),
    "hidnet-depth": Reproduction(
        "Accuracy from 2 to 20 steps",
        "HiD-Net, Fig. 7",
        _depth,
        _DEEP,
        {
            "release": f"{_RELEASE} GRAND takes Euler steps of size 1, and DGC's time is at most "
            "its number of steps."
        },
        claim="HiD-Net stays on top.",
    ),
}
