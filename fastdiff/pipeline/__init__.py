"""From a user's tables to a run folder, and from that to predictions on other tables."""

from fastdiff.pipeline._fit import fit
from fastdiff.pipeline._run import Run, load

__all__ = ["Run", "fit", "load"]
