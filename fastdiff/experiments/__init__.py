"""A model, a data set and their settings. Private: `fastdiff train` is the interface."""

from fastdiff.experiments._experiment import Experiment, train_seed
from fastdiff.experiments._settings import Settings, load_preset, parse_assignments

__all__ = ["Experiment", "Settings", "load_preset", "parse_assignments", "train_seed"]
