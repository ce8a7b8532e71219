"""The trainer, its tasks and the run folder. Private: `fastdiff train` is the interface."""

from fastdiff.training._node_tasks import TASKS
from fastdiff.training._run_folder import RunFolder
from fastdiff.training._task import Task
from fastdiff.training._trainer import Epoch, Result, Schedule, summarize, train

__all__ = ["TASKS", "Epoch", "Result", "RunFolder", "Schedule", "Task", "summarize", "train"]
