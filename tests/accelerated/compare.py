"""An accelerated layer against the same layer of PyG."""

import copy

import torch

from fastdiff import accelerate

NODES, TARGETS, EDGES = 23, 17, 90


def edges(targets=NODES, seed=0):
    """Directed, with duplicates, repeated loops, and a last node that has no edge."""
    generator = torch.Generator().manual_seed(seed)
    ends = [torch.randint(n - 1, (EDGES,), generator=generator) for n in (NODES, targets)]
    edge_index = torch.stack(ends)
    edge_index[:, :3], edge_index[:, 3:6] = 4, torch.tensor([[1], [2]])
    return edge_index


def rows(count, *shape):
    return torch.randn(count, *shape, dtype=torch.float64, requires_grad=True)


def weights(learned=False):
    return (torch.rand(EDGES, dtype=torch.float64) + 0.25).requires_grad_(learned)


def twins(layer):
    """PyG's layer with no parameter left at zero, and its accelerated copy."""
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return layer, accelerate(copy.deepcopy(layer))


def _tensors(value):
    if isinstance(value, tuple | list):
        return [tensor for part in value for tensor in _tensors(part)]
    return [value] if isinstance(value, torch.Tensor) else []


def moved(value, device):
    if isinstance(value, tuple | list):
        return tuple(moved(part, device) for part in value)
    return value.to(device) if isinstance(value, torch.Tensor) else value


def results(layer, arguments):
    """The outputs, and the gradients of all that has one."""
    torch.manual_seed(1)
    outputs = _tensors(layer(*arguments))
    leaves = [t for t in (*_tensors(arguments), *layer.parameters()) if t.requires_grad]
    loss = sum((t * t.detach().cos()).sum() for t in outputs if t.requires_grad)
    return outputs, torch.autograd.grad(loss, leaves, materialize_grads=True)


def refuse(*_, **__):
    raise AssertionError("the call went to PyG")


def assert_same(theirs, ours, *arguments, served=True, **tolerance):
    """If `served`, the accelerated layer must not reach PyG's message passing."""
    expected = results(theirs, arguments)
    if served:
        type(ours).propagate = refuse
    try:
        found = results(ours, arguments)
    finally:
        if served:
            del type(ours).propagate
    torch.testing.assert_close(found, expected, **tolerance or {"rtol": 1e-9, "atol": 1e-10})
