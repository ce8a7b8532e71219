"""Reading a run folder back."""

import builtins
import hashlib
import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from fastdiff.tables import Encoding
from fastdiff.training._run_folder import CHECKPOINT, ENCODING, FORMAT, LABELS, RUN, WEIGHTS


class SavedRun:
    """A finished run of a format that this version reads. `run` is its run.json."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not (path / RUN).is_file():
            if (path / CHECKPOINT).exists():
                raise ValueError(f"{path} is unfinished; repeat its training with --resume")
            reason = f"it has no {RUN}" if path.is_dir() else "there is no such folder"
            raise FileNotFoundError(f"{path} is not a run folder: {reason}")
        self.run: dict[str, Any] = {}
        self.run = self.json(RUN)

    def json(self, name: str) -> dict[str, Any]:
        with self.reading(name):
            content = json.loads(self.bytes(name))
            is_newer = content["format"] > FORMAT
        if is_newer:
            raise ValueError(
                f"{self.path} has format {content['format']}, but this fastdiff reads up to "
                f"format {FORMAT}; upgrade fastdiff"
            )
        return content

    def encoding(self) -> Encoding | None:
        """None for a run on data that has no columns."""
        if "dataset" in self.run:
            return None
        content = self.json(ENCODING)
        if self.still_has(LABELS):
            content["memory"] = self.json(LABELS)
        with self.reading(ENCODING):
            return Encoding.from_json(content)

    def has(self, name: str) -> bool:
        """Whether the run wrote this one of the files that it predicts with."""
        return name in self.run.get("sha256", {})

    def still_has(self, name: str) -> bool:
        """A file of training data may have been deleted, so that the run could be shared."""
        is_there = (self.path / name).exists()
        if self.has(name) and not is_there:
            text = f"{self.path} lacks {name}, so its predictions may be worse than its scores"
            warnings.warn(text, stacklevel=2)
        return self.has(name) and is_there

    def tensors(self, name: str) -> dict[str, Tensor]:
        with self.reading(name):
            return safetensors.torch.load(self.bytes(name))

    def weights(self, name: str = WEIGHTS, prefix: str = "") -> list[dict[str, Tensor]]:
        """Each seed's `state_dict`."""
        tensors = self.tensors(name)
        with self.reading(name):
            seeds: dict[str, dict[str, Tensor]] = {}
            for key, value in tensors.items():
                if key.startswith(prefix):
                    seed, rest = key.removeprefix(prefix).split("/", 1)
                    seeds.setdefault(seed, {})[rest] = value
            return [seeds[seed] for seed in sorted(seeds, key=int)]

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        """Blames the file `name` for whatever its content makes fail."""
        try:
            yield
        except FileNotFoundError as error:
            raise ValueError(f"{self.path} is damaged: {name} is missing") from error
        except (
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            RuntimeError,
            safetensors.SafetensorError,
        ) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise ValueError(f"{self.path} is damaged: cannot use {name} ({reason})") from error

    def bytes(self, name: str) -> builtins.bytes:
        content = (self.path / name).read_bytes()
        expected = self.run.get("sha256", {}).get(name)
        if expected not in (None, hashlib.sha256(content).hexdigest()):
            raise ValueError("it has changed since training")
        return content
