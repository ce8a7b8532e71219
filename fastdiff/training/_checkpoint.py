"""The checkpoint: one safetensors file with every finished seed and the one in training.

Nothing in it depends on how the data is laid out, or on how many processes train.
"""

import hashlib
import json
import time
from collections.abc import Mapping
from copy import copy
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, Self

import safetensors.torch
from torch import Tensor

from fastdiff._atomic import replacing
from fastdiff.training._results import Epoch, Scores

FORMAT = 1
MIN_SECONDS = 1.0  # between two checkpoints
MAX_SHARE = 0.02  # of the time goes into writing them
# An identity of 0.1.0 lacks these, and its run behaved as with these values.
_LATER_SETTINGS = {
    **{"precision": "float32", "attention": "input"},
    **{"descriptors": False, "fingerprint_dropout": 0.0},
    **{"blocks": 0, "block_kind": "residual", "block_norm": "row", "directions": "forward"},
    **{"consistency": 0.0, "views": 2, "temperature": 0.5, "node_dropout": 0.0},
}

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Snapshot:
    """A seed between two epochs. Once it is finished it has `scores`, and only the group "best"."""

    history: list[Epoch]
    seconds: float
    groups: dict[str, Tensors]
    scores: Scores | None = None


class Checkpoint:
    """`identity` says what is being trained. A file of another identity is never continued."""

    def __init__(self, path: Path, identity: Mapping[str, Any]) -> None:
        self.path = path
        self.identity = json.loads(json.dumps(identity))
        self._snapshots: dict[str, Snapshot] = {}
        self._prefix = ""
        self._next_write = 0.0

    def of(self, name: str) -> Self:
        """The same file, for the seeds of a further model."""
        view = copy(self)
        view._prefix = f"{self._prefix}{name}:"
        return view

    def get(self, seed: int) -> Snapshot | None:
        return self._snapshots.get(f"{self._prefix}{seed}")

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._next_write

    def put(self, seed: int, snapshot: Snapshot) -> None:
        start = time.monotonic()
        self._snapshots[f"{self._prefix}{seed}"] = snapshot
        try:
            with replacing(self.path) as scratch:
                scratch.write_bytes(self._serialized())
        except OSError as error:
            raise OSError(f"cannot write {self.path}: {error.strerror}") from error
        self._next_write = start + max(MIN_SECONDS, (time.monotonic() - start) / MAX_SHARE)

    def load(self) -> None:
        self.adopt(*self.read(self.path))

    @staticmethod
    def read(path: Path) -> tuple[dict[str, Any], Tensors]:
        """The `contents` of a file."""
        try:
            with safetensors.safe_open(path, "pt") as file:
                metadata = file.metadata()
                tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
            version = int(metadata["format"])
            intact = version > FORMAT or metadata["sha256"] == _digest(metadata["state"], tensors)
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
            intact = False
        if not intact:
            raise ValueError(f"{path} is damaged; start again with --overwrite alone")
        if version > FORMAT:
            raise ValueError(f"{path} has format {version}, which needs a newer fastdiff")
        return json.loads(metadata["state"]), tensors

    def adopt(self, state: Mapping[str, Any], tensors: Tensors) -> None:
        """Continue from another checkpoint's `contents`."""
        if changes := differences(state["identity"], self.identity):
            raise ValueError(f"cannot resume {self.path.parent}, which was started with {changes}")
        self.identity = state["identity"]  # which shows the version that began the run
        for name, seed in state["seeds"].items():
            history = [Epoch(*epoch) for epoch in seed["history"]]
            self._snapshots[name] = Snapshot(history, seed["seconds"], {}, seed["scores"])
        for key, tensor in tensors.items():
            name, group, rest = key.split("/", 2)
            self._snapshots[name].groups.setdefault(group, {})[rest] = tensor

    def contents(self) -> tuple[dict[str, Any], Tensors]:
        seeds: dict[str, Any] = {}
        tensors: Tensors = {}
        for name, snapshot in self._snapshots.items():
            history = [astuple(epoch) for epoch in snapshot.history]
            seeds[name] = {"history": history, "seconds": snapshot.seconds}
            seeds[name]["scores"] = snapshot.scores
            for group, values in snapshot.groups.items():
                tensors |= {f"{name}/{group}/{key}": value for key, value in values.items()}
        return {"identity": self.identity, "seeds": seeds}, tensors

    def _serialized(self) -> bytes:
        described, tensors = self.contents()
        state = json.dumps(described)
        metadata = {"format": str(FORMAT), "state": state, "sha256": _digest(state, tensors)}
        return safetensors.torch.save(tensors, metadata)


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    """The entries of one identity that another lacks, in words. Empty if they are equal."""
    old, new = (_LATER_SETTINGS | dict(one) for one in (old, new))
    return ", ".join(
        "other data" if key == "data" else f"{key}={old.get(key)} (now {new.get(key)})"
        for key in {**old, **new}
        if old.get(key) != new.get(key)
    )


def _digest(state: str, tensors: Tensors) -> str:
    return hashlib.sha256(state.encode() + safetensors.torch.save(tensors)).hexdigest()
