"""The steps between training and the writing of the run folder."""

from fastdiff.training._curves import draw_curves
from fastdiff.training._outcome import Outcome
from fastdiff.training._run_folder import CURVES


def finish(outcome: Outcome) -> None:
    if outcome.dataset.encoding:
        outcome.files[CURVES] = draw_curves(outcome.histories)
