"""ADiT-Inverse: z = L^-1 b, where L = M - a C and M = (1 + theta) I - beta V.

A program of sweeps applies M^-1. The backward pass solves for the adjoint L^-T grad. That is the
gradient of b, and the gradient of a C + beta V is adjoint z^T.
"""

from collections.abc import Callable
from enum import IntEnum

from fastdiff.kernels.steps import MINUS, ONE, Domain, Factor, Per, Verb, View, Weight
from fastdiff.ops.adit.attention import Attention
from fastdiff.ops.adit.layer import BETA, Layer

DIAGONAL = Weight(1.0, theta=1.0)


class Check(IntEnum):
    """The squares that each node reports for each head. `checks.py` sums them by graph."""

    RESIDUAL = 0  # with its columns mixed into one, as is the solution
    SOLUTION = 1
    RIGHT_SIDE = 2
    SHARPNESS = 3  # w
    CONDITION = 4  # of the matrix that was inverted
    CANCELLATION = 5  # of a query


def inverse(layer: Layer) -> None:
    """The standard form solves for b = x + m. The molecule form solves for x, and adds m."""
    t, readout, width = layer.t, layer.readout, layer.x.width
    mixture = t.input("mixture")
    is_standard = layer.form.name == "standard"
    b = layer.plus_source(layer.x) if is_standard else layer.x
    if b.dtype != t.accumulator:  # 16 bits would lose the later sweeps' terms
        b = t.add(t.columns(width), b)
    if layer.form.attends and layer.summaries is None:
        y = t.solve(b) if t.has(Domain.LARGE) else b
        heads = layer.heads(y, constant=True)
        solutions = _woodbury(layer, heads, b, y, mixture)
    else:
        solutions = _sparse(layer, layer.heads(b), b, mixture)
    if not is_standard and layer.source is not None:
        solutions = [z and layer.plus_source(z) for z in solutions]
        if not all(solutions):
            readout.add(layer.source.rows, layer.terms_of(0, 1))
    for h, z in enumerate(solutions):
        if z is not None:
            readout.add(z, layer.terms_of(h, len(solutions)))


def _report(layer: Layer, head: int, check: Check) -> View:
    return layer.t.result("checks", 1, head * len(Check) + check, layer.t.accumulator)


def _check(layer: Layer, b: list[View], z: View, mixture: View, heads: list[Attention]) -> None:
    """Reports the residual b - L z. z has a column per head: its solution times `mixture`."""
    t = layer.t
    residuals = t.combine(t.columns(z.width), z, None, DIAGONAL.times(-1))
    layer.terms.sweep(residuals, z, BETA)
    # The mixed column of b could vanish by chance, so take its expected square, |b|^2 / 2.
    squares = [t.dot(t.columns(), given, given, weight=Weight(0.5)) for given in b]
    mixed = [t.dot(t.columns(), given, mixture) for given in b]
    for h in range(z.width):
        own, residual = z[:, h], t.combine(residuals[:, h], mixed[h % len(b)])
        t.combine(_report(layer, h, Check.RIGHT_SIDE), squares[h % len(b)])
        sharpness, cancellation = (
            _report(layer, h, c) for c in (Check.SHARPNESS, Check.CANCELLATION)
        )
        if heads:
            with t.no_grad():
                heads[h].attend(residual, own, layer.attention_weight)
            t.dot(sharpness, heads[h].weights, heads[h].weights)
            heads[h].cancellation(cancellation)
        t.dot(_report(layer, h, Check.RESIDUAL), residual, residual)
        t.dot(_report(layer, h, Check.SOLUTION), own, own)


def _sparse(layer: Layer, heads: list[Attention], b: View, mixture: View) -> list[View | None]:
    """Without attention, or with a remembered one, which does not depend on z."""
    t, terms = layer.t, layer.terms
    givens = [t.add(t.columns(b.width), b) for _ in heads] or [b]
    for head, given in zip(heads, givens, strict=False):
        terms.attend(given, head, b, layer.attention_weight)
    solutions: list[View | None] = []
    mixed = t.columns(len(givens))
    for h, given in enumerate(givens):
        solutions.append(z := t.solve(given))
        _report(layer, h, Check.CONDITION)
        t.dot(mixed[:, h], z, mixture)

        @t.on_gradient(z)
        def _(grad: View, z: View = z, given: View = given) -> None:
            adjoint = t.solve(grad, transposed=True)
            t.combine(t.grad(given), adjoint)
            terms.learn_advection(adjoint, z, BETA)

    _check(layer, givens, mixed, mixture, [])
    return solutions


def _woodbury(
    layer: Layer, heads: list[Attention], b: View, y: View, mixture: View
) -> list[View | None]:
    """Each head's solution, or None where it has gone straight into the readout."""
    t, readout = layer.t, layer.readout
    # Q's last two columns for each head: w r, and ones.
    borders, mixed = t.columns(2 * len(heads)), t.columns(len(heads))
    for h, head in enumerate(heads):
        t.combine(borders[:, 2 * h], head.queries.scale)
        t.combine(borders[:, 2 * h + 1])
    borders = t.solve(borders, in_place=True)  # one thin solve for all heads
    out = None if t.has(Domain.SMALL) or layer.terms.is_learned else readout.out
    if out is not None:
        readout.add(y, layer.terms_of(0, 1))
        mixed_y = t.dot(t.columns(), y, mixture)
    solutions: list[View | None] = []
    for h, head in enumerate(heads):
        own = _Solution(layer, head, b, y, borders[:, 2 * h : 2 * h + 2], h)
        if out is None:
            solutions.append(own.write())
            t.dot(mixed[:, h], own.z, mixture)
        else:
            own.fold(out, readout.matrix([h]))
            solutions.append(None)
            t.combine(mixed[:, h], mixed_y)
            t.product(mixed[:, h], own.solved, t.times(own.lifted, mixture.T))
    _check(layer, [b], mixed, mixture, heads)
    return solutions


