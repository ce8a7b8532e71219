"""Dense ops as lists of steps, which one native call runs on the CPU or on CUDA.

A `StepOp` writes its forward pass on a `Tape`, which derives the backward pass. The schedule orders
both and plans their memory. csrc/common/steps.h says what each step computes. These words recur:

- A tall matrix has a row per node, and a list is a tall matrix of one column.
- A small matrix has a size that depends only on the widths. There is one per call or per graph.
- A pass takes the rows of tall matrices through several steps, and a summary is a sum over them.
- A small graph of n nodes has an n x n block in its rows. A large one has small matrices instead.
"""

from fastdiff.kernels.steps.builder import Factor
from fastdiff.kernels.steps.executor import Context, Graphs, block_nodes
from fastdiff.kernels.steps.tape import Tape
from fastdiff.kernels.steps.views import MINUS, ONE, Domain, Flag, Per, Verb, View, Weight

__all__ = [
    "MINUS",
    "ONE",
    "Context",
    "Domain",
    "Factor",
    "Flag",
    "Graphs",
    "Per",
    "Tape",
    "Verb",
    "View",
    "Weight",
    "block_nodes",
]
