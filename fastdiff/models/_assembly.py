"""Any registered model, fitted to a task: its edge features and its node, edge or graph outputs.

There is no separate atom or bond encoder. A sum of embeddings is a linear map of the multi-hot
row, so the backbone's first layer is one.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import Linear, Module, Parameter, ReLU, Sequential

from fastdiff.graph import Graph, check_choice
from fastdiff.models._custom import CUSTOM
from fastdiff.models._decoders import EdgeDecoder, GraphDecoder, JointHead
from fastdiff.models._registry import MODELS, ModelEntry
from fastdiff.ops import Features, check_rate, gather_edges

_DIRECT_WIDTH = 32
_INITIAL_CORRECTION = 0.1
_DECODER_SETTINGS: dict[str, dict[str, Any]] = {
    "node": {},
    "edge": {"decoder": "affine"},
    "graph": {"decoder": "affine", "pooling": "mean", "fingerprint_dropout": 0.0},
}


def task_settings(level: str, edge_features: bool) -> dict[str, Any]:
    """The settings that `assemble` adds to a model's own on such a task, with their defaults."""
    return _DECODER_SETTINGS[level] | ({"edge_features": True} if edge_features else {})


def assemble(
    name: str,
    entry: ModelEntry | None = None,
    /,
    *,
    in_channels: int,
    hidden_channels: int,
    out_channels: int,
    level: str = "node",
    edge_channels: int = 0,
    edge_features: bool = True,
    decoder: str = "affine",
    pooling: str = "mean",
    fingerprint_dropout: float = 0.0,
    extra_channels: int | None = None,
    fingerprint_channels: int = 0,
    corrects: bool = False,
    **arguments: Any,
) -> Module:
    """The model `name` with its `arguments`, in an `Assembly` if it needs a decoder or edges.

    An unregistered model brings its `entry`. With `extra_channels`, the result is a `Predictor`.
    """
    check_choice(name, "level", level, tuple(_DECODER_SETTINGS))
    entry = entry or MODELS[name]
    build = entry.build
    if level != "node" and entry.transductive:
        raise ValueError(f"{name} needs labelled nodes, so it cannot learn targets of {level}s")
    edge_use = None
    if edge_channels and edge_features:
        if "edge_dim" in inspect.signature(build).parameters:
            edge_use, arguments["edge_dim"] = "messages", edge_channels
        elif name != CUSTOM:  # a user's own module gets x as it is
            edge_use, in_channels = "features", in_channels + edge_channels

    head: EdgeDecoder | GraphDecoder | None = None
    joint = None
    if level == "edge":
        head = EdgeDecoder(hidden_channels, out_channels, decoder)
    elif level == "graph":
        check_choice("a graph task", "decoder", decoder, ("affine", "mlp", "joint"))
        check_rate("a graph task", "fingerprint_dropout", fingerprint_dropout)
        if decoder == "joint" and extra_channels:
            sizes = 4 * hidden_channels, extra_channels, fingerprint_channels, out_channels
            joint = JointHead(*sizes, arguments.get("dropout", 0.0), fingerprint_dropout)
            head = GraphDecoder(hidden_channels, sizes[0], False, pooling)
        else:
            head = GraphDecoder(hidden_channels, out_channels, decoder != "affine", pooling)
    backbone = build(
        in_channels=in_channels,
        hidden_channels=hidden_channels,
        out_channels=out_channels if head is None else head.in_channels,
        **arguments,
    )
    network = Assembly(backbone, head, edge_use) if head or edge_channels else backbone
    if extra_channels is None:
        return network
    return Predictor(network, extra_channels, out_channels, corrects, joint)


class Assembly(Module):
    """A node-level backbone and a decoder.

    `edge_use` is "messages" if the backbone takes `edge_attr`, "features" if each node gets the
    sum over its edges as further features, and None if they are ignored.
    """

    def __init__(
        self, backbone: Module, decoder: EdgeDecoder | GraphDecoder | None, edge_use: str | None
    ) -> None:
        super().__init__()
        self.backbone, self.decoder, self.edge_use = backbone, decoder, edge_use
        self.reads_training_nodes = getattr(backbone, "reads_training_nodes", False)
        self.reads_booleans = getattr(backbone, "reads_booleans", False)

    def forward(
        self,
        x: Features,
        graph: Graph,
        edge_attr: Tensor | None = None,
        pairs: Tensor | None = None,
        extend: Callable[[Tensor], Tensor] | None = None,
        **extras: Tensor,
    ) -> Tensor:
        """On a split graph, `extend` appends the other processes' rows that `pairs` refer to."""
        if self.edge_use is not None:
            if edge_attr is None:
                raise ValueError("the model was built for edge features, but the graph has none")
            if self.edge_use == "messages":
                extras["edge_attr"] = edge_attr
            else:
                assert isinstance(x, Tensor)
                x = torch.cat([x, gather_edges(edge_attr, graph, None)], 1)
        z = self.backbone(x, graph, **extras)
        if self.decoder is None:
            return z
        if extend is not None:
            z = extend(z)
        return self.decoder(z, pairs if isinstance(self.decoder, EdgeDecoder) else graph)


class Predictor(Module):
    """A network with `extras`, further inputs of each target that the network does not see.

    `combine` adds an MLP of the extras to the network's output. With `corrects`, the extras are a
    prediction, and the output is a correction whose weight starts small. A `joint` head instead
    takes both the output and the extras.
    """

    def __init__(
        self,
        network: Module,
        extra_channels: int,
        out_channels: int,
        corrects: bool,
        joint: JointHead | None,
    ) -> None:
        super().__init__()
        self.network, self.joint = network, joint
        self.reads_booleans = getattr(network, "reads_booleans", False)
        self.shares = Parameter(torch.tensor([_INITIAL_CORRECTION, 1.0])) if corrects else None
        self.direct: Module = torch.nn.Identity()
        if extra_channels and not corrects and joint is None:
            last = Linear(_DIRECT_WIDTH, out_channels)
            self.direct = Sequential(Linear(extra_channels, _DIRECT_WIDTH), ReLU(), last)

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        return self.network(*args, **kwargs)

    def combine(self, output: Tensor, extras: Tensor) -> Tensor:
        if self.joint is not None:
            return self.joint(output, extras)
        if self.shares is None:
            return output + self.direct(extras)
        return self.shares[0] * output + self.shares[1] * extras
