"""The log odds that a pair is a link and not a random pair, if both are equally common.

The non-links of training have the same degrees as its links, so no model learns what degrees say
of other pairs. A logistic regression therefore weighs the model's log odds, the ends' degrees and
the pair's extras and closeness. Its weights are those in a row, and then the bias.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor

from fastdiff.datasets import Split

_LEAST_OF_MODEL = 0.25  # it alone can rank the links of a new node, which validation has none of


def link_outputs(weights: Sequence[float], split: Split, outputs: Tensor) -> Tensor:
    """A model's `outputs` [..., P, 2], with the regression's log odds in place of its own."""
    log_odds = _inputs(split, outputs) @ torch.tensor(weights[:-1]).double() + weights[-1]
    return torch.stack([torch.zeros_like(log_odds), log_odds], -1)


def fit_link_weights(scored: Iterable[tuple[Split, Tensor]]) -> list[float]:
    """From held-out links and any number of random pairs, with a model's outputs [P, 2] for them.

    No weight is negative. Else low degrees would earn a score, for the gap that a hidden link
    leaves at its ends.
    """
    from scipy.optimize import minimize  # slow to import, and `predict` needs none

    parts = [(_inputs(split, outputs), split.y[:, 0]) for split, outputs in scored]
    x, y = (torch.cat(each).numpy() for each in zip(*parts, strict=True))
    mean, spread = x.mean(0), x.std(0).clip(min=1e-3)
    x = np.column_stack([(x - mean) / spread, np.ones(len(x))])
    # The prior's mean is the model alone, which is all that a few links can go by.
    prior = np.zeros(x.shape[1])
    prior[0] = spread[0]
    precision = np.append(np.ones(len(mean)), 0.01)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_odds, pull = x @ weights, precision * (weights - prior)
        value = (np.logaddexp(0, log_odds) - y * log_odds).sum() + pull @ (weights - prior) / 2
        return value, (expit(log_odds) - y) @ x + pull

    least = [_LEAST_OF_MODEL * spread[0], *[0] * (len(mean) - 1), None]
    found = minimize(loss, prior, jac=True, bounds=[(each, None) for each in least]).x
    weights = found[:-1] / spread
    odds_of_sample = y.sum() / max(len(y) - y.sum(), 1)
    return [*weights.tolist(), float(found[-1] - weights @ mean - np.log(odds_of_sample))]


def _inputs(split: Split, outputs: Tensor) -> Tensor:
    assert split.index is not None
    ends = zip(split.data.edge_index, split.index, strict=True)
    degrees = [of_edges.bincount(minlength=len(split.data.x))[end] for of_edges, end in ends]
    given = [each for each in (split.extras, split.closeness) if each is not None]
    of_graph = torch.column_stack([torch.stack(degrees).double().log1p().sum(0), *given])
    return torch.cat([outputs.double().diff(), of_graph.expand(*outputs.shape[:-1], -1)], -1)
