"""ADiT's layer and its public ops, as one list of steps. docs/derivations.md has the algebra."""

from fastdiff.ops.adit.call import adit, adit_layer, summaries_of
from fastdiff.ops.adit.checks import PendingCheck, deferring_checks
from fastdiff.ops.adit.plan import watch_paths
from fastdiff.ops.reference.adit import Form, Inputs

__all__ = [
    "Form",
    "Inputs",
    "PendingCheck",
    "adit",
    "adit_layer",
    "deferring_checks",
    "summaries_of",
    "watch_paths",
]
