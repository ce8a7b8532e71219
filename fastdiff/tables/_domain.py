"""Whether a row is like those that a run was trained on."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import pandas as pd
import safetensors.numpy
import torch
from torch import Tensor

from fastdiff.datasets import Dataset, Split
from fastdiff.tables._encoding import EDGE, LINK, Encoding
from fastdiff.tables._features import Category, Encoder
from fastdiff.tables._nearest import TrainingMolecules
from fastdiff.tables.reading._table import TEXT

_SAMPLE, _AXES, _CELLS_AT_ONCE = 4000, 32, 1 << 21
_MARGIN = 0.5  # of a feature's range, on either side
_NEAR, _SLACK = 0.99, 1.1  # the radius holds this share of the rows, and is widened by this factor
_LEAST_VARIANCE = 0.02  # of the mean variance: rows need not stay exactly within a subspace
_SHARE_OUTSIDE = 0.05  # at most, of the validation molecules
_ALWAYS_INSIDE = 0.5  # a molecule with this similarity
_LEAST_DIFFICULTY = 0.3
_SIMILARITY = "least_similarity"


@dataclass(frozen=True)
class Envelope:
    """A range for each feature and count, and a Mahalanobis ellipsoid around the features.

    The ellipsoid has the first principal `axes`, and one variance for all other directions.
    """

    low: np.ndarray
    high: np.ndarray
    center: np.ndarray
    axes: np.ndarray
    variances: np.ndarray
    radius: np.ndarray

    @classmethod
    def fit(cls, features: Tensor, counts: Tensor) -> Self:
        from sklearn.utils.extmath import randomized_svd  # slow to import, and only training does

        low = torch.cat([features.amin(0), counts.amin(0)])
        high = torch.cat([features.amax(0), counts.amax(0)])
        margin = _MARGIN * (high - low) + 1e-5 * (1 + high.abs())
        order = np.random.default_rng(0).permutation(len(features))[:_SAMPLE]
        # The rows that make the axes lie too close to them, so others give the radius.
        halves = order[: (len(order) + 1) // 2], order[len(order) // 2 :]
        fitted, held = (features[rows].double().numpy() for rows in halves)
        center, width = fitted.mean(0), fitted.shape[1]
        fitted, axes = fitted - center, np.zeros((0, width))
        if width:
            axes = randomized_svd(fitted, min(_AXES, *fitted.shape), n_iter=2, random_state=0)[2]
        total, along = (fitted**2).mean(0).sum(), ((fitted @ axes.T) ** 2).mean(0)
        variances = np.append(along, (total - along.sum()) / max(width - len(axes), 1))
        variances = np.maximum(variances, _LEAST_VARIANCE * total / max(width, 1) + 1e-12)
        radius = _SLACK * np.quantile(_distances(held - center, axes, variances), _NEAR)
        ranges = (low - margin).numpy(), (high + margin).numpy()
        return cls(*ranges, center, np.ascontiguousarray(axes), variances, np.array([radius]))

    def contains(self, features: Tensor, counts: Tensor) -> np.ndarray:
        found = []
        for some in _chunks(features, counts):
            rows = torch.cat(some, 1).numpy()
            offsets = rows[:, : len(self.center)] - self.center
            is_near = _distances(offsets, self.axes, self.variances) <= self.radius + 1e-6
            found.append(is_near & ((self.low <= rows) & (rows <= self.high)).all(1))
        return np.concatenate(found)


@dataclass(frozen=True)
class Domain:
    """A pair is within it if both ends are. A molecule needs a similar one in the `library`."""

    encoding: Encoding | None
    envelopes: dict[str, Envelope]
    library: TrainingMolecules | None = None
    least_similarity: float = 0.0

    @classmethod
    def fit(cls, dataset: Dataset) -> Self:
        encoding, seen = dataset.encoding, dataset.train
        if encoding and encoding.level == LINK:  # training hides many of the edges
            seen = dataset.tests["test"]
        described = {key: rows for key, *rows in _descriptions(seen, encoding, every_node=True)}
        if "edges" in described:
            extras = torch.cat([_extras(view) for view in dataset.views["train"]])
            described["edges"] = [*_encoded(extras, encoding.edge_features)]
        envelopes = {key: Envelope.fit(*rows) for key, rows in described.items()}
        if not encoding or seen.smiles is None:
            return cls(encoding, envelopes)
        library = TrainingMolecules.of(seen.smiles, _fingerprints(seen))
        similarities = library.nearest(_fingerprints(dataset.valid))[1]
        least = min(
            float(np.quantile(similarities, _SHARE_OUTSIDE, method="lower")), _ALWAYS_INSIDE
        )
        return cls(encoding, envelopes, library, least)

    @classmethod
    def from_bytes(
        cls, encoding: Encoding | None, content: bytes, library: TrainingMolecules | None
    ) -> Self:
        arrays = safetensors.numpy.load(content)
        least = float(arrays.pop(_SIMILARITY)[0])
        envelopes = {
            key: Envelope(*(arrays[f"{key}/{field.name}"] for field in fields(Envelope)))
            for key in {name.partition("/")[0] for name in arrays}
        }
        return cls(encoding, envelopes, library, least)

    def to_bytes(self) -> bytes:
        """Serializes the statistics only. The training molecules have a file of their own."""
        arrays = {
            f"{key}/{name}": array
            for key, envelope in self.envelopes.items()
            for name, array in vars(envelope).items()
        }
        return safetensors.numpy.save(arrays | {_SIMILARITY: np.array([self.least_similarity])})

    def difficulty(self, split: Split | None) -> np.ndarray | float:
        """How wide a row's interval is: errors grow with the distance to the nearest molecule."""
        if self.library is None or split is None:
            return 1.0
        return _LEAST_DIFFICULTY + 1 - self.library.nearest(_fingerprints(split))[1]

    def columns(self, split: Split | None) -> pd.DataFrame:
        """The columns that `predict` adds for a split's rows, which are empty without a split."""
        inside, smiles, similarities = np.ones(0, bool), np.zeros(0, object), np.zeros(0)
        if split is not None:
            checks = []
            for key, features, counts in _descriptions(split, self.encoding):
                is_inside = self.envelopes[key].contains(features, counts)
                if key == "nodes" and split.index is not None:
                    places = split.index.cpu().unique(return_inverse=True)[1]
                    is_inside = is_inside[torch.atleast_2d(places).numpy()].all(0)
                checks.append(is_inside)
            inside = np.all(checks, axis=0)
            if self.library:
                smiles, similarities = self.library.nearest(_fingerprints(split))
                inside &= similarities >= self.least_similarity
        columns = {"in_domain": pd.array(inside, dtype="boolean")}
        if self.library:
            columns["nearest_smiles"] = pd.array(smiles, dtype=TEXT)
            columns["nearest_similarity"] = similarities.round(4)
        return pd.DataFrame(columns)


