"""Storing the attention summaries of the training graph, for use on other inputs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.nn import Module

from fastdiff.nn._adit_conv import ADiTConv


def remember_attention(model: Module, *args: Any, **kwargs: Any) -> None:
    """Calls `model(*args, **kwargs)` on one graph, and stores what each `ADiTConv` attends to.

    In eval mode the layers then attend to that graph's nodes in place of their input's, much as
    batch norm keeps its statistics. The output on that graph stays the same, and on any other a
    node depends only on what its edges reach. The summaries are part of the `state_dict`. They
    belong to the present weights, so call this again after further training. In training mode a
    layer always attends within its input.

    Args:
        model: Any module that holds `ADiTConv` layers.
        *args: The model's inputs, of one graph.
        **kwargs: Its keyword inputs.

    Examples:
        >>> import torch
        >>> from fastdiff.models import ADiT
        >>> x, edge_index = torch.randn(50, 8), torch.randint(50, (2, 200))
        >>> model = ADiT(8, 16, 3).eval()
        >>> before = model(x, edge_index)
        >>> remember_attention(model, x, edge_index)
        >>> beside_others = model(torch.cat([x, x + 5]), edge_index)[:50]
        >>> torch.allclose(beside_others, before, atol=1e-5)
        True
    """
    with remembering(model):
        model(*args, **kwargs)


@contextmanager
def remembering(model: Module) -> Iterator[None]:
    """`remember_attention` for whatever call runs inside, in eval mode and without gradients.

    Args:
        model: Any module that holds `ADiTConv` layers.

    Examples:
        >>> import torch
        >>> conv = ADiTConv(8)
        >>> with remembering(conv):
        ...     out = conv(torch.randn(5, 8), torch.tensor([[0, 1], [1, 2]]))
        >>> "summaries" in conv.state_dict()
        True
    """
    modes = {module: module.training for module in model.modules()}
    before = {conv: conv.summaries for conv in _layers(model)}
    try:
        for conv in before:
            conv._is_remembering = True
        model.eval()
        with torch.no_grad():
            yield
    except BaseException:
        for conv, summaries in before.items():
            conv.summaries = summaries
        raise
    finally:
        for conv in before:
            del conv._is_remembering
        for module, training in modes.items():
            module.training = training


def forget_attention(model: Module) -> None:
    """Makes every `ADiTConv` attend within its input again.

    Args:
        model: Any module that holds `ADiTConv` layers.

    Examples:
        >>> import torch
        >>> conv = ADiTConv(8)
        >>> remember_attention(conv, torch.randn(5, 8), torch.tensor([[0, 1], [1, 2]]))
        >>> forget_attention(conv)
        >>> "summaries" in conv.state_dict()
        False
    """
    for conv in _layers(model):
        conv.summaries = None


def _layers(model: Module) -> list[ADiTConv]:
    return [module for module in model.modules() if isinstance(module, ADiTConv)]