class _Solution:
    """A small graph's L is inverted as a block. A large one has C = Q K^T, and with Y = M^-1 b and
    W = a M^-1 Q, Woodbury's identity gives z = Y + W S, where S = K^T z = (I - K^T W)^-1 K^T Y."""

    def __init__(
        self, layer: Layer, head: Attention, b: View, y: View, border: View, number: int
    ) -> None:
        self.layer, self.head, self.b, self.y = layer, head, b, y
        t, d, a = layer.t, head.depth, layer.attention_weight
        is_result = layer.form.name == "standard" and t.variant.dtype == t.accumulator
        self.z = layer.readout.place(number) if is_result else t.columns(b.width)
        condition = t.columns()
        if t.has(Domain.LARGE):
            base = t.solve(t.combine(t.columns(d), *head.queries[:2]), in_place=True)
            lead, extra = (t.combine(t.columns(), border[:, i]) for i in (0, 1))
            self.solved = Factor(base, None, lead, extra)  # W before its lift
            self.coupling = t.small(Per.GRAPH, d + 2, d + 2)  # this process's share
            t.summary(self.coupling[:, :d], head.keys, base)
            t.summary(self.coupling[:, d:], head.keys, border)
            lifted = t.times(t.total(self.coupling), head.query_lift, a)
            system, own = t.times(head.key_lift.T, lifted, per_node=True), t.small(Per.GRAPH, 1, 1)
            self.inverse = t.invert(t.small(Per.GRAPH, d + 1, d + 1), system, ONE, own)
            t.combine(condition, own)
            with t.no_grad():
                self.summary = t.times(self.inverse, head.summary(y))
            self.lifted = t.times(head.query_lift, self.summary, a)
        if t.has(Domain.SMALL):
            step, gamma = t.combine(t.block(), head.block, None, a), layer.terms.gamma
            t.densify(step, BETA.times(1 - gamma))
            if gamma:
                one_hop = t.densify(t.block(), ONE)
                t.product(step, Factor(one_hop), one_hop, BETA.times(gamma))
            self.block = t.invert(t.block(), step, DIAGONAL, condition)
        t.dot(_report(layer, number, Check.CONDITION), condition, condition)

    def write(self) -> View:
        t, z = self.layer.t, self.z
        if t.has(Domain.LARGE):
            t.product(z, self.solved, self.lifted, start=self.y)
        if t.has(Domain.SMALL):
            t.product(z, Factor(self.block), self.b)

        @t.on_gradient(z)
        def _(grad: View) -> None:
            if t.has(Domain.LARGE):
                t.summary(t.grad(self.lifted), self.solved, grad)
            self._backward(lambda rows: t.combine(rows, grad, domain=Domain.LARGE), grad)

        return z

    def fold(self, out: View, weights: View) -> None:
        """out += W (S weights), the readout of z - Y, without writing z."""
        t = self.layer.t

        @t.on_gradient(out)
        def _(grad: View) -> None:
            self._backward(lambda rows: t.product(rows, Factor(grad), weights.T))

        folded = t.small(Per.GRAPH, self.lifted.height, out.width, t.accumulator)
        t.expand(out, self.solved, t.multiply(folded, self.lifted, weights))

    def _backward(self, add_upstream: Callable[[View], object], grad: View | None = None) -> None:
        """The adjoint is M^-T (grad + K U), where U = (I - W^T K)^-1 W^T grad = a Q^T adjoint."""
        layer, head = self.layer, self.head
        t, a, adjoint = layer.t, layer.attention_weight, layer.t.columns(self.z.width)
        if t.has(Domain.LARGE):
            # C's rows sum to one, so z's mean would only cancel here, and take digits along.
            centred, seen = t.columns(self.z.width), t.grad(self.lifted)
            mean = t.equation(t.small(Per.GRAPH, 1, centred.width, t.accumulator), self.summary[-1])
            t.combine(centred, mean, None, MINUS, start=self.y)
            t.product(centred, self.solved, self.lifted)
            sums = t.summary(t.small(Per.GRAPH, head.depth + 2, centred.width), head.keys, centred)
            small = t.times(self.inverse.T, t.times(head.query_lift.T, t.total(seen), a))
            t.equation(t.grad(head.key_lift), sums, small.T, per_node=True)
            keyed = t.times(head.key_lift, small, per_node=True)
            t.factor_backward(head.keys, centred, keyed)
            add_upstream(t.product(adjoint, head.keys, keyed))
            adjoint = t.solve(adjoint, transposed=True, in_place=True)
        if grad is not None and t.has(Domain.SMALL):
            t.overwrite(Verb.PRODUCT, adjoint, base=self.block.T, right=grad)
            t.product(t.grad(head.block), Factor(adjoint), self.z.T, a)
        t.combine(t.grad(self.b), adjoint)
        layer.terms.learn_advection(adjoint, self.z, BETA)
        if layer.terms.learns_beta and a.beta:
            with t.no_grad():
                attended = head.attend(t.columns(self.z.width), self.z)
            layer.terms.learn_beta(adjoint, attended, a)
        if t.has(Domain.LARGE):
            summary = t.times(head.key_lift.T, t.total(sums), per_node=True)
            t.factor_backward(head.queries, adjoint, t.times(head.query_lift, summary, a))
            queried = t.equation(t.times(self.coupling.T, keyed), seen)  # the factor^T adjoint
            t.equation(t.grad(head.query_lift), queried, summary.T, a)
            t.fence()