def _descriptions(
    split: Split, encoding: Encoding | None, every_node: bool = False
) -> Iterator[tuple[str, Tensor, Tensor]]:
    """The features, and counts such as degrees, of the split's graphs, or nodes and edges."""
    x, batch = split.data.x.detach().cpu(), split.data.batch
    if split.index is None:
        batch = torch.zeros(len(x), dtype=torch.int64) if batch is None else batch.cpu()
        sizes = batch.bincount()[:, None].float()
        sums = torch.zeros(len(sizes), x.size(1))
        for graphs, rows in _chunks(batch, x):  # as floats, all atoms would take much memory
            sums.index_add_(0, graphs, rows.float())
        yield "graphs", sums / sizes.clamp(min=1), sizes
        if encoding and encoding.smiles and (encoder := encoding.node_features).columns:
            columns = _extras(split)[:, 2 : 2 + encoder.width]  # after the two inputs for the size
            yield "columns", *_encoded(columns, encoder)
        return
    nodes = slice(None) if every_node else split.index.cpu().unique()
    degrees = split.data.edge_index.cpu().flatten().bincount(minlength=len(x))[nodes]
    features, counts = _encoded(x[nodes], encoding.node_features if encoding else None)
    yield "nodes", features, torch.column_stack([counts, degrees.float()])
    if encoding and encoding.level == EDGE and encoding.edge_features.columns:
        yield "edges", *_encoded(_extras(split), encoding.edge_features)


def _encoded(rows: Tensor, encoder: Encoder | None) -> tuple[Tensor, Tensor]:
    """The encoder's columns, and for each category whether it is known: an unseen one is zeros."""
    if encoder is None:
        return rows, torch.zeros(len(rows), 0)
    features = rows[:, : encoder.width].float()
    blocks = features.split([column.width for column in encoder.columns], 1)
    pairs = zip(encoder.columns, blocks, strict=False)
    known = [block.sum(1) for column, block in pairs if isinstance(column, Category)]
    return features, torch.column_stack([features[:, :0], *known])


def _extras(split: Split) -> Tensor:
    assert split.extras is not None
    return split.extras


def _fingerprints(split: Split) -> np.ndarray:
    assert split.fingerprints is not None
    return split.fingerprints.numpy()


def _chunks(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    rows = max(1, _CELLS_AT_ONCE * len(tensors[0]) // max(sum(map(Tensor.numel, tensors)), 1))
    return zip(*(tensor.split(rows) for tensor in tensors), strict=True)


def _distances(offsets: np.ndarray, axes: np.ndarray, variances: np.ndarray) -> np.ndarray:
    along = (offsets @ axes.T) ** 2
    across = ((offsets**2).sum(1) - along.sum(1)).clip(min=0)
    return np.column_stack([along, across]) @ (1 / variances)
