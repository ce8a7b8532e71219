import errno
import os
import signal
from pathlib import Path

import pytest

from fastdiff.cli import main
from fastdiff.training import _checkpoint, _trainer
from tests.distributed.processes import in_new_process
from tests.tables.samples import assay, write_customers
from tests.training.folders import outcome

COMMANDS = {
    "named": "train synthetic-block --model mlp --set dropout=0.5 --epochs 4 --runs 2",
    "bf16": "train synthetic-block --set precision=bf16 --set averaging=0.5 --epochs 4 --runs 2",
    "graph": "train --nodes n.csv --edges e.csv --target churn --epochs 4",
    "molecules": "train --molecules m.csv --target logS --epochs 4 --runs 2 --no-baselines "
    "--set batch_size=8 --set num_layers=1",
}


@pytest.fixture(autouse=True)
def tables(scratch_folder, monkeypatch):
    monkeypatch.setattr(_checkpoint.Checkpoint, "due", True)
    write_customers(60)
    assay()[::4].to_csv("m.csv", index=False)


def train(kind, *more):
    return main([*COMMANDS[kind].split(), "--device", "cpu", *more])


def interrupt(kind, after, error, *more):
    """Fails the write that follows `after` checkpoints."""
    fsync, room = os.fsync, list(range(after))

    def failing(descriptor):
        if not room:
            raise error
        room.pop()
        fsync(descriptor)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", failing)
        return train(kind, *more)


@pytest.mark.parametrize("kind", COMMANDS)
@pytest.mark.slow(keep=1)
def test_after_ctrl_c_and_a_full_disk_the_result_is_the_same(kind, capsys):
    if kind == "molecules":
        pytest.importorskip("rdkit")
    assert train(kind, "--out", "whole") == 0
    assert interrupt(kind, 2, KeyboardInterrupt, "--out", "run") == 130
    assert "with --resume continues run" in capsys.readouterr().err
    full = OSError(errno.ENOSPC, "No space left on device")
    good = Path("run/checkpoint.safetensors").read_bytes()
    assert interrupt(kind, 0, full, "--out", "run", "--resume") == 1
    assert "No space left on device" in capsys.readouterr().err
    assert [path.read_bytes() for path in Path("run").iterdir()] == [good]
    assert interrupt(kind, 5, full, "--out", "run", "--resume") == 1  # in the second seed or model
    assert train(kind, "--out", "run", "--resume") == 0
    assert outcome("run") == outcome("whole")


def test_resuming_repeats_no_epoch_and_finds_the_default_folder(monkeypatch):
    assert interrupt("named", 7, KeyboardInterrupt) == 130
    run_epoch, numbers = _trainer._run_epoch, []
    monkeypatch.setattr(_trainer, "_run_epoch", lambda n, *a: numbers.append(n) or run_epoch(n, *a))
    assert train("named", "--resume") == 0
    assert numbers == [3, 4]
    assert os.listdir("runs") == ["synthetic-block-mlp"]


def die_halfway_through_the_third_checkpoint(arguments):
    _checkpoint.Checkpoint.due = True
    write, writes = Path.write_bytes, []

    def write_and_die(path, content):
        writes.append(path)
        write(path, content if len(writes) < 3 else content[: len(content) // 2])
        if len(writes) == 3:
            os.kill(os.getpid(), signal.SIGKILL)

    Path.write_bytes = write_and_die
    main(arguments)


@pytest.mark.slow
def test_after_kill_9_the_result_is_the_same():
    arguments = [*COMMANDS["graph"].split(), "--device", "cpu", "--no-baselines", "--out", "run"]
    assert in_new_process(die_halfway_through_the_third_checkpoint, arguments) == -signal.SIGKILL
    assert len(os.listdir("run")) == 3  # the checkpoint, a part of the next, and the lock
    assert main([*arguments, "--resume"]) == 0
    assert train("graph", "--no-baselines", "--out", "whole") == 0
    assert outcome("run") == outcome("whole")


def test_a_checkpoint_is_continued_only_by_its_own_command(capsys):
    def refusal(*more):
        assert train("graph", "--out", "run", *more) == 1
        return capsys.readouterr().err.splitlines()[-1]

    interrupt("graph", 1, KeyboardInterrupt, "--out", "run")
    checkpoint = Path("run/checkpoint.safetensors")
    good = checkpoint.read_bytes()
    assert "holds an unfinished run; continue it with --resume" in refusal()
    assert "started with lr=0.01 (now 0.5)" in refusal("--resume", "--set", "lr=0.5")
    assert "started with other data" in refusal("--resume", "--ignore", "plan")
    assert main(["predict", "run", "--out", "p.csv"]) == 1
    assert "run is unfinished" in capsys.readouterr().err
    assert checkpoint.read_bytes() == good
    for damaged in (good[:-9], good[:-1] + bytes([good[-1] ^ 1])):
        checkpoint.write_bytes(damaged)
        assert "checkpoint.safetensors is damaged" in refusal("--resume")
