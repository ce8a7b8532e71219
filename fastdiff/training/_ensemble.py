"""All that a run predicts with, as the end of `fit` and `load` both use it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import Module

from fastdiff.datasets import Split
from fastdiff.models import CUSTOM, custom_entry
from fastdiff.tables import Encoding, Target
from fastdiff.training._network import Network, OutputsOf
from fastdiff.training._run_folder import MARKER
from fastdiff.training._saved_run import SavedRun


@dataclass(frozen=True)
class Ensemble:
    """`network` is the main one. It is None if its code is a user's, who has not passed it."""

    network: Network | None
    encoding: Encoding | None

    @classmethod
    def load(cls, saved: SavedRun, model: Any = None) -> Self:
        """`model` is the user's own, as `fit` got it."""
        encoding, weights = saved.encoding(), saved.weights()
        with saved.reading(MARKER):
            name = saved.run["model"]
        if name != CUSTOM and model is not None:
            raise ValueError(f"{saved.path} is a run of {name}, so load takes no model")
        if name != CUSTOM:
            with saved.reading(MARKER):
                return cls(Network.rebuild(saved.run, weights, encoding), encoding)
        if model is None:
            return cls(None, encoding)
        try:
            return cls(Network.rebuild(saved.run, weights, encoding, custom_entry(model)), encoding)
        except (RuntimeError, TypeError) as error:
            raise ValueError(f"{saved.path} was trained with another model: {error}") from None

    @property
    def models(self) -> list[Module]:
        """The main network of each seed, on the CPU and in evaluation mode."""
        return [] if self.network is None else self.network.models

    def on(self, device: torch.device) -> OutputsOf:
        """A function from a split to every seed's outputs, as [seeds, P, width] on the CPU."""
        assert self.network is not None
        outputs_of = self.network.on(device)

        def outputs(split: Split, training_nodes: Tensor | None = None) -> Tensor:
            found = outputs_of(split, training_nodes)
            return found if split.offset is None else found + split.offset

        return outputs


def pooled(outputs: Tensor, targets: Sequence[Target], weights: Tensor | None = None) -> Tensor:
    """[K, ..., width] -> [..., width]: the mean value, or the logarithm of the mean probability."""
    outputs = outputs.double()
    weights = outputs.new_full((len(outputs),), 1 / len(outputs)) if weights is None else weights
    weights = weights.view(-1, *[1] * (outputs.dim() - 1))
    parts = outputs.split([target.width for target in targets], -1)
    means = [
        (part.log_softmax(-1) + weights.log()).logsumexp(0)
        if target.classes
        else (part * weights).sum(0)
        for target, part in zip(targets, parts, strict=True)
    ]
    return torch.cat(means, -1)
