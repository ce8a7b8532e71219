"""Training by several processes. Private: `torchrun -m fastdiff train` is the interface."""

from fastdiff.distributed._launch import current_team, joined
from fastdiff.distributed._team import ALONE, Team

__all__ = ["ALONE", "Team", "current_team", "joined"]
