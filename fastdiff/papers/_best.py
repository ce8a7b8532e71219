"""The best that the two models do on each benchmark, beside a GCN that had as long a search."""

from collections.abc import Iterator, Sequence
from typing import Any

from fastdiff.papers._cells import Cell
from fastdiff.papers._layout import Entry, Panel, Reproduction, published
from fastdiff.training import load_preset

_PRESET = "best"
_PANELS = {
    "citations": ("accuracy", ("cora", "citeseer", "pubmed")),
    "web graphs": (
        "accuracy",
        ("chameleon", "chameleon-filtered", "squirrel", "squirrel-filtered", "actor"),
    ),
    "molecules, with fingerprints and descriptors": ("roc_auc", ("bace", "sider")),
}


def _data_options(dataset: str) -> list[dict[str, Any]]:
    if dataset.endswith("-filtered"):
        return [{"split": split} for split in range(10)]
    return [{"descriptors": True} if dataset in ("bace", "sider") else {}]


def _best(models: Sequence[str], protocol: str) -> Iterator[Panel]:
    for title, (metric, datasets) in _PANELS.items():
        ours = {name: load_preset(name, preset=_PRESET).model for name in datasets}
        entries = [
            Entry(
                row,
                name,
                [Cell(name, model, options) for options in _data_options(name)],
                metric,
                published=published(name, row, metric) if row == "best" else None,
            )
            for row in ("best", "gcn")
            for name in datasets
            if (model := ours[name] if row == "best" else row) in models
        ]
        yield Panel(title, entries)


BEST = {
    "best": Reproduction(
        "The preset `best`, beside a GCN with at least as many trials",
        "beyond both papers",
        _best,
        ("hidnet", "adit-series", "gcn"),
        {
            "searched": "The public split of the citation graphs, OGB's scaffold splits, and split "
            "0 of the web graphs, or all ten of the filtered ones. Published scores are the "
            "highest that we know of, by any model; on the web graphs they are means of ten splits."
        },
        any_model=False,
        preset=_PRESET,
    )
}
