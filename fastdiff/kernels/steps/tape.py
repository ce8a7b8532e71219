"""Steps that know their own backward pass."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, cast

import torch

from fastdiff.kernels.steps.builder import Builder, Factor, Variant
from fastdiff.kernels.steps.views import ONE, Buffer, Domain, Per, View, Weight

Shape = tuple[str, int | None, int, torch.dtype]  # name, rows unless one per node, columns, type
Rule = Callable[[Any], None]


class Tape(Builder):
    """Reverse-mode differentiation of steps.

    The methods here also record a gradient, and `Builder`'s do not. The tape writes every gradient
    that it can, and the schedule drops those that nobody reads.
    """

    def __init__(self, variant: Variant, shapes: Iterable[Shape], wanted: Collection[str]) -> None:
        """`wanted` names the inputs that need a gradient, which goes to the tensor `grad_NAME`."""
        super().__init__(variant)
        self.shapes, self.wanted = {name: rest for name, *rest in shapes}, wanted
        self.results: list[View] = []
        self.gradients: list[View] = []
        self._rules: list[tuple[View | None, Rule]] = []

    def input(self, name: str, part: int = 0, parts: int = 1) -> View:
        """A tensor of the call, or one of the equal parts of its columns."""
        rows, cols, dtype = cast(tuple[int | None, int, torch.dtype], self.shapes[name])
        per, width = Per.NODE if rows is None else Per.CALL, cols // parts
        buffer = Buffer(per, 1 if rows is None else rows, width, dtype, name, part * width)
        buffer.gradient = replace(buffer, name=f"grad_{name}")
        if name in self.wanted:
            self.gradients.append(buffer.gradient.view)
        return self.given(buffer)

    def optional(self, name: str) -> View | None:
        return self.input(name) if name in self.shapes else None

    def result(self, name: str, cols: int, first: int, dtype: torch.dtype) -> View:
        """Columns of a new tensor with a row per node."""
        self.results.append(Buffer(Per.NODE, 1, cols, dtype, name, first).view)
        return self.results[-1]

    def output(self, cols: int, first: int = 0) -> View:
        """Columns of the result `out`, whose gradient is the tensor `grad`."""
        out = self.result("out", cols, first, self.variant.dtype)
        upstream = self.given(replace(out.buffer, name="grad"))
        self.combine(self.grad(out), upstream)
        return out

    def entries(self, matrix: int) -> View:
        """The gradient of a sparse matrix's values, for `entry_dots`."""
        self.gradients.append(
            self.given(Buffer(Per.CALL, 1, 1, self.accumulator, f"entries_{matrix}"))
        )
        return self.gradients[-1]

    def grad(self, view: View) -> View:
        buffer = view.buffer
        if buffer.gradient is None:
            dtype = buffer.dtype if buffer.per == Per.NODE else torch.float64
            buffer.gradient = replace(buffer, dtype=dtype, name=None, first=0)
        return replace(view, buffer=buffer.gradient, shift=None)

    def on_gradient(self, view: View | None) -> Callable[[Rule], None]:
        """A decorator that records a rule, which `backward` calls with the view's gradient.

        Rules run from last to first. One is skipped if that gradient is zero, and one without a
        view always runs.
        """
        return lambda rule: self._rules.append((view, rule))

    @contextmanager
    def no_grad(self) -> Iterator[None]:
        count = len(self._rules)
        yield
        del self._rules[count:]

    def backward(self) -> None:
        for view, rule in self._rules[::-1]:
            if view is None or not self.is_zero(self.grad(view)):
                rule(view and self.grad(view))

    def add(self, out: View, base: View, weight: Weight = ONE) -> View:
        """out += weight base"""

        @self.on_gradient(out)
        def _(grad: View) -> None:
            self.combine(self.grad(base), grad, None, weight)

        return self.combine(out, base, None, weight)

    def multiply(
        self,
        out: View,
        left: View,
        right: View | None = None,
        weight: Weight = ONE,
        per_node: bool = False,
    ) -> View:
        """`equation`, with its gradient."""

        @self.on_gradient(out)
        def _(grad: View) -> None:
            self.equation(self.grad(left), grad, right and right.T, weight, per_node)
            if right is not None:
                self.equation(self.grad(right), left.T, grad, weight, per_node)

        return self.equation(out, left, right, weight, per_node)

    def expand(self, out: View, left: Factor, right: View, weight: Weight = ONE) -> View:
        """`product`, with its gradient. `right` is a small matrix, or a small graph's own rows."""

        @self.on_gradient(out)
        def _(grad: View) -> None:
            self.factor_backward(left, grad, right, weight)
            if right.per != Per.NODE:
                own = self.grad(right)
                if weight != ONE:
                    own = self.small(own.per, own.height, own.width)
                self.summary(own, left, grad)
                if weight != ONE:
                    self.equation(self.grad(right), own, None, weight)
            elif right.transposed:
                self.product(self.grad(right.T), Factor(grad.T), left.base, weight)
            else:
                self.product(self.grad(right), Factor(left.base.T), grad, weight)

        return self.product(out, left, right, weight)

    def affine(self, out: View, x: View, weight: View, bias: View | None) -> View:
        """out += x weight^T + bias"""
        if bias is not None:  # [weight, bias] keeps the weight's layout, so it is a plain copy
            both = self.small(Per.CALL, weight.height, weight.width + 1, self.accumulator)
            self.multiply(both[:, :-1], weight)
            self.multiply(both[:, -1], bias.T)
            weight = both
        return self.expand(out, Factor(x), weight.T)

    def factor_backward(self, left: Factor, rows: View, small: View, weight: Weight = ONE) -> None:
        """Given the gradient `rows small^T` of a factor, adds those of its base and its scale."""
        depth, scale_gradient = left.base.width, {}
        if left.logs is not None:
            scale_gradient = {"dots": left.logs, "partner": left.base}
        if small.per != Per.NODE:
            small = small[: depth + bool(scale_gradient)]
        self.product(
            self.grad(left.base), Factor(rows, left.scale), small.T, weight, **scale_gradient
        )

    def summarize(self, left: Factor, right: View, rows: int, with_ones: bool = False) -> View:
        """Each large graph's `summary`, over all processes, with its gradient."""
        share = self.small(Per.GRAPH, rows, right.width + with_ones)
        out = self.total(self.summary(share, left, right))

        @self.on_gradient(out)
        def _(grad: View) -> None:
            grad, width = self.total(grad), right.width
            if right != left.base or left.logs is None:
                self.product(self.grad(right), left, grad[:, :width], domain=Domain.LARGE)
                self.factor_backward(left, right, grad)
                return
            # Base and values are one matrix, so both of its gradients are one product.
            both, square = self.small(Per.GRAPH, rows, width + 1), grad[: width + 1]
            self.equation(self.equation(both[: width + 1], square), square.T)
            self.equation(both[width + 1 :], grad[width + 1 :])
            self.product(self.grad(right), left, both, dots=left.logs, partner=right, share=0.5)

        return out
