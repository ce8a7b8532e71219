"""Each layer and model, in every form that takes a path of its own. All read 16 channels."""

from functools import partial

import pytest

from fastdiff.models import ADiT, HiDNet
from fastdiff.nn import DMP, ADiTConv, Diffusion, GATDiffusivity

LAYERS = {
    "series": partial(ADiTConv, 16, heads=2),
    "inverse": partial(ADiTConv, 16, solver="inverse"),
    "two-hop-molecule": partial(ADiTConv, 16, solver="inverse", form="molecule", gamma=0.3),
    "ham": partial(ADiTConv, 16, form="ham"),
    "dmp": DMP,
    "steady-state": partial(DMP, 0.5, 0.5, steps=None),
    "diffusion": partial(Diffusion, [0.1, 0.2], steps=2),
    "gat": lambda: Diffusion(steps=2, diffusivity=GATDiffusivity(16)),
    "adit": partial(ADiT, 16, 16, 3, residual=True, batch_norm=True),
    "hidnet": partial(HiDNet, 16, 16, 3, dropout=0.0),
    "learned-hidnet": partial(HiDNet, 16, 16, 3, steps=2, dropout=0.0, learn_coefficients=True),
}


def on_layers(*, without=()):
    names = [name for name in LAYERS if name not in without]
    return pytest.mark.parametrize("make", [LAYERS[name] for name in names], ids=names)
