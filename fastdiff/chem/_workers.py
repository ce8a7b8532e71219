"""Work on many SMILES, shared between processes."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

_CHUNK = 512


def map_chunks(function: Callable[[Sequence[str]], T], smiles: Sequence[str]) -> Iterator[T]:
    return (function(smiles[start : start + _CHUNK]) for start in range(0, len(smiles), _CHUNK))
