"""The inputs and parts of one layer on a tape, from which `series` and `inverse` are written."""

from fastdiff.kernels.steps import ONE, Tape, View, Weight
from fastdiff.ops.adit.attention import Attention, Projected
from fastdiff.ops.adit.readout import Readout
from fastdiff.ops.adit.terms import Source, Terms
from fastdiff.ops.reference.adit import Form

BETA = Weight(beta=1.0)


class Layer:
    """If `implicit`, attention works on x and the projections, and computes no query or key."""

    def __init__(self, t: Tape, form: Form, implicit: bool) -> None:
        self.t, self.form, self._implicit = t, form, implicit
        self.x = x = t.input("x")
        self.summaries, self.terms = t.optional("summaries"), Terms(t, form.gamma)
        has_source = "source" in t.shapes or "edge_attr" in t.shapes
        self.source = Source(self.terms, x.width) if has_source else None
        self._centred = t.centred(x) if implicit and self.summaries is None else x
        self._maps = {
            side: (t.optional(f"{side}_weight"), t.optional(f"{side}_bias"))
            for side in ("query", "key")
        }
        out_map = t.optional("out_weight"), t.optional("out_bias")
        self.readout = Readout(t, x.width, *out_map, form.scale)
        self.attention_weight = Weight(1.0, beta=-1.0) if form.name == "molecule" else ONE

    def heads(self, first: View, constant: bool = False) -> list[Attention]:
        """Each head's attention of x, or none without attention. See `Attention` for the rest."""
        count = self.form.heads if self.form.attends else 0
        return [self._attention(h, self.x, first, 0, constant) for h in range(count)]

    def next_heads(
        self, heads: list[Attention], states: list[View], operands: list[View], step: int
    ) -> list[Attention]:
        """The heads after a step. The nonlinear solver makes each anew from its own state."""
        if self.form.solver != "nonlinear" or step == self.form.order:
            return heads
        return [self._attention(h, states[h], operands[h], step) for h in range(len(heads))]

    def plus_source(self, z: View) -> View:
        if self.source is None:
            return z
        self.source.add_to(out := self.t.add(self.t.tall(z.width), z))
        return out

    def terms_of(self, head: int, distinct: int, term: int = 0, each: int = 1) -> list[int]:
        """The readout's number for a head's `term`, where every head has `each` terms.

        While the heads have only one `distinct` state, it is that term of every head.
        """
        heads = [head] if distinct > 1 else range(self.form.heads)
        return [h * each + term for h in heads]

    def _attention(
        self, head: int, z: View, first: View, step: int, constant: bool = False
    ) -> Attention:
        """With queries and keys of the state z, for this step and any later ones."""
        if self.summaries is None:
            keys, queries = (self._projected(side, head, z) for side in ("key", "query"))
            return Attention(self.t, queries, keys, first, constant=constant)
        rows = self.summaries.height // self.form.heads
        own = self.summaries[head * rows + step * (z.width + 1) : (head + 1) * rows]
        return Attention(self.t, self._projected("query", head, z), None, first, own)

    def _projected(self, side: str, head: int, z: View) -> Projected:
        t, (weight, bias) = self.t, self._maps[side]
        if weight is None or bias is None:  # the call has q and k
            return Projected(t.input(side[0], head, self.form.heads))
        own = slice(head * z.width, (head + 1) * z.width)
        if self._implicit and z is self.x:
            return Projected(self._centred, weight[own], bias[:, own])
        return Projected(t.affine(t.tall(z.width), z, weight[own], bias[:, own]))
