"""What a network gets of molecules: their graphs, and fingerprints and descriptors for its head."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from fastdiff.chem import ATOM_WIDTHS, BOND_WIDTHS, QUICK_DESCRIPTORS, Molecules

_MAX_DEVIATIONS = 5.0
_BIT_SCALE = 0.5  # so that their many weights learn no faster than the rest


def molecule_graphs(molecules: Molecules) -> Data:
    """Their union. `x` [atoms, 174] and `edge_attr` [2 bonds, 13] are boolean."""
    counts = molecules.atom_counts
    ends = molecules.ends + (counts.cumsum() - counts).repeat(molecules.bond_counts)[:, None]
    return Data(
        _multi_hot(molecules.atoms, ATOM_WIDTHS),
        both_ways(torch.from_numpy(ends)),
        _multi_hot(molecules.bonds.repeat(2, 0), BOND_WIDTHS),
        batch=torch.from_numpy(np.arange(len(counts)).repeat(counts)),
    )


def both_ways(bonds: Tensor) -> Tensor:
    """[B, 2] -> edges [2, 2B], each bond followed by its reverse."""
    return torch.cat([bonds, bonds.flip(1)], 1).view(-1, 2).T.contiguous()


@dataclass(frozen=True)
class HeadInputs:
    """The quick descriptors, standardized after asinh, and log(1 + count) of each Morgan bit."""

    shift: list[float]
    scale: list[float]

    @classmethod
    def fit(cls, trained: Molecules) -> Self:
        from sklearn.preprocessing import StandardScaler  # slow to import, and `predict` needs none

        scaler = StandardScaler().fit(_arcsinh(trained))
        return cls(scaler.mean_.tolist(), scaler.scale_.tolist())

    def __call__(self, molecules: Molecules) -> Tensor:
        scaled = (_arcsinh(molecules) - self.shift) / self.scale
        bounded = torch.from_numpy(scaled).clamp(-_MAX_DEVIATIONS, _MAX_DEVIATIONS).float()
        counts = torch.from_numpy(molecules.fingerprints)
        return torch.cat([bounded, counts.float().log1p_().mul_(_BIT_SCALE)], 1)


def _arcsinh(molecules: Molecules) -> np.ndarray:
    return np.arcsinh(molecules.descriptors[:, : len(QUICK_DESCRIPTORS)], dtype=float)


def _multi_hot(columns: np.ndarray, widths: Sequence[int]) -> Tensor:
    rows = torch.zeros(len(columns), sum(widths), dtype=torch.bool)
    return rows.scatter_(1, torch.from_numpy(columns).long(), True)
