"""`fastdiff train` on several processes, as a user starts it."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import safetensors.torch
import torch

from fastdiff.cli import main
from fastdiff.training import _checkpoint, _trainer
from tests import ROOT
from tests.distributed.processes import command, launch
from tests.tables.samples import assay, write_customers
from tests.tiny_data import save_own_graph

TABLES = "--nodes n.csv --edges e.csv --target churn"
NAMED = "synthetic-block --model adit-series --set hidden_channels=16"
# Without decay, Adam turns the rounding noise of a vanishing gradient into whole steps.
EXACT = "--set dropout=0 --set weight_decay=0.01"
DATA = {
    "named": f"{NAMED} {EXACT}",
    "nodes": f"{TABLES} {EXACT}",
    "labels alone": f"{TABLES} --ignore usage,plan --model hidnet {EXACT}",
    "links": f"--edges e.csv --task link {EXACT}",
    "molecules": f"--molecules m.csv --target logS,active --set batch_size=16 {EXACT}"
    " --set fingerprint_dropout=0",
}


@pytest.fixture(autouse=True)
def tables(scratch_folder):
    write_customers(80)
    assay()[::2].to_csv("m.csv", index=False)


def line(data, more):
    return f"train {data} --device cpu --epochs 4 --no-baselines {more}"


def train(size, data, more, *before, **options):
    if size == 1:
        assert main(line(data, more).split()) == 0
        return None
    return launch(size, command, line(data, more), *before, **options)


def succeeded(outcomes):
    assert [one.status for one in outcomes] == [0] * len(outcomes), [one.err for one in outcomes]
    assert [one.out + one.err for one in outcomes[1:]] == [""] * (len(outcomes) - 1)
    return outcomes[0].out


def error_of(outcomes):
    """The one line that all the processes print about their failure."""
    assert all(one.status for one in outcomes)
    lines = [text for one in outcomes for text in one.err.splitlines() if " seed " not in text]
    assert len(lines) == 1 and lines[0].startswith("error: "), lines
    return lines[0]


def outcome(folder):
    """What a run folder holds, as trees that `assert_close` compares, and its files and fields."""
    run, metrics, history = (
        json.loads(Path(folder, f"{name}.json").read_text())
        for name in ("run", "metrics", "history")
    )
    numbers = {
        "history": history,
        **{split: metrics[split] for split in ("train", "valid", "test")},
    }
    numbers["weights"] = safetensors.torch.load_file(Path(folder, "weights.safetensors"))
    files = set(os.listdir(folder))
    if "dataset" in run:  # a named data set is split, so no process can calibrate on all of it
        files -= {"calibration.json", "domain.safetensors"}
    return numbers, (sorted(files), list(run), list(metrics), run["identity"])


def assert_same_run(found, expected, tolerance=1e-5):
    (numbers, form), (expected_numbers, expected_form) = outcome(found), outcome(expected)
    assert form == expected_form
    torch.testing.assert_close(numbers, expected_numbers, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("kind", DATA)
@pytest.mark.slow(keep=1)
def test_two_processes_write_the_run_of_one_and_only_the_first_speaks(kind):
    if kind == "molecules":
        pytest.importorskip("rdkit")
    train(1, DATA[kind], "--out alone")
    assert "2 processes, each with" in succeeded(train(2, DATA[kind], "--out run{rank}"))
    assert not Path("run1").exists()
    assert_same_run("run0", "alone")


def in_third_epoch_of_process_1(action):
    run_epoch = _trainer._run_epoch
    _checkpoint.Checkpoint.due = True

    def failing(number, *arguments):
        if number == 3 and os.environ["RANK"] == "1":
            action()
        return run_epoch(number, *arguments)

    _trainer._run_epoch = failing


def die():
    in_third_epoch_of_process_1(lambda: os.kill(os.getpid(), signal.SIGKILL))


def hang():
    def until_given_up():
        while not os.path.exists("given-up"):
            time.sleep(0.1)
        os._exit(1)

    in_third_epoch_of_process_1(until_given_up)
    if os.environ["RANK"] == "0":
        sys.exit = lambda status, exit=sys.exit: (Path("given-up").touch(), exit(status))


def count_epochs():
    run_epoch = _trainer._run_epoch
    _trainer._run_epoch = lambda n, *more: print(f"epoch {n}") or run_epoch(n, *more)


def test_after_a_process_is_killed_another_number_resumes():
    killed = train(3, DATA["named"], "--out run", die)
    assert killed[1].status == -signal.SIGKILL
    assert "lost the connection to another" in (message := error_of(killed))
    assert "with --resume continues" in message
    assert os.listdir("run") == ["checkpoint.safetensors"]
    Path("copy").mkdir()
    Path("copy/checkpoint.safetensors").write_bytes(Path("run/checkpoint.safetensors").read_bytes())

    out = succeeded(train(2, DATA["named"], "--out run --resume", count_epochs))
    assert [text for text in out.splitlines() if text.startswith("epoch ")] == [
        "epoch 3",
        "epoch 4",
    ]
    train(1, DATA["named"], "--out copy --resume")
    train(1, DATA["named"], "--out whole")
    assert_same_run("run", "whole")
    assert_same_run("copy", "whole")
    assert "finished already" in succeeded(train(2, DATA["named"], "--out run --resume"))


@pytest.mark.slow
def test_the_same_number_resumes_bit_for_bit_with_dropout_and_batches():
    pytest.importorskip("rdkit")
    data = "--molecules m.csv --target logS --set batch_size=16 --set dropout=0.3"
    error_of(train(3, data, "--out run", die))
    succeeded(train(3, data, "--out run --resume"))
    succeeded(train(3, data, "--out whole"))
    assert_same_run("run", "whole", tolerance=0)


def test_a_process_that_hangs_is_given_up_after_the_timeout():
    assert "waited 5 s for another" in error_of(train(2, NAMED, "--out run --timeout 5", hang))
    assert os.listdir("run") == ["checkpoint.safetensors"]


@pytest.mark.parametrize(
    ("data", "more", "message"),
    [
        (TABLES, "--model gat", "gat needs the whole graph in one process"),
        (NAMED, "--model graphtrans", "graphtrans needs the whole graph in one process"),
        (NAMED, "--set ordre=2", "ordre"),
        (NAMED, "--seed {rank}", "same command as process 0, which has seeds=[0] (now [1])"),
        (NAMED, "--out n.csv", "it is a file"),
        (NAMED, "--set lr=1e30", "training diverged"),
        ("--molecules m.csv --target logS", "--set batch_size=1", "too few for 2 processes"),
    ],
)
def test_a_refusal_is_one_line_and_leaves_no_folder(data, more, message):
    if "molecules" in data:
        pytest.importorskip("rdkit")
    assert message in error_of(train(2, data, f"--out run {more}"))
    assert not Path("run").exists()


def test_each_host_says_why_it_stopped():
    first, second = train(2, NAMED, "--out n.csv", one_host=False)
    assert "it is a file" in error_of([first])
    assert "lost the connection" in error_of([second])


def partition(more=""):
    return main(f"partition synthetic-block --parts 4 --out shards {more}".split())


@pytest.mark.slow
def test_torchrun_trains_from_shards():
    assert partition() == 0
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"]
    arguments = line(DATA["named"], "--shards shards --out run").split()
    path = os.pathsep.join([str(ROOT), *sys.path])
    result = subprocess.run(
        [*launcher, "--local-addr=127.0.0.1", "-m", "fastdiff", *arguments],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("Saved to run") == 1
    train(1, DATA["named"], "--out alone")
    train(1, DATA["named"], "--shards shards --out joined")
    assert_same_run("run", "alone")
    assert_same_run("joined", "alone")


def test_a_process_needs_only_its_own_shards():
    assert partition() == 0
    for rank in range(2):
        Path(f"host{rank}").mkdir()
        for name in ("shards.json", *(f"shard-{2 * rank + i}.safetensors" for i in range(2))):
            os.link(Path("shards", name), Path(f"host{rank}", name))
    succeeded(train(2, NAMED, "--shards host{rank}"))
    assert "shard-2.safetensors is missing" in error_of(train(2, NAMED, "--shards host0"))
    assert "suit 1, 2, 4 processes, not 3" in error_of(train(3, NAMED, "--shards shards"))


def test_bad_shards_are_refused(capsys):
    def refusal(status):
        assert status == 1
        return capsys.readouterr().err.splitlines()[-1]

    def training(data=NAMED):
        return refusal(main(line(data, "--shards shards").split()))

    assert "has no shards.json" in training()
    assert partition() == 0
    assert "% of them cut" in capsys.readouterr().out
    assert "already holds shards" in refusal(partition())
    assert "it is a file" in refusal(partition("--out n.csv"))
    assert "cannot be split into 5000 parts" in refusal(partition("--parts 5000 --overwrite"))
    assert "partitioned with dataset=synthetic-block" in training(NAMED.replace("block", "density"))
    assert "--shards is for named data sets" in training(TABLES)

    shard, manifest = Path("shards/shard-1.safetensors"), Path("shards/shards.json")
    shard.write_bytes(shard.read_bytes()[:-1] + b"?")
    assert "shard-1.safetensors is damaged" in training()
    manifest.write_text(manifest.read_text().replace('"symmetric": false', '"symmetric": true'))
    assert "shards.json is damaged or was edited" in training()
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 2}))
    assert "needs a newer fastdiff" in training()
    manifest.write_text(manifest.read_text()[:-9])
    assert "shards.json is damaged" in training()
    assert partition("--parts 2 --overwrite") == 0
    assert sorted(os.listdir("shards")) == ["shard-0.safetensors", shard.name, manifest.name]


def test_partition_leaves_the_users_files_alone():
    Path("shards").mkdir()
    own, clashing = Path("shards/shard-eu.safetensors"), Path("shards/shard-7.safetensors")
    own.touch()
    clashing.touch()
    assert partition() == 1 and clashing.exists()
    assert partition("--overwrite") == 0 and own.exists()


def with_shards_in(rank):
    shards = "--shards shards" if os.environ["RANK"] == rank else ""
    command(line("own.safetensors", f"{shards} --timeout 60"))


@pytest.mark.parametrize("rank", "01")
def test_shards_on_one_host_alone_are_refused_at_once(rank):
    save_own_graph()
    assert main(["partition", "own.safetensors", "--parts=2", "--out=shards"]) == 0
    assert f"process {rank} has --shards" in error_of(launch(2, with_shards_in, rank))


def test_shards_know_a_prepared_file_by_its_contents(capsys):
    save_own_graph()
    assert main(["partition", "own.safetensors", "--parts=2", "--out=shards"]) == 0
    os.rename("own.safetensors", "moved.safetensors")
    train(1, "moved.safetensors", "--shards shards")
    save_own_graph()
    assert main(line("own.safetensors", "--shards shards").split()) == 1
    assert "partitioned with checksum=" in capsys.readouterr().err
