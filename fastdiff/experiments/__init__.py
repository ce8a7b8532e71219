"""Models on data sets: presets, searches and the papers' tables. The commands are the interface."""

from fastdiff.experiments._cells import Cell, Store
from fastdiff.experiments._experiment import Experiment, train_seed
from fastdiff.experiments._measure import Lab, measure
from fastdiff.experiments._settings import Settings, load_preset, parse_assignments

__all__ = [
    "Cell",
    "Experiment",
    "Lab",
    "Settings",
    "Store",
    "load_preset",
    "measure",
    "parse_assignments",
    "train_seed",
]
