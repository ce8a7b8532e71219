"""The one comparison that the op tests share."""

import torch

# The budget: a multiple of the dense formula's own error in the same type, plus a few ulps.
MULTIPLE = 3
ULPS = 16


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64)


def _value_and_gradients(function, inputs, upstream, device, dtype):
    leaves = [t.to(device, dtype, copy=True).requires_grad_() for t in inputs]
    out = function(*leaves)
    assert (out.dtype, out.shape) == (dtype, upstream.shape)
    gradients = torch.autograd.grad(out, leaves, upstream.to(out), materialize_grads=True)
    return [t.detach().cpu().double() for t in (out, *gradients)]


def _largest(tensor):
    return float(tensor.abs().max()) if tensor.numel() else 0.0


def assert_matches(op, formula, inputs, device, dtype, like_float32=True):
    """op(*inputs) on `device` equals formula(*inputs) in float64, and so do all gradients.

    Unless `like_float32`, the op gets no allowance for the formula's own error in float32.
    """
    inputs = [t.to(dtype).double() for t in inputs]
    upstream = torch.randn_like(formula(*inputs)).to(dtype).double()
    exact = _value_and_gradients(formula, inputs, upstream, "cpu", torch.float64)
    single = _value_and_gradients(formula, inputs, upstream, "cpu", torch.float32)
    found = _value_and_gradients(op, inputs, upstream, device, dtype)
    names = ["value", *(f"gradient {i}" for i in range(len(inputs)))]
    for name, truth, plain, ours in zip(names, exact, single, found, strict=True):
        # The formula's error in float32 shows how well the problem is conditioned, for any type.
        plain_ulps = _largest(plain - truth) / torch.finfo(torch.float32).eps
        scale = _largest(truth)
        if scale < 1e-9:  # a gradient that is zero in theory is a difference of terms near 1
            scale = 1
        allowance = MULTIPLE * plain_ulps if like_float32 else 0
        budget = (allowance + ULPS * scale) * torch.finfo(dtype).eps
        if dtype == torch.float64:  # the truth is then no more exact than we are
            budget *= 2
        error = _largest(ours - truth)
        assert error <= budget, f"{name}: error {error:.2e} exceeds {budget:.2e}"
