"""Dividing labelled units (nodes, edges or molecules) into training, validation and test."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.utils import resample

from fastdiff.tables.reading._spelling import counted
from fastdiff.tables.reading._split_columns import PARTS, TEST, TRAIN, UNUSED, VALID


@dataclass(frozen=True)
class Splitter:
    """Each method gives a part per unit. `held_out` is the share of validation, and of test."""

    labelled: np.ndarray
    held_out: float
    seed: int

    def __post_init__(self) -> None:
        if (count := int(self.labelled.sum())) < 2 + len(PARTS):
            raise ValueError(f"{counted(count, 'labelled row')} cannot be split; 5 are the least")

    def at_random(self) -> np.ndarray:
        return self._in_order(self._generator.permutation(np.flatnonzero(self.labelled)))

    def stratified(self, strata: np.ndarray) -> np.ndarray:
        """Each stratum, such as a class, is spread evenly over the parts."""
        parts, random = np.where(self.labelled, TRAIN, UNUSED), self._generator
        for part in (TEST, VALID):  # `train_test_split` would refuse a class of one member
            free, size = np.flatnonzero(parts == TRAIN), self._sizes[part]
            options = {"n_samples": size, "stratify": strata[free], "random_state": random}
            parts[resample(free, replace=False, **options)] = part
            _add_second_stratum(parts, part, strata, random)
        return parts

    def with_copies_together(self, original: np.ndarray) -> np.ndarray:
        """At random, but units with the same `original` stay together, or they would leak."""
        labelled = np.bincount(original[self.labelled], minlength=original.max() + 1) > 0
        parts = Splitter(labelled, self.held_out, self.seed).at_random()
        return np.where(self.labelled, parts[original], UNUSED)

    def by_group(self, groups: np.ndarray, noun: str, *, rarest_out: bool = False) -> np.ndarray:
        """Each group goes whole to the part that lacks the most units."""
        _, member_of, sizes = np.unique(
            groups[self.labelled], return_inverse=True, return_counts=True
        )
        if len(sizes) < len(PARTS):
            raise ValueError(f"a split by {noun} needs 3 of them with labels, not {len(sizes)}")
        order, lacking = self._generator.permutation(len(sizes)), self._sizes
        priority = sizes if rarest_out else np.where(2 * sizes > lacking[TEST], sizes, 0)
        order = order[np.argsort(-priority[order], kind="stable")]
        part_of, empty = np.empty(len(sizes), dtype=int), [TRAIN, VALID, TEST]
        for left, group in zip(range(len(order), 0, -1), order, strict=True):
            part = empty[0] if left == len(empty) else lacking.index(max(lacking))
            part_of[group] = part
            lacking[part] -= sizes[group]
            empty = [other for other in empty if other != part]
        parts = np.full(len(self.labelled), UNUSED)
        parts[self.labelled] = part_of[member_of]
        return parts

    def by_time(
        self, times: np.ndarray, original: np.ndarray, column: str
    ) -> tuple[np.ndarray, list[float]]:
        """Also the last times of training and of validation. Equal times stay together."""
        dated = self.labelled & ~np.isnan(times)
        firsts = pd.Series(times[dated]).groupby(original[dated]).min()
        moments, sizes = np.unique(firsts, return_counts=True)
        if len(moments) < len(PARTS):
            raise ValueError(
                f"a split by time needs 3 different times in {column}, but the labels have "
                f"{len(moments)}; an id with several rows counts at the last of their times, "
                "and an edge or molecule at the first"
            )
        shares = sizes.cumsum() / sizes.sum()
        first = int(abs(shares[:-2] - (1 - 2 * self.held_out)).argmin())
        second = first + 1 + int(abs(shares[first + 1 : -1] - (1 - self.held_out)).argmin())
        cuts = [float(moments[first]), float(moments[second])]
        return np.where(dated, np.searchsorted(cuts, times), UNUSED), cuts

    def as_given(self, given: np.ndarray, column: str) -> np.ndarray:
        """A missing validation part is drawn from the training part."""
        parts = np.where(self.labelled, given, UNUSED)
        for part in (TRAIN, TEST):
            if not (parts == part).any():
                raise ValueError(f"no labelled row has {PARTS[part]} in {column}")
        if not (parts == VALID).any():
            drawn = Splitter(parts == TRAIN, self.held_out, self.seed).at_random()
            parts[drawn == TEST] = VALID
        return parts

    def drop_copies_across_parts(
        self, parts: np.ndarray, original: np.ndarray, keep: str
    ) -> np.ndarray:
        """Units of one `original` stay only in the first (`min`) or last (`max`) of their parts."""
        kept = pd.Series(parts).mask(parts == UNUSED).groupby(original).transform(keep)
        return np.where(parts == kept.to_numpy(), parts, UNUSED)

    def _in_order(self, units: np.ndarray) -> np.ndarray:
        parts = np.full(len(self.labelled), UNUSED)
        parts[units] = np.repeat(np.arange(len(PARTS)), self._sizes)
        return parts

    @property
    def _generator(self) -> np.random.RandomState:
        return np.random.RandomState(self.seed)  # whose stream NumPy never changes

    @property
    def _sizes(self) -> list[int]:
        count = int(self.labelled.sum())
        held = max(1, round(self.held_out * count))
        return [count - 2 * held, held, held]


MakeSplitter = Callable[[np.ndarray, float, int], Splitter]


def _add_second_stratum(
    parts: np.ndarray, part: int, strata: np.ndarray, random: np.random.RandomState
) -> None:
    """A part of one class has no score, so it trades a unit for one that training can spare."""
    members, trained = (random.permutation(np.flatnonzero(parts == each)) for each in (part, TRAIN))
    if len(members) > 1 and np.ptp(strata[members]) == 0:
        others = trained[strata[trained] != strata[members[0]]]
        for spare in others[pd.Series(strata[others]).duplicated().to_numpy()][:1]:
            parts[spare], parts[members[0]] = part, TRAIN
