"""The settings of training that belong to no model."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, FiniteFloat, NonNegativeInt


@dataclass(frozen=True)
class Schedule:
    """Adam's settings and when to stop.

    `encoder_decay` is further weight decay on the model's first weight matrix.
    Training stops after `patience` epochs in which neither the validation score nor the
    validation loss has matched its best; 0 never stops early.
    `batch_size` is the number of graphs in a step, 0 for all.
    `batch_nodes`, unless 0, is the most nodes in a step, and takes the place of `batch_size`.
    With `averaging`, what is validated and kept is a running mean of the weights, of which each
    epoch keeps that share.
    With `precision` "bf16", what has a row per node is stored in 16 bits. Weights, sums and the
    final scores stay in float32.
    With `consistency`, each step predicts the classes of all nodes in several `views`, which differ
    by dropout. The loss gains that weight times their distance from their mean, which a
    `temperature` under 1 sharpens. It helps where few nodes have a label.
    """

    epochs: Annotated[int, Field(ge=1)] = 500
    patience: NonNegativeInt = 0
    lr: Annotated[FiniteFloat, Field(gt=0)] = 0.01
    weight_decay: Annotated[FiniteFloat, Field(ge=0)] = 0.0
    encoder_decay: Annotated[FiniteFloat, Field(ge=0)] = 0.0
    batch_size: NonNegativeInt = 0
    batch_nodes: NonNegativeInt = 0
    averaging: Annotated[float, Field(ge=0, lt=1)] = 0.0
    precision: Literal["float32", "bf16"] = "float32"
    consistency: Annotated[FiniteFloat, Field(ge=0)] = 0.0
    views: Annotated[int, Field(ge=1)] = 2
    temperature: Annotated[FiniteFloat, Field(ge=0.01)] = 0.5

    def storage(self, device: torch.device) -> AbstractContextManager[Any]:
        """Inside, models store their rows in the `precision`."""
        if self.precision == "float32":
            return nullcontext()
        return torch.autocast(device.type, torch.bfloat16, cache_enabled=False)
