"""Writing the run folder: JSON and safetensors files, described in docs/training.md."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch

from fastdiff._atomic import is_among, remove_partial, replacing, sync
from fastdiff._locks import locked_folder
from fastdiff.training._checkpoint import Checkpoint, differences
from fastdiff.training._results import Result

FORMAT = 2
RUN = "run.json"
WEIGHTS, METRICS, CHECKPOINT = "weights.safetensors", "metrics.json", "checkpoint.safetensors"
HISTORY = "history.json"
ENCODING, SPLIT, CURVES = "encoding.json", "split.csv", "curves.png"  # of a run on tables
LABELS, MOLECULES, DOMAIN = "labels.json", "training-molecules.parquet", "domain.safetensors"
CALIBRATION, REPORT = "calibration.json", "report.html"
BLEND, MEMBERS, KERNEL = "blend.json", "blend.safetensors", "kernel.safetensors"
UNAIDED = "unaided"  # the calibration for predicting without the training labels or molecules
_MODELS = (WEIGHTS, BLEND, MEMBERS, KERNEL)
_PREDICTED_WITH = (*_MODELS, ENCODING, LABELS, MOLECULES, DOMAIN, CALIBRATION)  # have checksums
FILES = (*_PREDICTED_WITH, SPLIT, CURVES, REPORT, HISTORY, METRICS, RUN)  # in the order of writing


class RunFolder:
    """A place for one run, locked and checked on entering so that no training is wasted.

    Only the names in `FILES` and the checkpoint are ever replaced, and another run's only with
    `overwrite`. With `resume`, the checkpoint is continued if there is one.
    """

    def __init__(self, path: Path, *, overwrite: bool = False, resume: bool = False) -> None:
        self.path = path
        self.finished = False  # whether `begin` found that nothing is left to resume
        self._overwrite, self._resume = overwrite, resume
        self._created = not path.exists()
        self._checkpoint: Checkpoint | None = None
        self._lock = ExitStack()

    @classmethod
    def choose(cls, out: Path | None, stem: Path, *, overwrite: bool, resume: bool) -> Self:
        """`out` if it is given, else a new folder like `stem`, or the last interrupted one."""
        if out is not None:
            return cls(out, overwrite=overwrite, resume=resume)
        if overwrite:
            raise ValueError("--overwrite needs --out, to say which run to replace")
        if not resume:
            return cls.numbered(stem)
        found = [*stem.glob(CHECKPOINT), *stem.parent.glob(f"{stem.name}-[0-9]*/{CHECKPOINT}")]
        if not found:
            raise ValueError(f"--resume found no interrupted run like {stem}; name one with --out")
        return cls(max(found, key=lambda path: path.stat().st_mtime).parent, resume=True)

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

    @property
    def interrupted(self) -> bool:
        return (self.path / CHECKPOINT).exists()

    def __enter__(self) -> Self:
        with ExitStack() as lock:
            lock.enter_context(locked_folder(self.path))
            self._check_contents()
            for name in (*FILES, CHECKPOINT):
                remove_partial(self.path / name)
            self._lock = lock.pop_all()
        return self

    def _check_contents(self) -> None:
        if not self._resume:
            if self.interrupted and not self._overwrite:
                raise FileExistsError(
                    f"{self.path} holds an unfinished run; continue it with --resume, "
                    "choose another --out, or pass --overwrite"
                )
            self._refuse_other_run()
        for name in FILES:
            if (self.path / name).is_dir():
                raise IsADirectoryError(f"{self.path / name} is a folder; choose another --out")

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._checkpoint and isinstance(error, FloatingPointError | torch.linalg.LinAlgError):
            self._checkpoint.path.unlink(missing_ok=True)  # resuming would fail the same way
        if error and self._checkpoint and self.interrupted:
            error.add_note(f"the same command with --resume continues {self.path}")
        self._lock.close()
        if self._created:
            with suppress(OSError):
                self.path.rmdir()  # succeeds only if nothing was saved

    def identity_to_resume(self) -> dict[str, Any] | None:
        """That of the run which is here already, if it is to be resumed."""
        if not self._resume:
            return None
        if self.interrupted:
            return Checkpoint.read(self.path / CHECKPOINT)[0]["identity"]
        with suppress(OSError, ValueError, KeyError, TypeError):
            return dict(json.loads((self.path / RUN).read_bytes())["identity"])
        return None

    def begin(self, identity: Mapping[str, Any]) -> Checkpoint:
        """The checkpoint of the run that these settings define."""
        checkpoint = Checkpoint(self.path / CHECKPOINT, identity)
        if self._resume and self.interrupted:
            checkpoint.load()
            self._overwrite = True  # whatever else is here, that run was allowed to replace
        elif self._resume:
            changes = ""
            if (saved := self.identity_to_resume()) is not None:
                self.finished = not (changes := differences(saved, checkpoint.identity))
            if not self.finished:
                self._refuse_other_run(changes and f"a finished run with {changes}")
        self._checkpoint = checkpoint
        return checkpoint

    def save(
        self,
        run: dict[str, Any],
        metrics: dict[str, Any],
        results: Sequence[Result],
        attachments: Mapping[str, bytes] | None = None,
    ) -> None:
        """Writes `run` as run.json, `metrics` as metrics.json, and the results of the seeds.

        A failure while writing leaves an earlier run whole. run.json is the first file to go and
        the last to arrive, so a folder that has it never mixes two runs.
        """
        contents = _result_files(metrics, results) | dict(attachments or {})
        needed = [name for name in _PREDICTED_WITH if name in contents]
        run = run | {
            "seeds": [result.seed for result in results],
            "identity": self._checkpoint.identity if self._checkpoint else {},
            "sha256": {name: hashlib.sha256(contents[name]).hexdigest() for name in needed},
        }
        contents[RUN] = versioned_json(run)
        with ExitStack() as renames:  # they happen on leaving, in reverse order
            for name in reversed([name for name in FILES if name in contents]):
                scratch = renames.enter_context(replacing(self.path / name))
                scratch.write_bytes(contents[name])
                sync(scratch)
            self._refuse_other_run()
            if (self.path / RUN).exists():
                (self.path / RUN).resolve().unlink()
                for name in set(FILES) - set(contents):
                    (self.path / name).unlink(missing_ok=True)
        (self.path / CHECKPOINT).unlink(missing_ok=True)

    def _refuse_other_run(self, what: str = "") -> None:
        taken = [name for name in FILES if (self.path / name).exists()]
        if taken and not self._overwrite:
            raise FileExistsError(
                f"{self.path} already holds {what or ', '.join(taken)}; "
                "choose another --out, or pass --overwrite"
            )


def check_apart(out: Path | None, inputs: Sequence[object]) -> None:
    for path in (out / name for name in (*FILES, CHECKPOINT)) if out else ():
        if is_among(path, inputs):
            raise ValueError(f"the run would replace the input {path}; choose another --out")


def _result_files(metrics: dict[str, Any], results: Sequence[Result]) -> dict[str, bytes]:
    weights = {
        f"{result.seed}/{name}": value.contiguous()
        for result in results
        for name, value in result.weights.items()
    }
    history = {result.seed: [asdict(epoch) for epoch in result.history] for result in results}
    seeds = {
        "seeds": [result.seed for result in results],
        "best_epochs": [result.best_epoch for result in results],
        "seconds": [result.seconds for result in results],
    }
    return {
        WEIGHTS: safetensors.torch.save(weights),
        HISTORY: versioned_json({"seeds": history}),
        METRICS: versioned_json(seeds | metrics),
    }


def versioned_json(content: dict[str, Any], indent: int | None = 2) -> bytes:
    return (json.dumps({"format": FORMAT} | content, indent=indent) + "\n").encode()
