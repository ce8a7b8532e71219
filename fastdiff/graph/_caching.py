"""Structure that is derived on first use and then kept."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch

from fastdiff._streams import note_build
from fastdiff._tracing import refuse_transforms

T = TypeVar("T")


class cacheable:
    """Tensors made in this context carry no gradient, and stay usable after inference mode ends.
    Other CUDA streams wait for them.

    `torch.no_grad` and `contextmanager` would be too slow: one batch enters this a dozen times.
    """

    def __enter__(self) -> None:
        refuse_transforms()
        self._had_grad = torch.is_grad_enabled()
        self._normal_mode = (
            torch.inference_mode(False) if torch.is_inference_mode_enabled() else None
        )
        if self._normal_mode:
            self._normal_mode.__enter__()
        torch._C._set_grad_enabled(False)

    def __exit__(self, *exception: Any) -> None:
        if self._normal_mode:
            self._normal_mode.__exit__(*exception)
        torch._C._set_grad_enabled(self._had_grad)
        note_build()


class cached(Generic[T]):
    """`functools.cached_property` of a `cacheable` value, without the lock of Python 3.11.

    All instances share that lock, so one thread's large graph would hold up every other graph.
    """

    def __init__(self, build: Callable[[Any], T]) -> None:
        self._build, self.__doc__ = build, build.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        with cacheable():
            value = self._build(instance)
        return vars(instance).setdefault(self._build.__name__, value)
