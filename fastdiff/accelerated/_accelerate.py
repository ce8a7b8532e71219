"""`accelerate`, which changes the class of each PyG layer that has a kernel."""

import warnings
from typing import TypeVar

from torch.nn import Module
from torch_geometric.nn import MessagePassing

from fastdiff.accelerated._dispatch import layer_obstacle
from fastdiff.accelerated.layers import ACCELERATED
from fastdiff.nn import has_hooks

Model = TypeVar("Model", bound=Module)


def accelerate(model: Model) -> Model:
    """Puts a model's PyG layers on fastdiff's kernels, in place.

    It serves `GCNConv`, `SAGEConv`, `GraphConv`, `GINConv`, `SGConv`, `APPNP` and `GATConv`. They
    keep their signatures, parameters and `state_dict`, and give the same outputs and gradients up
    to rounding. Any other layer stays PyG's, as do subclasses, hooked layers, and aggregations
    other than the sum and the mean. One warning lists these.

    Args:
        model: Any module that holds PyG layers, or one such layer.

    Returns:
        The same object, so an optimizer that already holds its parameters goes on working.

    Examples:
        >>> import torch, fastdiff
        >>> from torch_geometric.nn import GCN
        >>> model = fastdiff.accelerate(GCN(16, 64, num_layers=2, out_channels=7))
        >>> model(torch.randn(1000, 16), torch.randint(1000, (2, 9000))).shape
        torch.Size([1000, 7])
    """
    if not isinstance(model, Module):
        raise TypeError(f"accelerate: model must be a torch.nn.Module, got {type(model).__name__}")
    layers = {name: m for name, m in model.named_modules() if isinstance(m, MessagePassing)}
    left = []
    for name, layer in layers.items():
        if obstacle := _obstacle(layer):
            left.append(f"\n  {name or 'the model'} ({type(layer).__name__}): {obstacle}")
        else:
            layer.__class__ = ACCELERATED.get(type(layer), type(layer))
    if not layers:
        warnings.warn("accelerate: the model has no PyG layer, so nothing changed", stacklevel=2)
    elif left:
        message = f"accelerate: {len(left)} of {len(layers)} layers stay PyG's:{''.join(left)}"
        warnings.warn(message, stacklevel=2)
    return model


def _obstacle(layer: MessagePassing) -> str | None:
    if type(layer) in ACCELERATED or type(layer) in ACCELERATED.values():
        return "it has a hook" if has_hooks(layer) else layer_obstacle(layer)
    if isinstance(layer, tuple(ACCELERATED)):
        return "it is a subclass, which may compute something else"
    return "fastdiff has no kernel for this layer"
