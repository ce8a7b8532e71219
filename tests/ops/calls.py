"""One call of every public op, as a function of (q, k, x, graph)."""

import pytest
import torch

from fastdiff import ops
from tests.accuracy import randn

CALLS = {
    "spmm": lambda q, k, x, graph: ops.spmm(x, graph),
    "polynomial": lambda q, k, x, graph: ops.polynomial(x, graph, [0.3, -1.0, 0.5]),
    "dmp": lambda q, k, x, graph: ops.dmp(x, graph, 0.1, 0.9, 0.3, steps=2),
    "dmp-g3": lambda q, k, x, graph: ops.dmp(x, graph, 0.1, 0.9, 0.3, steps=2, flux="g3"),
    "linear_attention": ops.linear_attention,
    "advective_series": lambda *args: ops.advective_series(*args, beta=0.5, order=2),
    "advective_solve": lambda *args: ops.advective_solve(*args, beta=0.5, theta=1.0),
}


def on_ops(*, without=()):
    names = [name for name in CALLS if name not in without]
    return pytest.mark.parametrize("call", [CALLS[name] for name in names], ids=names)


def inputs(case, device, dtype=torch.float32, depth=4, width=6):
    """Random q, k and x for a graph."""
    shapes = [(2, depth), (2, depth), (width,)]
    return [randn(case.num_nodes, *shape).to(device, dtype).requires_grad_() for shape in shapes]


def run(call, leaves, graph):
    """The output, and the gradients of its squares' sum."""
    out = call(*leaves, graph)
    return [out, *torch.autograd.grad(out.square().sum(), leaves, materialize_grads=True)]
