"""The layer's result: its terms side by side, or the affine map of that."""

from collections.abc import Sequence

from fastdiff.kernels.steps import Factor, Per, Tape, View, Weight


class Readout:
    """Term i is the i-th `width` columns. With a map, each term is multiplied by its own part of
    the weight, and the terms are never concatenated."""

    def __init__(
        self, t: Tape, width: int, weight: View | None, bias: View | None, scale: float
    ) -> None:
        self.t, self._width, self._scale = t, width, Weight(scale)
        self._weight, self._bias = weight, bias
        self.out = None if weight is None else t.output(weight.height)

    def place(self, term: int) -> View:
        """Where to compute a term that `add` will get."""
        t, width = self.t, self._width
        return t.output(width, term * width) if self.out is None else t.tall(width)

    def add(self, z: View, terms: Sequence[int]) -> None:
        """Adds z to the result as each of these terms."""
        if self.out is not None:
            self.t.expand(self.out, Factor(z), self.matrix(terms, with_bias=True))
            return
        for term in terms:
            if (z.buffer.name, z.buffer.first) != ("out", term * self._width):
                self.t.add(self.place(term), z)

    def matrix(self, terms: Sequence[int], with_bias: bool = False) -> View:
        """The sum of the terms' weights. The first call `with_bias` gets it as one more row."""
        assert self._weight is not None
        t, width, bias = self.t, self._width, self._bias if with_bias else None
        matrix = t.small(Per.CALL, width + (bias is not None), self._weight.height, t.accumulator)
        for term in terms:
            own = self._weight[:, term * width : (term + 1) * width]
            t.multiply(matrix[:width], own.T, None, self._scale)
        if bias is not None:
            t.multiply(matrix[width], bias, None, self._scale)
            self._bias = None
        return matrix
