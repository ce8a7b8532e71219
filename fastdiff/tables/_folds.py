"""Splits for cross-validation, in which every labelled unit is tested once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
from sklearn.model_selection import GroupKFold

from fastdiff.tables._splitter import Splitter
from fastdiff.tables.reading._split_columns import TEST, TRAIN, UNUSED


@dataclass(frozen=True)
class FoldSplitter(Splitter):
    """Tests on `fold` of `folds`, and draws validation from the others in the same way."""

    fold: int
    folds: int

    def at_random(self) -> np.ndarray:
        return self._split_rest(self._test_units(np.zeros(len(self.labelled))), Splitter.at_random)

    def stratified(self, strata: np.ndarray) -> np.ndarray:
        return self._split_rest(self._test_units(strata), lambda rest: rest.stratified(strata))

    def with_copies_together(self, original: np.ndarray) -> np.ndarray:
        shuffled = self._generator.permutation(original.max() + 1)[original]
        tested = self._test_groups(shuffled, "different rows")
        return self._split_rest(tested, lambda rest: rest.with_copies_together(original))

    def by_group(self, groups: np.ndarray, noun: str, *, rarest_out: bool = False) -> np.ndarray:
        tested = self._test_groups(groups, noun)
        return self._split_rest(
            tested, lambda rest: rest.by_group(groups, noun, rarest_out=rarest_out)
        )

    def by_time(self, times: np.ndarray, original: np.ndarray, column: str) -> NoReturn:
        raise ValueError(f"--folds would train on the future of {column}; leave one of them out")

    def as_given(self, given: np.ndarray, column: str) -> np.ndarray:
        """A column has one split only, so its rows get random folds."""
        used = self.labelled & (given != UNUSED)
        return FoldSplitter(used, self.held_out, self.seed, self.fold, self.folds).at_random()

    def _test_units(self, strata: np.ndarray) -> np.ndarray:
        units = self._generator.permutation(np.flatnonzero(self.labelled))
        self._require(len(units), "labelled rows")
        return units[np.argsort(strata[units], kind="stable")][self.fold :: self.folds]

    def _test_groups(self, groups: np.ndarray, noun: str) -> np.ndarray:
        units = np.flatnonzero(self.labelled)
        self._require(len(np.unique(groups[units])), noun)
        splits = list(GroupKFold(self.folds).split(units, groups=groups[units]))
        return units[splits[self.fold][1]]

    def _require(self, count: int, noun: str) -> None:
        if count < self.folds:
            raise ValueError(f"--folds {self.folds} needs as many {noun}, but there are {count}")

    def _split_rest(
        self, tested: np.ndarray, split: Callable[[Splitter], np.ndarray]
    ) -> np.ndarray:
        rest = self.labelled.copy()
        rest[tested] = False
        parts = split(Splitter(rest, self.held_out, self.seed))
        parts[parts == TEST], parts[tested] = TRAIN, TEST
        return parts
