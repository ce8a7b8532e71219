"""Any mix of targets, each with its own slice of the outputs."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fastdiff.tables._targets import Target


class OutputLayout:
    """Labels `y` are [P, targets] of class indices or unscaled values, NaN for none."""

    def __init__(self, targets: Sequence[Target]) -> None:
        self.targets = targets
        self.widths = [target.width for target in targets]
        self.width = sum(self.widths)

    def dense(self, y: Tensor) -> tuple[Tensor, Tensor]:
        """Labels as the outputs should be, one-hot or scaled, and a mask of the known ones."""
        columns = [
            (labels[:, None] == torch.arange(target.width, device=y.device)).to(y.dtype)
            if target.classes
            else (labels[:, None] - target.shift) / target.scale
            for target, labels in zip(self.targets, y.T, strict=True)
        ]
        return torch.cat(columns, 1).nan_to_num().float(), ~y.isnan()

    def per_output(self, per_target: Tensor) -> Tensor:
        """[P, targets] -> [P, width]"""
        return per_target.repeat_interleave(torch.tensor(self.widths, device=per_target.device), 1)
