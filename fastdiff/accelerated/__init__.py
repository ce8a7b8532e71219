"""PyG's layers on our kernels. Only `accelerate` is public."""

from fastdiff.accelerated._accelerate import accelerate

__all__ = ["accelerate"]
