"""ADiT-Series: every form is the recurrence Z <- a C Z + b V Z + c m, and a readout.

C is attention, V is advection along the edges, and the source m holds the edge features.
"""

from collections.abc import Sequence

from fastdiff.kernels.steps import ONE, Domain, Factor, View, Weight
from fastdiff.ops.adit.attention import Attention
from fastdiff.ops.adit.layer import BETA, Layer


def _step(
    layer: Layer,
    heads: Sequence[Attention],
    operands: list[View],
    results: list[View],
    advection: Weight = BETA,
    source: Weight | None = None,
) -> list[View]:
    """Adds a step of the recurrence to each head's result. The heads may share one operand."""
    t, terms = layer.t, layer.terms
    is_shared = len(operands) < len(results)
    if is_shared:
        advected = terms.advect(t.tall(layer.x.width), operands[0], advection)
    for h, out in enumerate(results):
        z = operands[h % len(operands)]
        if is_shared:
            t.add(out, advected)
        else:
            terms.sweep(out, z, advection)
        if heads:
            terms.attend(out, heads[h], z, layer.attention_weight)
        if source is not None and layer.source is not None:
            layer.source.add_to(out, source)
        if not is_shared:
            terms.record_sweep(out, z, advection)
    return results


def standard(layer: Layer) -> None:
    """[Z_0, ..., Z_K] per head, where Z_k = (C + beta V) U_k and U_k = Z_(k-1) + m."""
    t, readout, order = layer.t, layer.readout, layer.form.order
    operands = [layer.plus_source(layer.x)]
    heads = layer.heads(operands[0]) if order else []
    is_linear = order == 1 or (order and layer.form.solver == "series")
    if is_linear and readout.out is not None and not t.has(Domain.SMALL):
        return _folded(layer, heads, operands, readout.out)
    readout.add(layer.x, layer.terms_of(0, 1, 0, order + 1))
    for k in range(1, order + 1):
        places = [readout.place(h * (order + 1) + k) for h in range(len(heads) or 1)]
        results = _step(layer, heads, operands, places)
        for h, z in enumerate(results):
            readout.add(z, layer.terms_of(h, len(results), k, order + 1))
        operands = [layer.plus_source(z) for z in results]
        heads = layer.next_heads(heads, results, operands, k)


def _folded(layer: Layer, heads: list[Attention], operands: list[View], out: View) -> None:
    """With the summaries S_k of the U_k, and the weights moved inside:

        sum_k Z_k W_k = x W_0 + [w q, 1] (sum_k S_k W_k) + beta V (sum_k U_k W_k)

    So the last order is never formed, and the heads share two products and the last sweep.
    """
    t, readout, order, width = layer.t, layer.readout, layer.form.order, layer.x.width
    carried, folded = t.tall(out.width), list[View]()
    for k in range(1, order + 1):
        matrices = [
            readout.matrix(layer.terms_of(h, len(operands), k, order + 1))
            for h in range(len(operands))
        ]
        for z, weights in zip(operands, matrices, strict=True):
            t.expand(carried, Factor(z), weights)
        if len(matrices) < len(heads):
            matrices = [readout.matrix([h * (order + 1) + k]) for h in range(len(heads))]
        for h, head in enumerate(heads):
            summary = head.summary(operands[h % len(operands)])
            if k == 1:
                folded.append(t.small(summary.per, summary.height, out.width))
            t.multiply(folded[h], summary, matrices[h])
        if k < order:
            results = _step(layer, heads, operands, [t.tall(width) for _ in range(len(heads) or 1)])
            operands = [layer.plus_source(z) for z in results]
    layer.terms.advect(out, carried, BETA)
    for head, summary in zip(heads, folded, strict=True):
        head.expand(out, summary)
    readout.add(layer.x, layer.terms_of(0, 1, 0, order + 1))


def molecule(layer: Layer) -> None:
    """Z_0 + ... + Z_K per head, where Z_k = (1 - beta) C Z_(k-1) + beta (V Z_(k-1) + m)."""
    t, operands = layer.t, [layer.x]
    heads = layer.heads(layer.x) if layer.form.order else []
    sums = [t.add(layer.readout.place(h), layer.x) for h in range(len(heads) or 1)]
    for k in range(1, layer.form.order):
        operands = _step(layer, heads, operands, [t.tall(z.width) for z in sums], source=BETA)
        for total, z in zip(sums, operands, strict=True):
            t.add(total, z)
        heads = layer.next_heads(heads, operands, operands, k)
    if layer.form.order:  # the last term is needed only in the sum
        _step(layer, heads, operands, sums, source=BETA)
    for h, total in enumerate(sums):
        layer.readout.add(total, layer.terms_of(h, len(sums)))


def attention(layer: Layer) -> None:
    """[C_1 x, ..., C_H x]"""
    for h, head in enumerate(layer.heads(layer.x)):
        layer.readout.add(head.attend(layer.readout.place(h), layer.x), [h])


def ham(layer: Layer) -> None:
    """[C_1 x, ..., C_H x, Y_0, ..., Y_K], where Y_0 = x and Y_k = V Y_(k-1) + m."""
    attention(layer)
    y, first = layer.x, layer.form.heads * layer.form.attends
    layer.readout.add(y, [first])
    for term in range(first + 1, first + layer.form.order + 1):
        (y,) = _step(layer, [], [y], [layer.readout.place(term)], ONE, ONE)
        layer.readout.add(y, [term])


FORMS = {form.__name__: form for form in (standard, molecule, attention, ham)}
