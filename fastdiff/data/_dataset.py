"""What a loader returns."""

from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor
from torch_geometric.data import Data


@dataclass(frozen=True)
class Split:
    """A graph (`x`, `edge_index`, `y`) and the indices of the nodes that count in it."""

    data: Data
    nodes: Tensor


@dataclass(frozen=True)
class Dataset:
    """Splits, which may share one graph or each have their own, and the task to learn on them."""

    train: Split
    valid: Split
    tests: dict[str, Split]
    task: str = "node-classification"
    flow: str = "source_to_target"
    stand_in_features: bool = False

    @classmethod
    def transductive(
        cls, data: Data, train: Tensor, valid: Tensor, test: Tensor, **fields: Any
    ) -> Self:
        """Three sets of nodes in one graph."""
        return cls(Split(data, train), Split(data, valid), {"test": Split(data, test)}, **fields)

    @property
    def splits(self) -> dict[str, Split]:
        return {"train": self.train, "valid": self.valid, **self.tests}
