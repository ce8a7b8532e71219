"""A run's outputs as the columns that `predict` adds."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fastdiff.tables._calibration import Calibration
from fastdiff.tables.reading._spelling import fullmatch
from fastdiff.tables.reading._table import TEXT

_DECIMALS = 6


def answer_columns(
    calibration: Calibration,
    pooled: Tensor,
    of_seeds: Tensor,
    radii: Mapping[str, np.ndarray | float],
) -> pd.DataFrame:
    """For outputs [P, width], pooled from `of_seeds` [seeds, P, width]. `radii` add intervals."""
    columns = {}
    for (target, values, _), (_, seeds, _), best in zip(
        calibration.parts(calibration.values(pooled)),
        calibration.parts(calibration.values(of_seeds)),
        calibration.predicted_classes(pooled).T,
        strict=True,
    ):
        name = target.name
        if target.classes:
            columns[f"{name}_pred"] = _typed(target.classes).array[best.numpy()]
            for label, probabilities in zip(target.classes, values.T, strict=True):
                columns[f"{name}_prob_{label}"] = rounded(probabilities.numpy(), 1)
        else:
            ends = {"low": -radii[name], "high": radii[name]} if radii else {}
            for suffix, step in ({"pred": 0.0} | ends).items():
                columns[f"{name}_{suffix}"] = rounded(values[:, 0].numpy() + step, target.scale)
        if len(seeds) > 1:
            spread = seeds[:, torch.arange(len(best)), best].numpy().std(0, ddof=1)
            columns[f"{name}_std"] = rounded(spread, target.scale)
    return pd.DataFrame(columns)


def rounded(values: np.ndarray, scale: float) -> np.ndarray:
    """Rounds away the digits that float32 weights cannot support."""
    return values.round(_DECIMALS - int(np.floor(np.log10(scale))))


def _typed(classes: list[str]) -> pd.Series:
    """The class names in the type that pandas would have read them as."""
    names = pd.Series(classes, dtype=TEXT)
    if fullmatch(names, r"0|-?[1-9][0-9]{0,14}").all():
        return names.astype("Int64")
    return (names == "True").astype("boolean") if classes == ["False", "True"] else names
