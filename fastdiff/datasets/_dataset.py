"""What every source of data becomes: a name, tables, molecules, a PyG graph or a prepared file."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor
from torch_geometric.data import Data


def without_edge_attr(data: Data) -> Data:
    return data if data.edge_attr is None else Data(**data.to_dict() | {"edge_attr": None})


@dataclass(frozen=True)
class Split:
    """A graph as a model may see it, and what to predict in it.

    Args:
        data: Has `x` and `edge_index`, and optionally `edge_weight`, `edge_attr` and `batch`.
            Many graphs are their disjoint union. Multi-hot features may be booleans.
        index: Nodes [P], or pairs [2, P] that need not be edges, or None for each graph.
        labels: A class index [P], or a row of values [P, T] with NaN where unknown. Those of
            nodes are by default in `data.y`.
        extras: Inputs [P, W] that go past the graph model, straight to its head.
        closeness: Of links, inputs [P, W] that only the regression for their probability gets.
        fingerprints: Of molecules, their Morgan counts [P, 2048] as uint8.
        descriptors: Of molecules, RDKit's descriptors and then a table's other features [P, D].
        smiles: Of the molecules that a run trains and is scored on, their canonical SMILES.

    Examples:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> data = Data(torch.ones(3, 2), torch.tensor([[0], [1]]), y=torch.tensor([7, 8, 9]))
        >>> Split(data, torch.tensor([2, 0])).y
        tensor([9, 7])
    """

    data: Data
    index: Tensor | None
    labels: Tensor | None = None
    extras: Tensor | None = None
    closeness: Tensor | None = None
    fingerprints: Tensor | None = None
    descriptors: Tensor | None = None
    smiles: Sequence[str] | None = None

    @property
    def y(self) -> Tensor:
        """The label of each node, pair or graph that is predicted."""
        return self.data.y[self.index] if self.labels is None else self.labels


@dataclass(frozen=True, repr=False)
class Dataset:
    """Splits, which may share one graph or each have their own, and the task to learn on them.

    Args:
        train: What a model learns from.
        valid: What selects its epoch.
        tests: What it is scored on, by name.
        task: "node", "edge" or "graph", a hyphen, and "classification", "binary", "multilabel"
            or "regression". Tables have "columns", where each target column has its own kind.
        flow: The direction of messages, as in `Graph`.
        stand_in_features: Whether the features are random, so that scores mean nothing.
        metric: Selects the epoch, in place of the task's own.
        classes: By default, as many as the labels show.
        folds: Further training splits. Where labels or links are inputs, each hides its own.
        name: The data set or file.
        options: The settings that it was loaded with.
        preset: The shipped preset that applies, by default that of tables with such a task.
        encoding: Of tables: how they became numbers.
        rows: Of tables: the part that each row went to.
        fingerprint: Of tables: a digest of their content.
        against_random: Of a table of links: those of "valid" or "test" beside random non-links.

    Examples:
        >>> import torch
        >>> from torch_geometric.data import Data
        >>> data = Data(torch.randn(90, 8), torch.randint(90, (2, 400)), y=torch.arange(90) % 3)
        >>> Dataset.transductive(data, *torch.arange(90).split(30))
        Dataset('data', node-classification, train=30, valid=30, test=30)
    """

    train: Split
    valid: Split
    tests: dict[str, Split]
    task: str = "node-classification"
    flow: str = "source_to_target"
    stand_in_features: bool = False
    metric: str | None = None
    classes: int | None = None
    folds: Sequence[Split] = ()
    name: str = "data"
    options: Mapping[str, Any] = field(default_factory=dict)
    preset: str | None = None
    encoding: Any = None
    rows: Any = None
    fingerprint: str = ""
    against_random: Callable[[str], Iterable[Split]] | None = None

    @staticmethod
    def transductive(
        data: Data, train: Tensor, valid: Tensor, test: Tensor, **fields: Any
    ) -> "Dataset":
        """Three sets of nodes in one graph.

        Args:
            data: The graph, with a label per node in `y`.
            train: The indices [P] of the training nodes.
            valid: Those of the validation nodes.
            test: Those of the test nodes.
            **fields: Further fields of the `Dataset`, such as `task`.
        """
        tests = {"test": Split(data, test)}
        return Dataset(Split(data, train), Split(data, valid), tests, **fields)

    @property
    def level(self) -> str:
        """What has a label: "node", "edge" or "graph"."""
        return self.task.partition("-")[0]

    @property
    def splits(self) -> dict[str, Split]:
        """Every split by name: "train", "valid" and the tests."""
        return {"train": self.train, "valid": self.valid, **self.tests}

    @property
    def views(self) -> dict[str, list[Split]]:
        """The splits, with every fold of training."""
        return {name: [split] for name, split in self.splits.items()} | {
            "train": [self.train, *self.folds]
        }

    def with_views(self, views: Mapping[str, Sequence[Split]]) -> "Dataset":
        """A copy with other splits.

        Args:
            views: The new splits, in the form of `views`.
        """
        (train, *folds), (valid,) = views["train"], views["valid"]
        tests = {name: views[name][0] for name in self.tests}
        return replace(self, train=train, folds=folds, valid=valid, tests=tests)

    def __repr__(self) -> str:
        sizes = (f"{name}={sum(len(s.y) for s in views)}" for name, views in self.views.items())
        return f"Dataset({self.name!r}, {self.task}, {', '.join(sizes)})"
