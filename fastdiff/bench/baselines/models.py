"""Whole models and a training loop in plain PyTorch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, dropout, linear
from torch_geometric.data import Data

from fastdiff.bench.baselines.products import Product


def activation(
    norm: torch.nn.BatchNorm1d, rate: float, x: Tensor, residual: Tensor | None = None
) -> Tensor:
    z = norm(x if residual is None else x + residual).relu_()
    return dropout(z, rate) if rate else z


def adit(
    encoder: torch.nn.Linear,
    layers: list[Product],
    activations: list[Callable[..., Tensor]],
    decoder: torch.nn.Linear,
    x: Tensor,
) -> Tensor:
    """Only the parameters of `encoder` and `decoder` are used: their own forward is fastdiff's."""
    z = activations[0](linear(x, encoder.weight, encoder.bias))
    for layer, activate in zip(layers, activations[1:], strict=True):
        z = activate(layer(z), z)
    return linear(z, decoder.weight, decoder.bias)


def hidnet(
    diffuse: Product, rates: tuple[float, float], weights: list[Tensor], x: Tensor, training: bool
) -> Tensor:
    """`rates` are the dropout before the first and before the second linear map."""
    hidden = linear(dropout(x, rates[0], training), weights[0]).relu_()
    return diffuse(linear(dropout(hidden, rates[1], training), weights[1]))


def fit(model: Callable[..., Tensor], weights: list[Tensor], data: Data, schedule: Any) -> Tensor:
    """Full-batch training that scores every epoch. Returns both losses of each, [epochs, 2]."""
    decays = schedule.weight_decay + schedule.encoder_decay, schedule.weight_decay
    groups = [{"params": [w], "weight_decay": d} for w, d in zip(weights, decays, strict=True)]
    optimizer = torch.optim.Adam(groups, lr=schedule.lr, fused=True)
    train, valid = data.train_mask.nonzero()[:, 0], data.val_mask.nonzero()[:, 0]
    history, best = [], (-1.0, 0.0)
    for _ in range(schedule.epochs):
        optimizer.zero_grad()
        loss = cross_entropy(model(weights, data.x, True)[train], data.y[train])
        loss.backward()
        optimizer.step()
        with torch.no_grad():
            logits = model(weights, data.x, False)
            history.append((loss.item(), cross_entropy(logits[valid], data.y[valid]).item()))
            correct = (logits.argmax(1) == data.y).float()
            if (score := correct[valid].mean().item()) > best[0]:
                best = score, correct[data.test_mask].mean().item()
    return torch.tensor(history)
