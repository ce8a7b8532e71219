"""The papers' tables and figures. Only the commands use this package."""

from fastdiff.papers._cells import Store
from fastdiff.papers._layout import Selection
from fastdiff.papers._reproduce import REPRODUCTIONS, reproduce
from fastdiff.papers._workspace import Workspace
