"""Full-batch tasks with one prediction per node."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from statistics import fmean

import torch
from torch import Tensor
from torch.nn import Module
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, mse_loss, one_hot

from fastdiff.data import Dataset
from fastdiff.graph import Graph
from fastdiff.ops._features import Features, compress
from fastdiff.training._metrics import accuracy, macro_f1, rmse, roc_auc
from fastdiff.training._task import Scores, Task

_CLASS_METRICS = {"accuracy": accuracy, "macro_f1": macro_f1, "roc_auc": roc_auc}


@dataclass(frozen=True)
class _Batch:
    """A split on the device. `y` holds the targets of `nodes` alone."""

    x: Features
    graph: Graph
    nodes: Tensor
    y: Tensor

    def predict(self, model: Module) -> Tensor:
        return model(self.x, self.graph).index_select(0, self.nodes)


class NodeTask:
    """Targets are class indices [N] or values [N, C]. Splits of one graph share its preparation."""

    def __init__(
        self,
        dataset: Dataset,
        device: torch.device,
        *,
        criterion: Callable[[Tensor, Tensor], Tensor],
        metrics: Mapping[str, Callable[[Tensor, Tensor], float]],
        metric: str,
        higher_is_better: bool = True,
    ) -> None:
        self.metric, self.higher_is_better = metric, higher_is_better
        self._criterion, self._metrics = criterion, metrics
        self._tests = list(dataset.tests)
        self._splits = {}
        prepared: dict[int, tuple[Features, Graph]] = {}
        for name, split in dataset.splits.items():
            data = split.data
            if id(data) not in prepared:
                graph = Graph(data.edge_index.to(device), data.num_nodes, flow=dataset.flow)
                prepared[id(data)] = compress(data.x).to(device), graph
            nodes, y = split.nodes.to(device), data.y[split.nodes].to(device)
            self._splits[name] = _Batch(*prepared[id(data)], nodes, y)

        self.in_channels = dataset.train.data.x.size(1)
        targets = torch.cat([batch.y for batch in self._splits.values()])
        is_regression = targets.is_floating_point()
        self.out_channels = targets.size(1) if is_regression else int(targets.max()) + 1

    def batches(self) -> Iterable[_Batch]:
        return [self._splits["train"]]

    def loss(self, model: Module, batch: _Batch) -> Tensor:
        return self._criterion(batch.predict(model), batch.y)

    def validate(self, model: Module) -> tuple[float, float]:
        batch = self._splits["valid"]
        output = batch.predict(model)
        return float(self._criterion(output, batch.y)), self._metrics[self.metric](output, batch.y)

    def evaluate(self, model: Module) -> Scores:
        scores, graph = {}, None
        for name, batch in self._splits.items():
            if batch.graph is not graph:
                graph, everywhere = batch.graph, model(batch.x, batch.graph)
            output = everywhere[batch.nodes]
            scores[name] = {key: metric(output, batch.y) for key, metric in self._metrics.items()}
        scores["test"] = {
            key: fmean(scores[name][key] for name in self._tests) for key in self._metrics
        }
        return scores


def _one_hot_cross_entropy(logits: Tensor, y: Tensor) -> Tensor:
    """ADiT's loss for two classes: each logit is a binary classifier of its own."""
    return binary_cross_entropy_with_logits(logits, one_hot(y, 2).to(logits.dtype))


TASKS: dict[str, Callable[[Dataset, torch.device], Task]] = {
    "node-classification": partial(
        NodeTask, criterion=cross_entropy, metrics=_CLASS_METRICS, metric="accuracy"
    ),
    "node-binary": partial(
        NodeTask, criterion=_one_hot_cross_entropy, metrics=_CLASS_METRICS, metric="roc_auc"
    ),
    "node-regression": partial(
        NodeTask, criterion=mse_loss, metrics={"rmse": rmse}, metric="rmse", higher_is_better=False
    ),
}
