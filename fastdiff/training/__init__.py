"""The trainer, its tasks and the run folder. Private: `fastdiff train` is the interface."""

from fastdiff.training._batches import predict
from fastdiff.training._run_folder import RunFolder
from fastdiff.training._supervised import TASKS
from fastdiff.training._task import Task
from fastdiff.training._trainer import Epoch, Result, Schedule, summarize, train

__all__ = [
    "TASKS",
    "Epoch",
    "Result",
    "RunFolder",
    "Schedule",
    "Task",
    "predict",
    "summarize",
    "train",
]
