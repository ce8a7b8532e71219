"""Structure that is derived on first use and then kept."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch

T = TypeVar("T")


@contextmanager
def cacheable() -> Iterator[None]:
    """Tensors made here carry no gradient, and stay usable after inference mode ends."""
    with torch.inference_mode(False), torch.no_grad():
        yield


def cached(build: Callable[[Any], T]) -> "functools.cached_property[T]":
    return functools.cached_property(cacheable()(build))
