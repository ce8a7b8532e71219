"""The run folder: JSON and safetensors files, described in docs/training.md."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import safetensors.torch

from fastdiff.training._trainer import Result, summarize

FORMAT = 1
MARKER = "run.json"
FILES = ("weights.safetensors", "history.json", "metrics.json", MARKER)  # in the order written


class RunFolder:
    """A place for one run, checked on entering so that no training is wasted on a bad one.

    Only the names in `FILES` are ever replaced, and only with `overwrite`.
    """

    def __init__(self, path: Path, *, overwrite: bool = False) -> None:
        self.path = path
        self._overwrite = overwrite
        self._created = not path.exists()

    @classmethod
    def numbered(cls, stem: Path) -> Self:
        """Claim the first of `stem`, `stem-2`, `stem-3`, ... that does not exist."""
        stem.parent.mkdir(parents=True, exist_ok=True)
        for number in count(1):
            folder = cls(stem if number == 1 else stem.with_name(f"{stem.name}-{number}"))
            with suppress(FileExistsError):
                folder.path.mkdir()
                break
        return folder

    def __enter__(self) -> Self:
        self._refuse_other_run()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._scratch().cleanup()
        except OSError as error:
            reason = "it is a file" if self.path.is_file() else error.strerror
            raise OSError(f"cannot write a run to {self.path}: {reason}") from error
        return self

    def __exit__(self, *exception: object) -> None:
        if self._created:
            with suppress(OSError):
                self.path.rmdir()  # succeeds only if nothing was saved

    def save(self, run: dict[str, Any], heading: dict[str, Any], results: Sequence[Result]) -> None:
        """Write `run` as run.json, and the results, their scores under `heading`.

        A failure while writing leaves an earlier run whole. The marker is the first file to go and
        the last to arrive, so a folder that has it never mixes two runs.
        """
        seeds = [result.seed for result in results]
        weights = {
            f"{result.seed}/{name}": value.contiguous()
            for result in results
            for name, value in result.weights.items()
        }
        history = {result.seed: [asdict(epoch) for epoch in result.history] for result in results}
        metrics = heading | {
            "seeds": seeds,
            "best_epochs": [result.best_epoch for result in results],
            "seconds": [result.seconds for result in results],
        }
        contents = {
            "weights.safetensors": safetensors.torch.save(weights),
            "history.json": _versioned_json({"seeds": history}),
            "metrics.json": _versioned_json(metrics | summarize(results)),
            MARKER: _versioned_json(run | {"seeds": seeds}),
        }
        with self._scratch() as scratch:
            for name in FILES:
                with open(Path(scratch, name), "wb") as file:
                    file.write(contents[name])
                    file.flush()
                    os.fsync(file.fileno())
            self._refuse_other_run()
            (self.path / MARKER).unlink(missing_ok=True)
            for name in FILES:
                Path(scratch, name).replace(self.path / name)

    def _scratch(self) -> TemporaryDirectory[str]:
        return TemporaryDirectory(prefix=".saving-", dir=self.path)

    def _refuse_other_run(self) -> None:
        taken = [name for name in FILES if (self.path / name).exists()]
        if taken and not self._overwrite:
            raise FileExistsError(
                f"{self.path} already holds {', '.join(taken)}; "
                "choose another --out, or pass --overwrite"
            )


def _versioned_json(content: dict[str, Any]) -> bytes:
    return (json.dumps({"format": FORMAT} | content, indent=2) + "\n").encode()
