"""One head's attention C, and its gradient.

With unit queries q and keys k, their graph's mean key m and w = 1 / (1 + q . m),

    C = [w q, 1] [k - m, 1]^T / n

On a large graph neither factor is stored. A query is q = r [x, 1] P, with a projection P and an
inverse length r, and so is a key. The factors are then [w r x, w r, 1] and [r x, r, 1], each times
a small matrix, its "lift". If the call has q and k, they take the place of x, and P is [I, 0].
Working on x squares any cancellation in q and k, so a large mean of x is moved into P's bias.

A small graph has C as a dense block.
"""

from functools import cache
from typing import NamedTuple

import torch

from fastdiff.kernels.steps import MINUS, ONE, Domain, Factor, Flag, Per, Tape, Verb, View, Weight
from fastdiff.ops.reference import NOISE_ULPS, TINY_NORM


class Projected(NamedTuple):
    """The rows [base, 1] [weight^T, bias], or without a weight the base's own."""

    base: View
    weight: View | None = None
    bias: View | None = None


class _UnitRows:
    """Projected rows, scaled to unit length.

    For each row, `squares` is its squared length and `inverse` is r. `term_squares` is the squared
    size of the terms that the projection sums, and `logs` collects the gradient of log r.
    """

    def __init__(self, t: Tape, rows: Projected, per: Per) -> None:
        self.t, self.base, self.logs = t, rows.base, t.columns()
        base, d = rows.base, rows.base.width
        self.lift = t.small(per, d + 2, d + 1)
        t.equation(self.lift[-1, -1], None)
        self.projection, self.term_squares, noise = self.lift[:-1, :-1], None, 0.0
        if rows.weight is None or rows.bias is None:
            t.equation(self.projection[:d], None)
            self.squares = t.dot(t.columns(), base, base)
        else:
            t.multiply(self.projection[:d], rows.weight.T)
            t.multiply(self.projection[d], rows.bias)
            if base.shift is not None:
                t.multiply(self.projection[d], base.shift, rows.weight.T)
            self.squares = t.squared_lengths(base, self.projection)
            self.gram = t.small(per, d + 1, d + 1, t.accumulator)
            t.equation(self.gram, self.projection, self.projection.T)
            # A row that is shorter than the rounding of its terms is zero. Dividing by its length
            # would magnify the rounding errors of x's products without bound.
            sizes, last = self.gram[:d, :d].diagonal(), self.gram[d, d]
            self.term_squares = t.dot(t.columns(), base, sizes, partner=base, start=last)
            noise = (2 + d**0.5 / 4) * torch.finfo(t.accumulator).eps
        self.inverse = t.apply(Verb.INVERSE_ROOT, self.squares, noise**2, self.term_squares)

    def backward(self, logs: View, along: View | None = None, vector: View | None = None) -> None:
        """Given the gradient of log r, and that of the dots [base, 1] . vector on large graphs.

        A projected row gets slope [x, 1] P. So x gets slope [x, 1] P P^T, and P gets G P, where
        G = [x, 1]^T slope [x, 1].
        """
        t, base, d = self.t, self.base, self.base.width
        slope = t.apply(Verb.RECIPROCAL, self.squares, TINY_NORM**2)
        slope = t.combine(t.columns(), logs, slope, MINUS)
        if self.term_squares is None:
            t.combine(t.grad(base), base, slope)
            if vector is not None:
                t.combine(t.grad(base), vector[:, :d], along)
                t.summary(t.grad(vector)[:, :d].T, Factor(base), along or slope)
            return
        per, rows = (self.lift.per, d + 1) if vector is None else (vector.per, d + 2)
        right, sloped = t.small(per, rows, d, t.accumulator), Factor(base, slope, extra=along)
        t.equation(right[: d + 1], self.gram[:, :d])
        if vector is not None:
            t.equation(right[-1], vector[:, :d])
        t.product(t.grad(base), sloped, right)
        sums = t.summary(t.small(per, rows, d + 1), sloped, base)
        t.equation(t.grad(self.projection), sums[: d + 1], self.projection)
        if vector is not None:
            t.equation(t.grad(vector), sums[-1])


