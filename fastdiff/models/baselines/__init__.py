"""Models to compare against. Private: `fastdiff train --model` is the interface."""

from fastdiff.models.baselines._gcn import GCN
from fastdiff.models.baselines._mlp import MLP

__all__ = ["GCN", "MLP"]
