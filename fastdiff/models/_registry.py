"""The models by name. Names and keyword arguments are stored in run folders."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch.nn import Module

from fastdiff.models import ADiT, HiDNet
from fastdiff.models.baselines import GCN, MLP


@dataclass(frozen=True)
class ModelEntry:
    """`build(in_channels=, hidden_channels=, out_channels=, ...)` gives `model(x, graph)`.

    Its keyword defaults are the model's settings, except those in `unused`.
    """

    build: Callable[..., Module]
    summary: str
    unused: tuple[str, ...] = ()


MODELS = {
    "adit-series": ModelEntry(
        partial(ADiT, solver="series"),
        "advective diffusion transformer, by a truncated series",
        unused=("solver", "theta"),
    ),
    "adit-inverse": ModelEntry(
        partial(ADiT, solver="inverse"),
        "advective diffusion transformer, by a linear solve",
        unused=("solver", "order"),
    ),
    "hidnet": ModelEntry(HiDNet, "high-order graph diffusion network"),
    "gcn": ModelEntry(GCN, "baseline: graph convolutional network"),
    "mlp": ModelEntry(MLP, "baseline: ignores the graph"),
}
