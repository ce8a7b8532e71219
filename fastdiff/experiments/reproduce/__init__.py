"""The papers' tables and figures by name."""

from fastdiff.experiments.reproduce._adit import ADIT
from fastdiff.experiments.reproduce._hidnet import HIDNET
from fastdiff.experiments.reproduce._layout import Reproduction, Selection

REPRODUCTIONS: dict[str, Reproduction] = ADIT | HIDNET

__all__ = ["REPRODUCTIONS", "Reproduction", "Selection"]
