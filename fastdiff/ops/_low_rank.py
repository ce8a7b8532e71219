"""A low-rank product within each graph, for attention of any kernel."""

from dataclasses import dataclass

from torch import Tensor

from fastdiff.graph import Segments
from fastdiff.kernels.steps import Context, Domain, Factor, Graphs, Tape, block_nodes
from fastdiff.ops._step_op import StepOp
from fastdiff.ops.reference.linear_attention import low_rank_product


@dataclass
class LowRankProduct(StepOp):
    """left (right^T z) per graph: [N, depth], [N, depth], [N, F] -> [N, F]"""

    segments: Segments
    depth: int
    name, names, half = "low_rank_product", ("left", "right", "z"), False

    def reference(self, left: Tensor, right: Tensor, z: Tensor) -> Tensor:
        return low_rank_product(left[:, None], right[:, None], z[:, None], self.segments)[:, 0]

    def context(self, rows: int) -> Context:
        return Context(Graphs.of(self.segments, rows, block_nodes(self.depth)), self.segments)

    @staticmethod
    def write(t: Tape) -> None:
        left, right, z = t.input("left"), t.input("right"), t.input("z")
        out = t.output(z.width)
        if t.has(Domain.LARGE):
            t.expand(out, Factor(left), t.summarize(Factor(right), z, right.width))
        if t.has(Domain.SMALL):
            t.expand(out, Factor(t.expand(t.block(), Factor(left), right.T)), z)
