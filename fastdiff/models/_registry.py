"""The models by name. Names and keyword arguments are stored in run folders."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch.nn import Module

from fastdiff.models import baselines
from fastdiff.models._adit import ADiT
from fastdiff.models._hidnet import HiDNet


@dataclass(frozen=True)
class ModelEntry:
    """`build(in_channels=, hidden_channels=, out_channels=, ...)` gives `model(x, graph)`.

    Its keyword defaults are the model's settings, except those in `unused`. A `transductive` model
    reads which nodes are the training nodes, so it suits only node tasks on a graph it has seen.
    Where a preset has no table for a model, it has that of the model that it `extends`.
    """

    build: Callable[..., Module]
    summary: str
    unused: tuple[str, ...] = ()
    transductive: bool = False
    extends: str | None = None


def _baseline(build: Callable[..., Module], summary: str, *unused: str) -> ModelEntry:
    transductive = getattr(build, "reads_training_nodes", False)
    return ModelEntry(build, f"baseline: {summary}", unused, transductive)


def _euler(coupling: str, summary: str, *unused: str) -> ModelEntry:
    return _baseline(partial(baselines.EulerDiffusion, coupling), summary, *unused)


MODELS = {
    "adit-series": ModelEntry(
        partial(ADiT, solver="series"),
        "advective diffusion transformer, by a truncated series",
        unused=("solver", "theta", "gamma"),
    ),
    "adit-inverse": ModelEntry(
        partial(ADiT, solver="inverse"),
        "advective diffusion transformer, by a linear solve",
        unused=("solver", "order", "gamma"),
    ),
    "adit-two-hop": ModelEntry(
        partial(ADiT, gamma=0.3),
        "ADiT whose advection is HiD-Net's two-hop operator",
        extends="adit-series",
    ),
    "adit-nonlinear": ModelEntry(
        partial(ADiT, solver="nonlinear", order=2),
        "ADiT whose attention is recomputed at every step",
        unused=("solver", "theta", "gamma"),
        extends="adit-series",
    ),
    "hidnet": ModelEntry(
        HiDNet, "high-order graph diffusion network", unused=("learn_coefficients",)
    ),
    "hidnet-learned": ModelEntry(
        partial(HiDNet, learn_coefficients=True),
        "HiD-Net with learned coefficients per step",
        unused=("learn_coefficients",),
        extends="hidnet",
    ),
    "gcn": _baseline(baselines.GCN, "graph convolutional network"),
    "mlp": _baseline(baselines.MLP, "ignores the graph"),
    "gat": _baseline(baselines.GAT, "graph attention network"),
    "sgc": _baseline(baselines.SGC, "a linear model of smoothed features"),
    "appnp": _baseline(baselines.APPNP, "an MLP, then personalized PageRank"),
    "gdc": _baseline(baselines.GDC, "GCN on a sparsified heat kernel"),
    "grand": _baseline(baselines.GRAND, "continuous diffusion with edge attention"),
    "grand++": _baseline(baselines.GRANDPlusPlus, "GRAND with a source at the training nodes"),
    "dgc": _baseline(baselines.DGC, "SGC in many short steps"),
    "adc": _baseline(baselines.ADC, "heat kernels with learned times"),
    "amp": _baseline(baselines.AMP, "an MLP, then steps with a residual that adapts per node"),
    "dagnn": _baseline(baselines.DAGNN, "an MLP, then a gated sum over hops"),
    "graphtrans": _baseline(baselines.GraphTrans, "a GCN, then a softmax Transformer"),
    "graphgps": _baseline(baselines.GraphGPS, "GCN beside Performer attention"),
    "difformer": _baseline(baselines.DIFFormer, "GCN beside linear attention"),
    "diff-linear": _euler("linear", "diffusion along the adjacency"),
    "diff-multilayer": _euler("multilayer", "the same with a layer after each step"),
    "diff-time": _euler("time", "diffusion along edge attention", "norm"),
    "diff-nonlocal": _euler("nonlocal", "diffusion along global attention alone", "norm"),
}

# These mix nodes only by sparse products, attention summaries and batch norm, all of which work on
# a graph that is split between processes. Any other model is refused there.
SPLITTABLE = (
    *("adit-series", "adit-inverse", "adit-two-hop", "adit-nonlinear"),
    *("hidnet", "hidnet-learned"),
    *("gcn", "mlp", "sgc", "appnp", "dgc", "adc", "amp", "dagnn", "graphgps", "difformer"),
    *("diff-linear", "diff-multilayer", "diff-nonlocal"),
)
