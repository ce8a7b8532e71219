"""The tables and figures of the Advective Diffusion Transformer's paper."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

from fastdiff.papers._cells import Cell
from fastdiff.papers._ham_drawing import draw_groups
from fastdiff.papers._layout import Entry, Panel, Reproduction, published

_Rows = Mapping[str, tuple[str, dict[str, Any]]]  # label -> the model and its changes

_FORMS = ("adit-series", "adit-inverse")
_BASELINES = ("mlp", "gcn", "gat", "sgc", "gdc", "grand", "graphtrans", "graphgps", "difformer")
_COMPARED = (*_FORMS, *_BASELINES, "adit-two-hop")
_DIFFUSIONS = ("diff-linear", "diff-multilayer", "diff-time", "diff-nonlocal")

_SYNTHETIC = ("synthetic-homophily", "synthetic-density", "synthetic-block")
_SYNTHETIC_PROTOCOLS = {
    "release": "Synthetic edges run one way, and all graphs have the training graph's labels.",
    "paper": "Synthetic graphs are undirected, and each has the labels that its own edges give.",
}
_SHIFTS = {
    "arxiv": ("accuracy", ("2018", "2019", "2020")),
    "twitch": ("roc_auc", ("ES", "FR", "PTBR", "RU", "TW")),
}
_DPPIN_METRICS = {"dppin-node": "rmse", "dppin-edge": "rmse", "dppin-link": "roc_auc"}
_DPPIN_PROTOCOLS = {
    "release": "DPPIN as in the authors' code: 4, 1 and 7 networks at times 28 and 29. Published "
    "scores are from that repository's history.",
    "paper": "DPPIN with 6, 1 and 5 networks at all 26 times. The paper does not name the "
    "networks, so their order is our guess, and agreement can only be approximate.",
}
_SCAFFOLD = "OGB's scaffold splits, atom and bond features, and ROC-AUC averaged over the tasks."


def _plain(models: Sequence[str]) -> _Rows:
    return {model: (model, {}) for model in models}


def _synthetic(models: Sequence[str], protocol: str) -> Iterator[Panel]:
    for dataset in _SYNTHETIC:
        entries = [
            Entry(model, i, [Cell(dataset, model, {"protocol": protocol})], "rmse", f"test_{i}")
            for model in models
            for i in range(2, 12)
        ]
        yield Panel(dataset, entries, axis="test graph")


def _shift_table(dataset: str, rows: _Rows) -> Panel:
    metric, tests = _SHIFTS[dataset]
    splits = {"train": "train", "valid": "valid"} | {name: f"test_{name}" for name in tests}
    entries = [
        Entry(
            row,
            column,
            [Cell(dataset, *how)],
            metric,
            split,
            published(dataset, row, metric, split),
        )
        for row, how in rows.items()
        for column, split in (splits | {"test mean": "test"}).items()
    ]
    return Panel(dataset, entries)


def _molecule_table(rows: _Rows) -> Panel:
    entries = [
        Entry(
            row,
            f"{name} {split}",
            [Cell(name, *how)],
            "roc_auc",
            split,
            published(name, row, "roc_auc", split),
        )
        for row, how in rows.items()
        for name in ("bace", "sider")
        for split in ("valid", "test")
    ]
    return Panel("molecules", entries)


def _dppin(models: Sequence[str], protocol: str) -> Iterator[Panel]:
    def entries(dataset: str, label: str, leak_free: bool = False) -> Iterator[Entry]:
        metric = _DPPIN_METRICS[dataset]
        changes = {"protocol": protocol} | ({"leak_free": leak_free} if "link" in dataset else {})
        for model in models:
            cells = [Cell(dataset, model, changes)]
            figure = None if leak_free else published(f"{dataset} {protocol}", model, metric)
            yield Entry(model, label, cells, metric, "test", figure)
            yield Entry(model, f"{label}, worst", cells, metric, "worst")

    yield Panel("regression", [*entries("dppin-node", "node"), *entries("dppin-edge", "edge")])
    links = [*entries("dppin-link", "leaking"), *entries("dppin-link", "leak-free", True)]
    yield Panel("link prediction", links)


def _ham(models: Sequence[str], protocol: str) -> Iterator[Panel]:
    entries = [
        Entry(model, split, [Cell("ham", model)], "accuracy", split)
        for model in models
        for split in ("train", "valid", "test")
    ]
    yield Panel("ham", entries)


def _ablations(models: Sequence[str], protocol: str) -> Iterator[Panel]:
    def rows(model: str, parts: Mapping[str, dict[str, Any]]) -> _Rows:
        without = {f"{model} without {part}": (model, parts[part]) for part in parts}
        return {model: (model, {})} | without

    terms: dict[str, dict[str, Any]] = {"diffusion": {"diffusion": False}, "advection": {"beta": 0}}
    if "adit-series" in models:
        yield from (_shift_table(dataset, rows("adit-series", terms)) for dataset in _SHIFTS)
    bonds = {"edge features": {"edge_features": False}}
    yield _molecule_table({row: how for m in models for row, how in rows(m, bonds).items()})


def _nonlinear(models: Sequence[str], protocol: str) -> Iterator[Panel]:
    def entries(dataset: str, metric: str, splits: Sequence[str], **options: str) -> list[Entry]:
        return [
            Entry(
                model,
                f"{dataset.removeprefix('synthetic-')} {split}",
                [Cell(dataset, model, options | {"order": 2})],
                metric,
                split,
            )
            for model in models
            for split in splits
        ]

    shifts = (entries(name, "rmse", ("test", "worst"), protocol=protocol) for name in _SYNTHETIC)
    yield Panel("synthetic shifts", [*chain(*shifts)])
    if protocol == "release":  # they have only one
        real = (entries(name, "roc_auc", ("valid", "test")) for name in ("twitch", "bace"))
        yield Panel("real data", [*chain(*real)])


def _study(
    setting: str,
    values: Sequence[float],
    datasets: Sequence[str],
    models: Sequence[str],
    protocol: str,
) -> Iterator[Panel]:
    for dataset in datasets:
        metric = _DPPIN_METRICS.get(dataset, "accuracy")
        options = {"protocol": protocol} if dataset in _DPPIN_METRICS else {}
        entries = [
            Entry(
                model,
                value,
                [Cell(dataset, model, options | {setting: value})],
                metric,
                published=published(f"{dataset} {protocol}", f"{model} {setting}={value}", metric),
            )
            for model in models
            for value in values
        ]
        yield Panel(dataset, entries, axis=setting)


_STUDIED = ("arxiv", "dppin-node", "dppin-edge")

ADIT = {
    "adit-synthetic": Reproduction(
        "Error under three synthetic shifts",
        "ADiT, Fig. 3",
        _synthetic,
        (*_FORMS, *_DIFFUSIONS, "gcn", "mlp"),
        _SYNTHETIC_PROTOCOLS,
        usual_protocols=2,
        claim="The three local models worsen as the shift grows, both forms of ADiT stay flat and "
        "lowest, and Diff-NonLocal is flat but higher.",
    ),
    "adit-arxiv": Reproduction(
        "Arxiv, tested on later years",
        "ADiT, Tables 1 and 7",
        lambda models, protocol: [_shift_table("arxiv", _plain(models))],
        _COMPARED,
        {"release": "Directed citations; trained to 2014, selected on 2015 to 2017."},
    ),
    "adit-twitch": Reproduction(
        "Twitch, tested on other regions",
        "ADiT, Tables 1 and 8",
        lambda models, protocol: [_shift_table("twitch", _plain(models))],
        _COMPARED,
        {"release": "Friendships run one way, as listed; trained on DE, selected on ENGB."},
    ),
    "adit-molecules": Reproduction(
        "BACE and SIDER",
        "ADiT, Table 2",
        lambda models, protocol: [_molecule_table(_plain(models))],
        _COMPARED,
        {"paper": _SCAFFOLD},
    ),
    "adit-dppin": Reproduction(
        "Node, edge and link tasks on protein networks",
        "ADiT, Table 3",
        _dppin,
        _COMPARED,
        _DPPIN_PROTOCOLS,
        usual_protocols=2,
    ),
    "adit-ham": Reproduction(
        "Coarse-grained groups of molecules, with drawings",
        "ADiT, Fig. 4",
        _ham,
        (*_FORMS, "gcn", "mlp"),
        {"release": "Split by molecular weight; accuracy over the bonds, in both directions."},
        draw=draw_groups,
    ),
    "adit-ablation": Reproduction(
        "Without diffusion, advection or edge features",
        "ADiT, Tables 9 and 10",
        _ablations,
        _FORMS,
        {"release": f"Directed Arxiv, and Twitch as our addition. {_SCAFFOLD}"},
        any_model=False,
    ),
    "adit-nonlinear": Reproduction(
        "Attention recomputed at every step",
        "beyond ADiT's paper",
        _nonlinear,
        ("adit-series", "adit-nonlinear"),
        {
            name: f"Both models have Series' settings at order 2. {text}"
            for name, text in _SYNTHETIC_PROTOCOLS.items()
        },
        usual_protocols=2,
        any_model=False,
    ),
    "adit-beta": Reproduction(
        "The weight of advection",
        "ADiT, Fig. 5",
        partial(_study, "beta", (0, 0.2, 0.5, 0.8, 1, 2, 3), _STUDIED),
        _FORMS[:1],
        _DPPIN_PROTOCOLS,
        any_model=False,
        claim="On Arxiv, beta is best from 0.7 to 1. On DPPIN small is better, and 0 is best for "
        "node regression.",
    ),
    "adit-order": Reproduction(
        "The order K of the series",
        "ADiT, Fig. 6",
        partial(_study, "order", range(1, 7), _STUDIED),
        _FORMS[:1],
        _DPPIN_PROTOCOLS,
        any_model=False,
        claim="A larger K brings no steady gain.",
    ),
    "adit-theta": Reproduction(
        "The shift theta of the linear system",
        "ADiT, Table 11",
        partial(_study, "theta", (0, 0.5, 1, 2), ["dppin-edge"]),
        _FORMS[1:],
        _DPPIN_PROTOCOLS,
        usual_protocols=2,
        any_model=False,
    ),
}
