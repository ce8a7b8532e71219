"""The terms of a step Z <- a C Z + b V Z + c m, and the gradients of beta and of A's values."""

from functools import cached_property

from fastdiff.kernels.steps import ONE, Factor, Per, Tape, View, Weight
from fastdiff.ops.adit.attention import Attention

ADJACENCY, INCIDENCE = 0, 2  # among the call's sparse matrices, each followed by its transpose
_NARROW = 16


class Terms:
    """V is (1 - gamma) A + gamma A^2."""

    def __init__(self, t: Tape, gamma: float) -> None:
        self.t, self.gamma, self._beta_rows = t, gamma, t.columns()
        self.learns_beta, learns_values = "beta" in t.wanted, "values" in t.wanted
        self.is_learned = self.learns_beta or learns_values
        self.entries = {
            matrix: t.entries(matrix) for matrix in (ADJACENCY, INCIDENCE) if learns_values
        }
        beta = t.optional("beta")

        @t.on_gradient(None)
        def _(_: object) -> None:
            if self.learns_beta and beta is not None:
                rows = self._beta_rows
                sums = t.summary(t.small(Per.CALL, 2, 1), Factor(rows), rows)  # of rows^2 and rows
                t.equation(t.grad(beta), sums[1])

    def sweep(self, out: View, z: View, weight: Weight, transposed: bool = False) -> View:
        """out += weight V z, without a gradient until `record_sweep`."""
        matrix = ADJACENCY + transposed
        return self.t.sweep(out, matrix, self._before_last_hop(z, matrix), weight)

    def _before_last_hop(self, z: View, matrix: int) -> View:
        if not self.gamma:
            return z
        inner = self.t.tall(z.width, z.dtype)
        return self.t.sweep(inner, matrix, z, Weight(self.gamma), start=z, share=1 - self.gamma)

    def record_sweep(self, out: View, z: View, weight: Weight) -> None:
        """Records the gradient of `sweep`.

        Call it after the step's other terms. Its sweep then comes first in the backward pass, and
        one pass over the rows adds all the other gradients to its result.
        """

        @self.t.on_gradient(out)
        def _(grad: View) -> None:
            self.sweep(self.t.grad(z), grad, weight, transposed=True)
            self.learn_advection(grad, z, weight)

    def advect(self, out: View, z: View, weight: Weight) -> View:
        """out += weight V z"""
        self.record_sweep(self.sweep(out, z, weight), z, weight)
        return out

    def learn_advection(self, grad: View, z: View, weight: Weight) -> None:
        """The matrix weight V gets the gradient grad z^T."""
        t = self.t
        if self.learns_beta and weight.beta:
            self.learn_beta(grad, self.sweep(t.tall(z.width, z.dtype), z, ONE), weight)
        if (entries := self.entries.get(ADJACENCY)) is not None:
            t.entry_dots(entries, ADJACENCY, grad, self._before_last_hop(z, ADJACENCY), weight)
            if self.gamma:
                back = t.sweep(t.tall(z.width, grad.dtype), ADJACENCY + 1, grad, ONE)
                t.entry_dots(entries, ADJACENCY, back, z, weight.times(self.gamma))

    def learn_beta(self, grad: View, term: View, weight: Weight) -> None:
        self.t.dot(self._beta_rows, grad, term, weight=Weight(weight.beta))

    def add(self, out: View, z: View, weight: Weight) -> None:
        """out += weight z"""
        self.t.add(out, z, weight)
        if self.learns_beta and weight.beta:
            self.t.on_gradient(out)(lambda grad: self.learn_beta(grad, z, weight))

    def attend(self, out: View, head: Attention, z: View, weight: Weight) -> None:
        """out += weight C z"""
        if self.learns_beta and weight.beta:
            self.add(out, head.attend(self.t.tall(z.width, z.dtype), z), weight)
        else:
            head.attend(out, z, weight)


class Source:
    """m, which is given, or else m_u = sum_v A_uv e_uv, times `edge_map` if there is one."""

    def __init__(self, terms: Terms, width: int) -> None:
        self._terms, self._width, self._map = terms, width, terms.t.optional("edge_map")
        t = terms.t
        if (edge_attr := t.optional("edge_attr")) is None:
            self._rows = t.input("source")
            return
        self._rows = t.sweep(t.tall(edge_attr.width), INCIDENCE, edge_attr, ONE)

        @t.on_gradient(self._rows)
        def _(grad: View) -> None:
            t.sweep(t.grad(edge_attr), INCIDENCE + 1, grad, ONE)
            if INCIDENCE in terms.entries:
                t.entry_dots(terms.entries[INCIDENCE], INCIDENCE, grad, edge_attr, ONE)

    @cached_property
    def rows(self) -> View:
        t = self._terms.t
        if self._map is None:
            return self._rows
        return t.affine(t.tall(self._width), self._rows, self._map, None)

    def add_to(self, out: View, weight: Weight = ONE) -> None:
        """out += weight m. Mapping few edge features again costs less than reading m does."""
        terms = self._terms
        if self._map is None or self._map.width > _NARROW or (terms.learns_beta and weight.beta):
            terms.add(out, self.rows, weight)
        else:
            terms.t.expand(out, Factor(self._rows), self._map.T, weight)
