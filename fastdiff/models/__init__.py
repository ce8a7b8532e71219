"""Whole models, from node features to a prediction per node."""

from fastdiff.models._adit import ADiT
from fastdiff.models._hidnet import HiDNet

__all__ = ["ADiT", "HiDNet"]
