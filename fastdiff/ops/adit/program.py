"""The list of steps for one form of the layer, on inputs of given widths and types."""

from fastdiff.kernels.steps import Tape, View
from fastdiff.ops.adit import series
from fastdiff.ops.adit.attention import Attention, Projected
from fastdiff.ops.adit.inverse import inverse
from fastdiff.ops.adit.readout import Readout
from fastdiff.ops.adit.terms import Source, Terms
from fastdiff.ops.reference.adit import Form


def write_layer(t: Tape, form: Form, implicit: bool) -> None:
    """If `implicit`, attention works on x and the projections, and forms no query or key."""
    x, summaries, terms = t.input("x"), t.optional("summaries"), Terms(t, form.gamma)
    source = Source(terms, x.width) if {"source", "edge_attr"} & t.shapes.keys() else None
    base = t.centred(x) if implicit and summaries is None else x
    maps = {s: (t.optional(f"{s}_weight"), t.optional(f"{s}_bias")) for s in ("query", "key")}

    def projected(side: str, head: int, z: View) -> Projected:
        weight, bias = maps[side]
        if weight is None or bias is None:
            return Projected(t.input(side[0], head, form.heads))
        own = slice(head * x.width, (head + 1) * x.width)
        if implicit and z is x:
            return Projected(base, weight[own], bias[:, own])
        return Projected(t.affine(t.tall(x.width), z, weight[own], bias[:, own]))

    def attention(head: int, z: View, first: View, step: int, constant: bool = False) -> Attention:
        """Of the state z, for this step and any later ones."""
        if summaries is None:
            keys = projected("key", head, z)
            return Attention(t, projected("query", head, z), keys, first, constant=constant)
        rows = summaries.height // form.heads
        own = summaries[head * rows + step * (x.width + 1) : (head + 1) * rows]
        return Attention(t, projected("query", head, z), None, first, own)

    def heads(first: View, constant: bool = False) -> list[Attention]:
        return [attention(h, x, first, 0, constant) for h in range(form.heads * form.attends)]

    readout = Readout(t, x.width, t.optional("out_weight"), t.optional("out_bias"), form.scale)
    layer = series.Layer(t, form, x, source, terms, readout, heads, attention)
    if form.solver == "inverse":
        inverse(layer, t.input("mixture"), summaries is not None)
    else:
        series.FORMS[form.name](layer)
