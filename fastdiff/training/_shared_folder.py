"""The run folder of several processes. The first keeps it, so the hosts need share no disk."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import safetensors.torch

from fastdiff.distributed import ProcessGroup
from fastdiff.training._checkpoint import Checkpoint, Snapshot, differences
from fastdiff.training._run_folder import CHECKPOINT, RunFolder


def choose_folder(
    group: ProcessGroup, out: Path | None, stem: Path, *, overwrite: bool, resume: bool
) -> RunFolder:
    """As `RunFolder.choose`."""
    if not group.is_first:
        return _RemoteFolder(out or stem)
    return RunFolder.choose(out, stem, overwrite=overwrite, resume=resume)


def begin_together(
    group: ProcessGroup, folder: RunFolder, identity: Mapping[str, Any]
) -> Checkpoint:
    """As `RunFolder.begin`, with every process continuing from the first's checkpoint."""
    checkpoint = folder.begin(identity)
    if group.size == 1:
        return checkpoint
    state, tensors = checkpoint.contents()
    state, folder.finished = group.broadcast([state, folder.finished])
    content = group.scatter(lambda _: safetensors.torch.save(tensors))
    if changes := differences(state["identity"], checkpoint.identity):
        raise ValueError(
            f"process {group.rank} must run the same command as process 0, which has {changes}"
        )
    if not group.is_first:
        checkpoint.adopt(state, {k: v.clone() for k, v in safetensors.torch.load(content).items()})
    return checkpoint


class _RemoteCheckpoint(Checkpoint):
    due = False

    def put(self, seed: int, snapshot: Snapshot) -> None:
        pass


class _RemoteFolder(RunFolder):
    """The folder of any process but the first, which touches no file."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        pass

    def begin(self, identity: Mapping[str, Any]) -> Checkpoint:
        return _RemoteCheckpoint(self.path / CHECKPOINT, identity)

    def save(self, *_: Any, **__: Any) -> None:
        pass
