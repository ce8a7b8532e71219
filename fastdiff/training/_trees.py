"""Boosted trees (LightGBM) on diffused features, with a model for each target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from fastdiff.datasets import Dataset, Split
from fastdiff.tables import Encoding, Target
from fastdiff.training._network import OutputsOf
from fastdiff.training._tree_features import choose_columns, tree_features
from fastdiff.training._work import budget

_SETTINGS = {
    "num_leaves": 31,
    "min_data_in_leaf": 10,
    "feature_fraction": 0.3,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "lambda_l2": 1.0,
    "max_bin": 63,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}
_RANDOM = {"extra_trees": True, "min_data_in_leaf": 3}  # thresholds are drawn, and not searched
_MOST_ROUNDS, _FEWEST_ROUNDS, _PATIENCE = 1000, 10, 50
_UNVALIDATED_ROUNDS = 100  # for a target that no validation row has
_SECONDS = 8
_PER_TREE, _PER_VALUE = 1e7, 11  # the work of a tree, and of each of its non-zero inputs
# With few rounds the learning rate rises, so that their rates still add up to `_TOTAL_RATE`.
_RATE, _FASTEST_RATE, _TOTAL_RATE = 0.05, 0.3, 8


@dataclass(frozen=True)
class Trees:
    """`boosters` has a list for each seed, and in it a LightGBM model for each target."""

    columns: list[int]
    boosters: list[list[Any]]
    encoding: Encoding

    @classmethod
    def fit(cls, dataset: Dataset, seeds: Sequence[int], is_random: bool = False) -> Self | None:
        """None if there are so many classes or targets that each would get but a few trees."""
        encoding, views = dataset.encoding, dataset.views
        columns = choose_columns(dataset)
        train, valid = (
            (
                np.concatenate([tree_features(view, columns, encoding.directed) for view in part]),
                torch.cat([view.y for view in part]).numpy(),
            )
            for part in (views["train"], views["valid"])
        )
        trees = sum(target.width if target.width > 2 else 1 for target in encoding.targets)
        work = trees * (_PER_TREE + _PER_VALUE * np.count_nonzero(train[0]))
        rounds = min(_MOST_ROUNDS, int(budget(_SECONDS, dataset) / work))
        if rounds < _FEWEST_ROUNDS:
            return None
        rate = min(max(_RATE, _TOTAL_RATE / rounds), _FASTEST_RATE)
        settings = _SETTINGS | (_RANDOM if is_random else {}) | {"learning_rate": rate}
        boosters: list[list[Any]] = [[] for _ in seeds]
        for place, target in enumerate(encoding.targets):
            rows = _labelled(target, place, *train), _labelled(target, place, *valid)
            for seed, of_seed in zip(seeds, boosters, strict=True):
                of_seed.append(_boost(target, *rows, settings | {"seed": seed % 2**31}, rounds))
        return cls(columns, boosters, encoding)

    def to_json(self) -> dict[str, Any]:
        texts = [[booster.model_to_string() for booster in of_seed] for of_seed in self.boosters]
        return {"columns": self.columns, "boosters": texts}

    @classmethod
    def from_json(cls, content: Mapping[str, Any], encoding: Encoding) -> Self:
        from lightgbm import Booster

        boosters = [
            [Booster(model_str=text) for text in of_seed] for of_seed in content["boosters"]
        ]
        return cls(content["columns"], boosters, encoding)

    def on(self, device: torch.device) -> OutputsOf:
        """Trees run on the CPU, whatever the device."""
        return self._predict

    def _predict(self, split: Split) -> Tensor:
        x, targets = (
            tree_features(split, self.columns, self.encoding.directed),
            self.encoding.targets,
        )
        of_seeds = [
            torch.cat([_outputs(*pair, x) for pair in zip(targets, boosters, strict=True)], 1)
            for boosters in self.boosters
        ]
        return torch.stack(of_seeds)


_Rows = tuple[np.ndarray, np.ndarray]


def _labelled(target: Target, place: int, x: np.ndarray, y: np.ndarray) -> _Rows:
    """A value that is known only as a bound is taken for that bound."""
    labels, known = y[:, place], ~np.isnan(y[:, place])
    labels = labels if target.classes else (labels - target.shift) / target.scale
    return (x, labels) if known.all() else (x[known], labels[known])


def _boost(
    target: Target, train: _Rows, valid: _Rows, settings: dict[str, Any], rounds: int
) -> Any:
    import lightgbm

    objective: dict[str, Any] = {"objective": "binary" if target.classes else "regression"}
    if target.width > 2:
        objective = {"objective": "multiclass", "num_class": target.width}
    settings = settings | objective | {"num_threads": torch.get_num_threads()}
    rows = lightgbm.Dataset(*train)
    if not len(valid[1]):
        return lightgbm.train(settings, rows, min(rounds, _UNVALIDATED_ROUNDS))
    stopping = lightgbm.early_stopping(_PATIENCE, verbose=False)
    return lightgbm.train(settings, rows, rounds, [rows.create_valid(*valid)], callbacks=[stopping])


def _outputs(target: Target, booster: Any, x: np.ndarray) -> Tensor:
    scores = booster.predict(x, raw_score=True, num_threads=torch.get_num_threads())
    scores = torch.from_numpy(scores).reshape(len(x), -1)
    return torch.cat([torch.zeros_like(scores), scores], 1) if target.width == 2 else scores
