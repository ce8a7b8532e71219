"""Malformed arguments give the reference's answer or a Python exception, and never a crash."""

import random

import pytest
import torch

from fastdiff import Graph, _native
from tests import graphs
from tests.accuracy import randn
from tests.ops.calls import CALLS

DAMAGE = [
    lambda t: t[:-1],
    lambda t: t[..., :-1],
    lambda t: t[..., :0],
    lambda t: t[None],
    lambda t: t.flatten(),
    lambda t: t.transpose(0, -1),
    lambda t: t.transpose(0, -1).contiguous().transpose(0, -1),
    lambda t: t[:1].expand(t.shape),
    lambda t: t[..., :1].expand(t.shape),
    lambda t: t.repeat_interleave(2, 0)[::2],
    lambda t: torch.cat([t.flatten()[:1], t.flatten()])[-t.numel() or 1 :].view(t.shape),
    lambda t: t._neg_view(),
    lambda t: t.flip(-1),
    lambda t: t + 1,
    lambda t: t - 1,
    lambda t: t + 2**32,
    lambda t: t * 10**12,
    lambda t: t.to_sparse(),
    lambda t: t.to("meta"),
    lambda t: t.tolist(),
    *(lambda t, d=d: t.to(d) for d in (torch.float32, torch.int32, torch.uint8, torch.cdouble)),
]


def outcome(call, arguments, num_nodes):
    q, k, x, edge_index, weight, batch = arguments
    is_float = torch.is_tensor(x) and x.is_floating_point()
    x = x.detach().requires_grad_() if is_float else x
    out = call(q, k, x, Graph(edge_index, num_nodes, weight, batch))
    return out, *torch.autograd.grad(out.sum(), x, materialize_grads=True)


@pytest.mark.parametrize("name", CALLS)
def test_malformed_arguments(name):
    accepted = 0
    for seed in range(150):
        draw, case = random.Random(f"{name}{seed}"), graphs.arbitrary(seed)
        n = case.num_nodes
        arguments = [randn(n, 2, 5), randn(n, 2, 5), randn(n, 3)]
        arguments += [case.edge_index, case.weights(), case.batch]
        place = draw.choice([i for i, value in enumerate(arguments) if value is not None])
        arguments[place] = draw.choice(DAMAGE)(arguments[place])
        num_nodes = draw.choice([n] * 12 + [None, n - 1, n + 1, 10**12])
        try:
            found = outcome(CALLS[name], arguments, num_nodes)
        except (TypeError, ValueError, torch.linalg.LinAlgError):
            continue
        with _native.use_backend("reference"):
            expected = outcome(CALLS[name], arguments, num_nodes)
        single = found[0].dtype == torch.float32
        torch.testing.assert_close(
            found, expected, **{"rtol": 1e-3, "atol": 1e-3} if single else {}
        )
        accepted += 1
    assert 20 < accepted < 130
