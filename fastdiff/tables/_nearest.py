"""The most similar training molecule, by Tanimoto's index on the bits of Morgan fingerprints."""

import io
from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

_PAIRS_AT_ONCE = 1 << 23


class TrainingMolecules:
    """Molecules with their fingerprints [molecules, bytes], eight bits to a byte."""

    def __init__(self, smiles: Sequence[str], packed: np.ndarray) -> None:
        sizes = np.unpackbits(packed, axis=1).sum(1, dtype=int)
        order = sizes.argsort(kind="stable")
        self._smiles, self._packed = np.array(smiles, dtype=object)[order], packed[order]
        self._has_bit = np.unpackbits(np.ascontiguousarray(self._packed.T), axis=0)
        self._sizes, starts = np.unique(sizes[order], return_index=True)
        self._bounds = np.append(starts, len(order))

    @classmethod
    def of(cls, smiles: Sequence[str], counts: np.ndarray) -> Self:
        _, firsts = np.unique(np.array(smiles, dtype=object), return_index=True)
        return cls([smiles[row] for row in firsts], np.packbits(counts, axis=1)[firsts])

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        frame = pd.read_parquet(io.BytesIO(content))
        packed = np.frombuffer(b"".join(frame["fingerprint"]), np.uint8).reshape(len(frame), -1)
        return cls(frame["smiles"].tolist(), packed)

    def to_bytes(self) -> bytes:
        frame = pd.DataFrame({"smiles": self._smiles, "fingerprint": [*map(bytes, self._packed)]})
        return frame.to_parquet(index=False)

    def nearest(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The SMILES and the similarity, for each row of Morgan counts [P, bits]."""
        step = max(1, _PAIRS_AT_ONCE // len(self._smiles))
        chunks = np.split(counts, range(step, len(counts), step))
        found = [self._search(chunk > 0) for chunk in chunks]
        places, similarities = map(np.concatenate, zip(*found, strict=True))
        return self._smiles[places], similarities

    def _search(self, bits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Among molecules with equally many bits, the one that shares most is the most similar."""
        sizes, bounds = bits.sum(1), self._bounds
        # The product has the type of its operands. Bytes are quick, and hold nearly every count.
        shared = csr_array(bits * (sizes < 256)[:, None]).astype(np.uint8) @ self._has_bit
        if len(large := np.flatnonzero(sizes >= 256)):
            shared = shared.astype(np.uint16)
            shared[large] = [self._has_bit[bits[row]].sum(0) for row in large]
        most = np.maximum.reduceat(shared, bounds[:-1], axis=1)
        similarities = most / np.maximum(sizes[:, None] + self._sizes - most, 1)
        places = [
            bounds[group] + row[bounds[group] : bounds[group + 1]].argmax()
            for row, group in zip(shared, similarities.argmax(1), strict=True)
        ]
        return np.array(places, dtype=int), similarities.max(1)
