"""HAM's test molecules, the annotated groups above the predicted ones (ADiT's Fig. 4)."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import adjusted_mutual_info_score
from torch import Tensor
from torch_geometric.data import Data

from fastdiff._extras import require
from fastdiff.chem import read_smiles
from fastdiff.datasets import ELEMENTS, groups_from_cuts
from fastdiff.training import Experiment, Result, predict

_COLOURS = colormaps["tab20"]([*range(1, 20, 2), *range(0, 20, 2)])  # the light ones first


def draw_groups(
    experiment: Experiment, result: Result, path: Path, count: int = 6
) -> list[dict[str, Any]]:
    """Write a PNG of `count` molecules spaced evenly by mass, and return their scores."""
    model = experiment.build_model()
    model.load_state_dict(result.weights)
    molecules = experiment.dataset.tests["test"].data
    chosen = np.unique(np.linspace(0, len(molecules.smiles) - 1, count).round().astype(int))
    figure = Figure(figsize=(3 * len(chosen), 6), layout="constrained")
    columns = figure.subplots(2, len(chosen), squeeze=False).T

    rows = []
    for index, (above, below) in zip(chosen, columns, strict=True):
        molecule = molecules.get_example(index)
        logits = predict(model, molecule, "edge")[:, 0]
        groups = groups_from_cuts(molecule.edge_index, logits, molecule.num_nodes)
        source, target = molecule.group[molecule.edge_index]
        accuracy = float(((logits >= 0) == (source != target)).float().mean())
        agreement = adjusted_mutual_info_score(molecule.group, groups)
        _draw(above, molecule, molecule.group, "annotated")
        title = f"{experiment.settings.model}: {accuracy:.0%} of bonds"
        _draw(below, molecule, _renamed_like(groups, molecule.group), title)
        rows.append(
            {"smiles": molecule.smiles, "accuracy": accuracy, "adjusted_mutual_info": agreement}
        )
    figure.savefig(path, dpi=120)
    return rows


def _renamed_like(groups: Tensor, annotated: Tensor) -> Tensor:
    """Each group takes the number, and so the colour, of the annotated one it overlaps most."""
    size = int(torch.maximum(groups, annotated).max()) + 1
    overlap = (groups * size + annotated).bincount(minlength=size * size).view(size, size)
    return torch.from_numpy(linear_sum_assignment(overlap, maximize=True)[1])[groups]


def _draw(axes: Axes, molecule: Data, groups: Tensor, title: str) -> None:
    """Atoms have their group's colour, and a bond between two groups is dotted."""
    layout = read_smiles(molecule.smiles)  # HAM numbers the atoms in the order of the SMILES
    require("rdkit.Chem.rdDepictor").Compute2DCoords(layout)
    places = layout.GetConformer().GetPositions()[:, :2]
    for u, v in molecule.edge_index[:, ::2].T.tolist():
        style = "-" if groups[u] == groups[v] else ":"
        axes.plot(*places[[u, v]].T, color="black", linestyle=style, linewidth=1.5, zorder=1)
    colours = _COLOURS[groups.numpy() % len(_COLOURS)]
    axes.scatter(places[:, 0], places[:, 1], s=150, c=colours, zorder=2)
    for place, element in zip(places, molecule.x.nonzero()[:, 1].tolist(), strict=True):
        axes.annotate(ELEMENTS[element], place, ha="center", va="center", fontsize=7)
    axes.set_title(title, fontsize=10)
    axes.set_aspect("equal", adjustable="datalim")
    axes.margins(0.08)
    axes.axis("off")
