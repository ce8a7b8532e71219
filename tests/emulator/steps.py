"""Training steps that must fit in a CUDA graph, on graphs that are prepared but not yet used."""

from functools import partial

import pytest
import torch

from fastdiff.models import ADiT
from fastdiff.nn import DMP, ADiTConv

WIDTH = 16
LAYERS = {
    "series-1": lambda: ADiTConv(WIDTH, heads=2, order=1),
    "series-3": lambda: ADiTConv(WIDTH, heads=2, order=3),
    "series-two-hop": lambda: ADiTConv(WIDTH, order=2, gamma=0.3),
    "series-molecule": lambda: ADiTConv(WIDTH, order=2, form="molecule"),
    "dmp": lambda: DMP(steps=2),
    "dmp-steady": lambda: DMP(0.8, 0.2, steps=None),
    "dmp-g3": lambda: DMP(steps=2, flux="g3"),
    "dmp-g4": lambda: DMP(steps=2, flux="g4"),
    "adit": lambda: ADiT(WIDTH, 8, 3, order=2, residual=True, batch_norm=True),
}


def _make_step(name, case, device):
    """A function that returns the output and all gradients, and the features that it reads."""
    layer = LAYERS[name]().to(device)
    graph = case.graph(device).prepare("row").prepare("sym").prepare("sym", self_loops=True)
    x = torch.randn(case.num_nodes, WIDTH, device=device, requires_grad=True)

    def step():
        out = layer(x, graph)
        return [out.detach(), *torch.autograd.grad(out.square().sum(), [x, *layer.parameters()])]

    return step, x


def on_steps():
    return pytest.mark.parametrize(
        "make_step", [partial(_make_step, name) for name in LAYERS], ids=list(LAYERS)
    )
