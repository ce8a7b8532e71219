"""Writing a list of steps. Every step adds to its result, which starts as zero."""

from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch

from fastdiff import _native
from fastdiff.kernels.steps.views import ONE, Buffer, Domain, Flag, Per, Step, Verb, View, Weight


class Variant(NamedTuple):
    """All that the steps depend on, beside the op's form and its inputs' shapes."""

    dtype: torch.dtype  # of tall matrices
    domains: Domain  # the kinds of graph in the batch
    block_width: int  # at least the size of every small graph
    is_one_graph: bool
    on_cpu: bool
    is_split: bool


class Factor(NamedTuple):
    """The tall matrix [scale base, scale lead, extra], which is never stored.

    An absent list holds ones. The last two columns count only if the other operand has room for
    them, so `Factor(x)` is x against a weight, and [x, 1] against a weight with a bias below.
    """

    base: View
    scale: View | None = None
    lead: View | None = None
    extra: View | None = None
    logs: View | None = None  # collects the gradient of log scale

    @property
    def operands(self) -> dict[str, Any]:
        return {"base": self.base, "scale": self.scale, "lead": self.lead, "extra": self.extra}


class Builder:
    def __init__(self, variant: Variant) -> None:
        self.variant, self.accumulator = variant, _native.accumulator(variant.dtype)
        self.steps: list[Step] = []
        self.solves: list[tuple[int, bool]] = []  # width and whether transposed, by index
        self._filled: dict[Buffer, np.ndarray] = {}  # per entry, the domains written so far
        self._copies: dict[View, View] = {}  # postponed, as a later step may read the source
        self._epoch = 0

    def has(self, domain: Domain) -> bool:
        return bool(self.variant.domains & domain)

    def tall(self, cols: int, dtype: torch.dtype | None = None) -> View:
        return Buffer(Per.NODE, 1, cols, dtype or self.variant.dtype).view

    def columns(self, count: int = 1) -> View:
        """A tall matrix of the accumulator type, by default a list."""
        return self.tall(count, self.accumulator)

    def block(self) -> View:
        return Buffer(Per.NODE, 1, self.variant.block_width, self.accumulator, is_block=True).view

    def small(self, per: Per, rows: int, cols: int, dtype: torch.dtype = torch.float64) -> View:
        return Buffer(per, rows, cols, dtype).view

    def given(self, buffer: Buffer) -> View:
        """A tensor that holds its values when the call begins."""
        self._mask(buffer.view)[:] = Domain.ALL
        return buffer.view

    def is_zero(self, view: View) -> bool:
        return view not in self._copies and not self._mask(view).any()

    def read(self, view: View, domain: Domain = Domain.ALL) -> View:
        """The view that holds these values, which is the source of a postponed copy."""
        whole = view.buffer.view
        if whole in self._copies:
            source = self._copies[whole]
            return replace(source, transposed=view.transposed, shift=view.shift)
        self.fill(view, domain)
        return view

    def fill(self, view: View, domain: Domain = Domain.ALL) -> None:
        """Makes the view hold its values: writes a postponed copy, and zeros where nothing was."""
        if (source := self._copies.pop(view, None)) is not None:
            self._emit(Verb.COMBINE, view, base=source)
        missing = ~self._mask(view) & int(self.variant.domains & domain)
        plain, top = View(view.buffer, view.rows, view.cols), 0
        for row, same in groupby(map(bytes, missing)) if missing.any() else ():
            bottom, left = top + len(list(same)), 0
            for bits, run in groupby(row):
                right = left + len(list(run))
                verb = Verb.COMBINE if view.per == Per.NODE else Verb.EQUATION
                self._emit(verb, plain[top:bottom, left:right], Weight(), Domain(bits))
                left = right
            top = bottom

    def fence(self) -> None:
        """On the CPU, later steps on tall matrices wait for earlier ones, to reuse their memory."""
        self._epoch += self.variant.on_cpu

    # Row by row.

    def combine(
        self,
        out: View,
        base: View | None = None,
        scale: View | None = None,
        weight: Weight = ONE,
        **options: Any,
    ) -> View:
        """out += weight scale base"""
        if base is not None and scale is None and weight == ONE and not options:
            source = self.read(base)
            is_whole = all(
                view.per == Per.NODE and view == view.buffer.view for view in (source, out)
            )
            if is_whole and source.dtype == out.dtype and self.is_zero(out):
                self._copies[out] = source
                return out
        return self._add(Verb.COMBINE, out, weight, base=base, scale=scale, **options)

    def dot(self, out: View, base: View, right: View | None = None, **options: Any) -> View:
        """out += the sum along each row of base right partner"""
        return self._add(Verb.DOT, out, base=base, right=right, **options)

    def apply(self, verb: Verb, base: View, floor: float, scale: View | None = None) -> View:
        """The reciprocal or inverse root of a list, and zero where it is under floor scale."""
        return self._add(verb, self.columns(), Weight(floor), base=base, scale=scale)

    def product(
        self, out: View, left: Factor, right: View, weight: Weight = ONE, **options: Any
    ) -> View:
        """out += weight left right"""
        depth = left.base.width
        if right.width > 1 or right.per == Per.NODE or "dots" in options:
            return self._add(Verb.PRODUCT, out, weight, right=right, **left.operands, **options)
        # A result of one column would leave a product's tile nearly empty, so take dots instead.
        if "start" in options:
            self.combine(out, options["start"], domain=self._domain(right))
        dots = self.dot(self.columns(), left.base, right[:depth].T)
        if right.height > depth:
            self.combine(dots, right[depth], left.lead)
        if right.height > depth + 1:
            self.combine(out, right[depth + 1], left.extra, weight)
        return self.combine(out, dots, left.scale, weight, domain=self._domain(right))

    def squared_lengths(self, base: View, projection: View) -> View:
        """Of the rows of [base, 1] projection."""
        flags = Flag(0)
        if self.variant.on_cpu and self.variant.is_one_graph:  # a triangular factor halves the work
            triangle = self.small(
                projection.per, projection.height, projection.width, self.accumulator
            )
            projection, flags = self._add(Verb.TRIANGLE, triangle, base=projection), Flag.TRIANGULAR
        squares = self.columns()
        self._emit(Verb.PRODUCT, None, base=base, right=projection, dots=squares, flags=flags)
        return squares

    # Sums over the rows, and small matrices.

    def summary(self, out: View, left: Factor, right: View) -> View:
        """out += left^T [right, 1], as far as `out` reaches."""
        if not self.is_zero(out):
            own = self.summary(self.small(out.per, out.height, out.width), left, right)
            return self.equation(out, own)
        last = [] if out.per == Per.GRAPH else self.steps[-1:]  # whose operands are in cache
        flags = Flag(0) if left.logs is None else Flag.UNEVEN  # such scales are inverse lengths
        after = [step for step in last if step.verb == Verb.PRODUCT]
        return self._add(
            Verb.SUMMARY, out, right=right, not_before=after, flags=flags, **left.operands
        )

    def centred(self, rows: View) -> View:
        """The rows less an estimate of their graph's mean, if that mean exceeds their spread."""
        share = self._add(
            Verb.SHIFT, self.small(Per.GRAPH, 1, rows.width, self.accumulator), base=rows
        )
        return replace(rows, shift=self.total(share))

    def equation(
        self,
        out: View,
        left: View | None,
        right: View | None = None,
        weight: Weight = ONE,
        per_node: bool = False,
    ) -> View:
        """out += weight left right, where an absent matrix is the identity. It is divided by the
        graph's size if `per_node`, and summed over the graphs if `out` is one for all."""
        flags = Flag.PER_NODE if per_node else Flag(0)
        return self._add(Verb.EQUATION, out, weight, base=left, right=right, flags=flags)

    def times(self, left: View, right: View, weight: Weight = ONE, per_node: bool = False) -> View:
        out = self.small(max(left.per, right.per), left.height, right.width)
        return self.equation(out, left, right, weight, per_node)

    def invert(self, out: View, base: View, diagonal: Weight, condition: View) -> View:
        """out = (diagonal I - base)^-1, and `condition` gets the infinity norm of that."""
        self._emit(Verb.INVERT, out, diagonal, base=base, dots=condition)
        return out

    def total(self, share: View) -> View:
        """The sum over the processes of a split graph."""
        if not self.variant.is_split:
            return share
        out = self.small(share.per, share.height, share.width, share.dtype)
        return self._add(Verb.TOTAL, out, base=share)

    # Sparse matrices. A call brings them as a list, each followed by its transpose.

    def sweep(self, out: View, matrix: int, base: View, weight: Weight, **options: Any) -> View:
        """out += weight matrix base"""
        return self._add(Verb.SWEEP, out, weight, base=base, index=matrix, **options)

    def densify(self, block: View, weight: Weight) -> View:
        """block += weight times matrix 0"""
        self.fill(block)
        return self._add(Verb.DENSIFY, block, weight)

    def entry_dots(self, out: View, matrix: int, left: View, right: View, weight: Weight) -> None:
        """Adds weight left_u . right_v to the matrix's stored entry (u, v)."""
        self._add(Verb.ENTRY_DOTS, out, weight, base=left, right=right, index=matrix)

    def solve(self, base: View, transposed: bool = False, in_place: bool = False) -> View:
        """Applies the call's program of sweeps. If `in_place`, it may overwrite the base."""
        if base.dtype != self.accumulator:
            base, in_place = self.combine(self.columns(base.width), base), True
        # Only the CPU's panels are copies of the base, and leave it free to take the result.
        in_place = in_place and self.variant.on_cpu and not self.variant.is_split
        out = base if in_place and self.read(base) == base else self.columns(base.width)
        if (kind := (base.width, transposed)) not in self.solves:
            self.solves.append(kind)
        self._emit(Verb.SOLVE, out, base=base, index=self.solves.index(kind))
        return out

    def overwrite(self, verb: Verb, out: View, **options: Any) -> View:
        """out = the step's result, in the step's domain."""
        self._emit(verb, out, **options)
        return out

    def _mask(self, view: View) -> np.ndarray:
        buffer = view.buffer
        if buffer not in self._filled:
            self._filled[buffer] = np.zeros((buffer.rows, buffer.cols), np.uint8)
        rows, cols = view.rows, view.cols
        return self._filled[buffer][rows.start : rows.stop, cols.start : cols.stop]

    def _domain(self, *operands: Any) -> Domain:
        """The kinds of graph that have all these operands."""
        domain = self.variant.domains
        for view in operands:
            if isinstance(view, View) and (view.per == Per.GRAPH or view.shift):
                domain &= Domain.LARGE
            elif isinstance(view, View) and view.buffer.is_block:
                domain &= Domain.SMALL
        return domain

    def _add(
        self, verb: Verb, out: View, weight: Weight = ONE, domain: Domain = Domain.ALL, **rest: Any
    ) -> View:
        """Emits out += the step. Where `out` is still zero, the step need not read it."""
        domain &= self._domain(out, *rest.values())
        if not domain or "start" in rest:
            self._emit(verb, out, weight, domain, **rest)
        elif out in self._copies and domain == self.variant.domains:
            self._emit(verb, out, weight, domain, start=self._copies.pop(out), **rest)
        else:
            is_by_domain = out.per == Per.NODE and verb != Verb.SWEEP
            if out in self._copies or not (is_by_domain or self.is_zero(out)):
                self.fill(out)
            begun = Domain(int(self._mask(out).max(initial=0)))
            self._emit(verb, out, weight, domain & begun, start=out, **rest)
            self._emit(verb, out, weight, domain & ~begun, **rest)
        return out

    def _emit(
        self,
        verb: Verb,
        out: View | None,
        weight: Weight = ONE,
        domain: Domain = Domain.ALL,
        **rest: Any,
    ) -> None:
        domain &= self._domain(out, *rest.values())
        if not domain:
            return
        dots, start = rest.pop("dots", None), rest.pop("start", None)
        operands = {name: self.read(v, domain) for name, v in rest.items() if isinstance(v, View)}
        options = {name: v for name, v in rest.items() if name not in operands and v is not None}
        step = Step(verb, operands, weight, domain, epoch=self._epoch, **options)
        for name, view in list(operands.items()):
            if view.shift is not None:
                operands[name], operands["shift"] = replace(view, shift=None), view.shift
                step.flags |= Flag[f"SHIFTS_{name.upper()}"]
        if start is not None:
            operands["start"] = start if start == out else self.read(start, domain)
        if dots is not None and self._mask(dots).max() & domain:
            self.fill(dots, domain)
            step.flags |= Flag.MORE_DOTS
        for name, result in (("out", out), ("dots", dots)):
            if result is not None:
                operands[name] = result
                self._mask(result)[:] |= int(domain if result.per == Per.NODE else Domain.ALL)
        self.steps.append(step)
