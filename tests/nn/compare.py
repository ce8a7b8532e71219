"""An ADiTConv against its dense formula."""

import torch
from torch.func import functional_call

from tests import dense
from tests.accuracy import assert_matches, randn


def check(conv, case, device, dtype, x=None, learned=False):
    """Compares the output and every gradient, with `learned` also that of the edge weights.

    A weight and its bias count as one input, since the gradient of the keys' bias is nearly zero.
    """
    layers = dict(conv.named_children())
    maps = [torch.column_stack(list(layer.parameters())).detach() for layer in layers.values()]
    weight = case.weights().to(dtype)
    edge_attr = (
        randn(case.num_edges, conv.lin_edge.in_features).to(dtype) if conv.lin_edge else None
    )

    def parameters(tensors):
        named = {}
        for (name, layer), both in zip(layers.items(), tensors, strict=False):
            named[f"{name}.weight"] = both[:, : layer.in_features]
            if layer.bias is not None:
                named[f"{name}.bias"] = both[:, -1]
        return named

    def ours(x, *tensors):
        graph = case.graph(device, tensors[-1] if learned else weight.to(device))
        extra = {} if edge_attr is None else {"edge_attr": edge_attr.to(device)}
        return functional_call(conv, parameters(tensors), (x, graph), extra)

    def formula(x, *tensors):
        own_weight = tensors[-1] if learned else weight.to(x)
        features = None if edge_attr is None else edge_attr.to(x)
        return dense.adit_conv(case, own_weight, x, conv, parameters(tensors), features)

    x = randn(case.num_nodes, conv.channels) if x is None else x
    assert_matches(ours, formula, [x, *maps, *([weight] if learned else [])], device, dtype)