class Attention:
    """One head, over its graph's keys, or over `remembered` summaries, [steps (d + 1), F + 1].

    `first` are the first values that it will attend to, and the pass over them also sums the keys.
    If they are `constant`, only that sum of the keys passes a gradient.
    """

    def __init__(
        self,
        t: Tape,
        queries: Projected,
        keys: Projected | None,
        first: View,
        remembered: View | None = None,
        constant: bool = False,
    ) -> None:
        self.t, self._remembered, self._steps = t, remembered, 0
        self.summary = cache(self._summary)
        self.depth = d = queries.base.width
        self._unit_queries = own = _UnitRows(
            t, queries, Per.CALL if queries.base.shift is None else Per.GRAPH
        )
        self.query_lift, dots, vector = own.lift, t.columns(), None
        if keys is not None:
            self._prepare_keys(keys, first, constant)
        if t.has(Domain.LARGE):
            # The lift's last row holds -m.
            mean = self.key_lift[-1, :d] if remembered is None else remembered[:d, -1].T
            vector = t.small(mean.per, 1, d + 1, t.accumulator)
            t.multiply(vector, mean, own.projection.T, MINUS if remembered is None else ONE)
            t.dot(dots, own.base, vector[:, :d], start=vector[:, d])
        if t.has(Domain.SMALL):
            unit_keys = t.tall(d, self.keys.base.dtype)
            t.combine(unit_keys, self.keys.base, self.keys.scale, domain=Domain.SMALL)
            self.block = t.product(t.block(), Factor(own.base), unit_keys.T)
            t.dot(dots, self.block, flags=Flag.PER_NODE)

        # A query whose 1 + q . m is only rounding noise attends uniformly, with w = 0.
        sums = t.combine(t.combine(t.columns()), dots, own.inverse)
        self.weights = t.apply(Verb.RECIPROCAL, sums, NOISE_ULPS * torch.finfo(t.accumulator).eps)
        scale = t.combine(t.columns(), self.weights, own.inverse)
        self.queries = Factor(own.base, scale, logs=own.logs)
        if t.has(Domain.SMALL):  # C = (1 + scale (q . k - its mean)) / n
            t.combine(self.block, None, dots, MINUS)
            t.overwrite(Verb.COMBINE, self.block, base=self.block, scale=scale, flags=Flag.PER_NODE)
            t.combine(self.block, flags=Flag.PER_NODE)

        @t.on_gradient(None)
        def _(_: object) -> None:
            through_block = t.has(Domain.SMALL) and not t.is_zero(t.grad(self.block))
            if through_block:
                grad = t.grad(self.block)
                t.combine(grad, None, t.dot(t.columns(), grad, flags=Flag.PER_NODE), MINUS)
                t.dot(own.logs, grad, self.block)
            along = t.combine(t.columns(), own.logs, scale, MINUS)
            if through_block:  # `grad` becomes that of the dots q . k
                t.overwrite(Verb.COMBINE, grad, base=grad, scale=scale, flags=Flag.PER_NODE)
                t.combine(grad, None, along, flags=Flag.PER_NODE)
                t.product(t.grad(own.base), Factor(grad), unit_keys)
                t.factor_backward(self.keys, grad.T, own.base.T)
            own.backward(t.combine(t.columns(), own.logs, self.weights), along, vector)

    def _prepare_keys(self, rows: Projected, first: View, constant: bool) -> None:
        t, d = self.t, self.depth
        own = _UnitRows(t, rows, Per.GRAPH)
        self.keys = Factor(own.base, own.inverse, logs=own.logs)
        t.on_gradient(None)(lambda _: own.backward(own.logs))
        if not t.has(Domain.LARGE):
            return
        if constant:
            sums = t.total(t.summary(t.small(Per.GRAPH, d + 2, first.width + 1), self.keys, first))

            @t.on_gradient(sums[:-1, -1])
            def _(grad: View) -> None:
                grad = t.equation(t.small(Per.GRAPH, 1, d + 1, t.accumulator), t.total(grad).T)
                dots = t.dot(t.columns(), own.base, grad[:, :d], start=grad[:, d])
                t.combine(own.logs, dots, own.inverse, domain=Domain.LARGE)
                t.combine(t.grad(own.base), grad[:, :d], own.inverse)
        else:
            values = own.base if own.base.buffer is first.buffer else first
            sums = t.summarize(self.keys, values, d + 2, with_ones=True)
        self._first, self._sums = first, sums
        self._shift = None if constant else values.shift
        self.key_lift = own.lift
        t.multiply(self.key_lift[-1, :d], sums[:-1, -1].T, own.projection, MINUS, per_node=True)

    def _summary(self, z: View) -> View:
        """[k - m, 1]^T z / n: z's covariance with the keys, with z's mean as the last row.

        That mean is thus never multiplied by a query, in whose gradient it would only cancel.
        """
        rows = self.depth + 1
        if self._remembered is not None:
            self._steps += 1
            return self._remembered[(self._steps - 1) * rows : self._steps * rows, :-1]
        t, out = self.t, self.t.small(Per.GRAPH, rows, z.width)
        sums = self._sums[:, :-1] if z == self._first else t.summarize(self.keys, z, rows + 1)
        if z == self._first and self._shift is not None:
            t.equation(out[-1], self._shift)
        return t.multiply(out, self.key_lift.T, sums, per_node=True)

    def expand(self, out: View, summary: View, weight: Weight = ONE) -> None:
        """out += weight [w q, 1] summary"""
        mixed = self.t.small(summary.per, self.depth + 2, summary.width, self.t.accumulator)
        self.t.expand(out, self.queries, self.t.multiply(mixed, self.query_lift, summary, weight))

    def attend(self, out: View, z: View, weight: Weight = ONE) -> View:
        """out += weight C z"""
        if self.t.has(Domain.LARGE):
            self.expand(out, self.summary(z), weight)
        if self.t.has(Domain.SMALL):
            self.t.expand(out, Factor(self.block), z, weight)
        return out

    def cancellation(self, out: View) -> None:
        """out += the squared ratio of each query's terms to its length"""
        t, own = self.t, self._unit_queries
        if own.term_squares is not None:
            t.combine(out, t.combine(t.columns(), own.term_squares, own.inverse), own.inverse)
