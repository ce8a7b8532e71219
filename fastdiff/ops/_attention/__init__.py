"""One head's attention matrix C on the kernels, as a low-rank product or as dense blocks.

Both forms have `apply`, for C z, and `gradient`, which starts an accumulator: its `add` goes back
through one `apply`, and its `finish` through the normalizations to the queries and keys.
"""

from torch import Tensor

from fastdiff.graph._segments import Segments
from fastdiff.ops._attention.blocks import BlockAttention
from fastdiff.ops._attention.low_rank import LowRankAttention


def prefers_blocks(segments: Segments, width: int) -> bool:
    """Blocks cost n^2 per graph and column, against n d and a d x d summary."""
    if segments.is_split:
        return False
    width = max(width, 16)  # tiny graphs take blocks at any width: they cancel less
    return segments.block_entries <= width * (segments.num_nodes + segments.count * width)


def attention_of(q: Tensor, k: Tensor, segments: Segments) -> BlockAttention | LowRankAttention:
    form = BlockAttention if prefers_blocks(segments, q.shape[1]) else LowRankAttention
    return form.of(q, k, segments)
