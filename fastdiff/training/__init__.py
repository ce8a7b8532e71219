"""Settings and presets, the training loop, and `fit`, `tune` and `Run` on top of them."""

from fastdiff.training._batches import predict
from fastdiff.training._checkpoint import Checkpoint
from fastdiff.training._experiment import (
    TRAINING_FAILURES,
    Experiment,
    describe_unless_fatal,
    train_seed,
)
from fastdiff.training._fit import fit
from fastdiff.training._objectives import OBJECTIVES
from fastdiff.training._presets import DEFAULT, PRESETS, find_preset, read_preset
from fastdiff.training._reporter import EpochEnded, Event, Note, Reporter, Scored
from fastdiff.training._results import Epoch, Result, summarize
from fastdiff.training._run import Run, load
from fastdiff.training._run_folder import RunFolder
from fastdiff.training._schedule import Schedule
from fastdiff.training._settings import Settings, load_preset
from fastdiff.training._storing import partition, prepare
from fastdiff.training._task import Task
from fastdiff.training._trainer import Trainer, train
from fastdiff.training._tune import tune
