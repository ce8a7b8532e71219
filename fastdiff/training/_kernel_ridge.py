"""Kernel ridge regression on molecules, which is hard to beat on a few hundred of them.

The kernel is a mixture of Tanimoto's on Morgan counts and a Gaussian one on scaled descriptors.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from fastdiff.datasets import Dataset, Split
from fastdiff.tables import OutputLayout
from fastdiff.training._network import OutputsOf

_MOST_MOLECULES = 4_000  # as the time grows with their cube
_MOST_COUNTED = 4  # times that a substructure occurs
_SHARES = (0.1, 0.5, 0.9)  # of Tanimoto's kernel
_RIDGES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0)
_CLIP = 5.0  # standard deviations


@dataclass(frozen=True)
class KernelRidge:
    """`tensors` hold the training molecules' fingerprints, descriptors and coefficients."""

    tensors: Mapping[str, Tensor]
    seeds: int

    @staticmethod
    def suits(dataset: Dataset) -> bool:
        train, targets = dataset.train, dataset.encoding.targets
        is_few = train.descriptors is not None and len(train.y) <= _MOST_MOLECULES
        return is_few and not any(target.classes for target in targets)

    @classmethod
    def fit(cls, dataset: Dataset, seeds: int) -> Self:
        """The mixture and the ridge have the least error when each molecule is left out in turn.

        With G = (K + ridge I)^-1, that error is (G y)_i / G_ii. A missing label counts as the mean.
        """
        train, layout = dataset.train, OutputLayout(dataset.encoding.targets)
        assert train.fingerprints is not None
        assert train.descriptors is not None
        y, known = layout.dense(train.y[:, : layout.width])
        spread = train.descriptors.std(0, correction=0)
        tensors = {"fingerprints": train.fingerprints, "descriptors": train.descriptors}
        tensors |= {
            "mean": train.descriptors.mean(0),
            "spread": spread.where(spread > 0, torch.inf),
        }
        tanimoto, gaussian = _kernels(tensors, train)
        trials = []
        for share in _SHARES:
            values, vectors = torch.linalg.eigh(gaussian.lerp(tanimoto, share))
            for ridge in _RIDGES:
                scaled = vectors / (values + ridge)
                coefficients = scaled @ (vectors.T @ y.double())
                errors = coefficients / (scaled * vectors).sum(1, keepdim=True)
                trials.append((float(errors[known].square().mean()), share, coefficients))
        _, share, coefficients = min(trials, key=lambda trial: trial[0])
        tensors["share"] = torch.tensor(share, dtype=torch.float64)
        return cls(tensors | {"coefficients": coefficients}, seeds)

    def on(self, device: torch.device) -> OutputsOf:
        """It runs on the CPU, whatever the device."""
        return self._predict

    def _predict(self, split: Split) -> Tensor:
        tanimoto, gaussian = _kernels(self.tensors, split)
        values = gaussian.lerp(tanimoto, self.tensors["share"]) @ self.tensors["coefficients"]
        return values.expand(self.seeds, -1, -1)


def _kernels(trained: Mapping[str, Tensor], split: Split) -> tuple[Tensor, Tensor]:
    """Each is [P, training molecules]."""
    assert split.fingerprints is not None
    assert split.descriptors is not None
    # min(a, b) is the number of levels that both counts exceed.
    new, others = (
        torch.cat([counts > level for level in range(_MOST_COUNTED)], 1).float()
        for counts in (split.fingerprints, trained["fingerprints"])
    )
    shared = (others.to_sparse() @ new.T).T.double()
    tanimoto = shared / (new.sum(1)[:, None] + others.sum(1) - shared).clamp(min=1)
    new, others = (
        ((values.double() - trained["mean"]) / trained["spread"]).clamp(-_CLIP, _CLIP)
        for values in (split.descriptors, trained["descriptors"])
    )
    return tanimoto, (-torch.cdist(new, others).square() / (4 * new.size(1))).exp()
