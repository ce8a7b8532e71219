"""Each baseline's equation on dense matrices, with the model's own weights."""

import math

import torch
from torch.nn import functional

from tests import dense

TRAINING_NODES = torch.tensor([1, 4, 5, 20])


class DenseGraph:
    """A graph as dense matrices."""

    def __init__(self, case, weight, edge_attr=None):
        self.case, self.weight, self.edge_attr = case, weight, edge_attr
        self.eye = torch.eye(case.num_nodes, dtype=torch.float64)
        self.listed, self.a = (self.adjacency(norm) for norm in (None, "sym"))
        self.together = case.batch[:, None] == case.batch

    def adjacency(self, norm):
        return dense.adjacency(self.case, self.weight, norm, self_loops=True)

    def softmax(self, scores):
        return functional.normalize(self.listed * (scores - scores.max()).exp(), p=1, eps=0)

    def convolve(self, conv, x, a=None):
        z = affine(conv.lin, x)
        if self.edge_attr is None:
            return (self.a if a is None else a) @ z + conv.bias
        edges = self.case.edge_index
        rows, columns = edges.flip(0) if self.case.flow == "source_to_target" else edges
        entries = self.weight * self.a[rows, columns] / self.listed[rows, columns]
        messages = (z[columns] + affine(conv.lin_edge, self.edge_attr)).relu()
        added = self.a.diag().index_fill(0, rows[rows == columns], 0)[:, None]
        along_edges = self.eye[:, rows] @ (entries[:, None] * messages)
        return along_edges + added * (z + conv.loop).relu() + conv.bias

    def attend(self, attention, z):
        maps = attention.lin_query, attention.lin_key
        q, k = (affine(lin, z).view(len(z), attention.heads, -1) for lin in maps)
        return dense.attention(self.case, q, k)


def affine(lin, x):
    return functional.linear(x, lin.weight, lin.bias)


def mlp(model, x):
    return affine(model.lins[1], affine(model.lins[0], x).relu())


def heads_of(z, count):
    return z.view(len(z), count, -1).transpose(0, 1)


def sgc(model, x, g):
    return g.a @ g.a @ g.a @ x @ model.lin.weight.T + model.bias


def dgc(model, x, g):
    step = (1 - 3 / 40) * g.eye + 3 / 40 * g.a
    return step.matrix_power(40) @ x @ model.lin.weight.T + model.bias


def appnp(model, x, g):
    z = start = mlp(model.mlp, x)
    for _ in range(10):
        z = 0.8 * g.a @ z + 0.2 * start
    return z


def amp(model, x, g, shrinkage=0.6):
    z = start = mlp(model.mlp, x)
    size = 1 / (2 * (1 - shrinkage))
    for _ in range(10):
        y = z + 2 * size * (1 - shrinkage) * (g.a @ z - z)
        length = (y - start).norm(dim=1, keepdim=True).clamp(min=1e-30)
        share = (1 - size * shrinkage / length).relu()
        z = start + share * (y - start)
    assert (share == 0).any() and (share > 0).any()
    return z


def dagnn(model, x, g):
    hops = [g.a.matrix_power(k) @ mlp(model.mlp, x) for k in range(11)]
    return sum(affine(model.gate, z).sigmoid() * z for z in hops)


def adc(model, x, g):
    def layer(of, z):
        t = of.time
        terms = (g.a.matrix_power(k) @ z * t**k / math.factorial(k) for k in range(10))
        return affine(of.lin, sum(terms) * (-t).exp())

    return layer(model.second, layer(model.first, x).relu())


def gcn(model, x, g, a=None):
    z = g.convolve(model.convs[1], g.convolve(model.convs[0], x, a).relu(), a)
    return z if model.classifier is None else affine(model.classifier, z.relu())


def gdc(model, x, g):
    heat = torch.matrix_exp(2 * (g.a - g.eye))
    kept = heat * (heat >= heat.topk(4).values[:, -1:])
    return gcn(model, x, g, functional.normalize(kept, p=1))


def gat(model, x, g):
    def layer(of, z):
        outputs = []
        parts = (t.chunk(of.heads, -1) for t in (affine(of.lin, z), of.own, of.other))
        for value, own, other in zip(*parts, strict=True):
            scores = functional.leaky_relu((value @ own)[:, None] + value @ other, 0.2)
            outputs.append(g.softmax(scores) @ value)
        return torch.cat(outputs, 1) + of.bias

    return layer(model.output, functional.elu(layer(model.layers[0], x)))


def grand_velocity(model, g, start):
    """dZ/dt = generator(Z) Z + source"""

    def generator(z):
        q, k = (heads_of(affine(lin, z), 4) for lin in (model.lin_query, model.lin_key))
        return rate * (sum(g.softmax(s) for s in q @ k.mT / math.sqrt(2)) / 4 - g.eye)

    if hasattr(model, "fidelity"):
        rate, source = model.rate_logit.sigmoid(), model.fidelity * start
    else:
        known = g.eye[TRAINING_NODES].sum(0)[:, None]
        means = functional.normalize(g.together * known.T, p=1) @ start
        rate, source = 1, 0.7 * known * (start - means)
    return generator, source


def grand(model, x, g):
    """A constant source makes the equation linear in [Z, source]."""
    start = affine(model.encoder, x)
    generator, source = grand_velocity(model, g, start)
    joint = functional.pad(torch.cat([generator(start), g.eye], 1), (0, 0, 0, len(x)))
    z = torch.matrix_exp(model.time * joint)[: len(x)] @ torch.cat([start, source])
    return affine(model.decoder, z.relu())


def grand_in_euler_steps(model, x, g):
    z = start = affine(model.encoder, x)
    generator, source = grand_velocity(model, g, start)
    for _ in range(4):
        z = z + 0.5 * (generator(z if model.nonlinear else start) @ z + source)
    return affine(model.decoder, z.relu())


def difformer(model, x, g):
    z = affine(model.encoder, x).relu()
    for layer in model.layers:
        values = (z @ part.T for part in layer.lin_value.weight.chunk(2, 1))
        far = sum(c @ v for c, v in zip(g.attend(layer.attention, z), values, strict=True))
        both = ((far + layer.lin_value.bias) / 2 + g.convolve(layer.conv, z)) / 2
        z = (both / 2 + z / 2).relu()
    return affine(model.decoder, z)


def graphgps(model, x, g):
    def normalize(norm, z):
        return functional.batch_norm(z, None, None, norm.weight, norm.bias, training=True)

    z = affine(model.encoder, x)
    for layer in model.layers:
        of, norms = layer.attention, layer.norms
        q, k, v = (heads_of(affine(lin, z), 2) for lin in (of.lin_query, of.lin_key, of.lin_value))
        q, k = ((t @ of.projection.T).relu() + 1e-3 for t in (q, k))
        weights = functional.normalize(q @ k.mT * g.together, p=1, dim=2)
        far = affine(of.lin_out, torch.cat(list(weights @ v), 1))
        both = normalize(norms[0], z + g.convolve(layer.conv, z)) + normalize(norms[1], z + far)
        z = normalize(norms[2], both + mlp(layer.mlp, both))
    return affine(model.decoder, z)


def graphtrans(model, x, g):
    z = model.norm_in(gcn(model.gcn, x, g))
    for layer in model.layers:
        theirs = torch.nn.TransformerEncoderLayer(8, 4, 32, dropout=0.0).double()
        prefixes = {
            "self_attn.in_proj_": layer.lin_in,
            "self_attn.out_proj.": layer.lin_out,
            **{f"linear{i + 1}.": lin for i, lin in enumerate(layer.mlp.lins)},
            **{f"norm{i + 1}.": norm for i, norm in enumerate(layer.norms)},
        }
        weights = {a + b: p for a, part in prefixes.items() for b, p in part.named_parameters()}
        z = torch.func.functional_call(theirs, weights, (z, ~g.together), strict=True)
    return affine(model.decoder, model.norm_out(z))


def euler(coupling, after=lambda model, step, z: z):
    def formula(model, x, g):
        z = affine(model.encoder, x).relu()
        for step in range(4):
            z = after(model.diffusion, step, 0.7 * z + 0.3 * coupling(model.diffusion, z, g) @ z)
        return affine(model.decoder, z)

    return formula


def edge_attention(of, z, g):
    own, other = of.diffusivity.weight @ z.T
    return g.softmax(functional.leaky_relu(own[:, None] + other, 0.2))


def hidnet_learned(model, x, g):
    z = start = affine(model.lin2, affine(model.lin1, x).relu())
    for alpha, beta, gamma in model.dmp.offsets + x.new_tensor([0.1, 0.9, 0.3]):
        diffused = dense.dmp(g.case, g.weight, z, 0, beta, gamma, 0.5, 1, model.dmp.flux)
        z = diffused + 0.5 * alpha * (start - z)
    return z


EULER = {"method": "euler", "time": 2.0, "step_size": 0.5}
FORMULAS = [
    ("sgc", {"steps": 3}, sgc),
    ("dgc", {"time": 3.0, "steps": 40}, dgc),
    ("appnp", {"alpha": 0.2}, appnp),
    ("amp", {"shrinkage": 0.6}, amp),
    ("dagnn", {}, dagnn),
    ("adc", {}, adc),
    ("gcn", {}, gcn),
    ("gcn", {"edge_dim": 2}, gcn),
    ("gdc", {"time": 2.0, "neighbours": 4}, gdc),
    ("gat", {"heads": 2}, gat),
    ("grand", {"time": 18.3}, grand),
    ("grand", EULER, grand_in_euler_steps),
    ("grand", EULER | {"nonlinear": True}, grand_in_euler_steps),
    ("grand++", {"source": 0.7}, grand),
    ("difformer", {"heads": 2}, difformer),
    ("difformer", {"heads": 2, "edge_dim": 2}, difformer),
    ("graphgps", {"heads": 2}, graphgps),
    ("graphgps", {"heads": 2, "edge_dim": 2}, graphgps),
    ("graphtrans", {}, graphtrans),
    ("graphtrans", {"edge_dim": 2}, graphtrans),
    ("diff-linear", {"tau": 0.3}, euler(lambda of, z, g: g.a)),
    ("diff-linear", {"tau": 0.3, "norm": "row"}, euler(lambda of, z, g: g.adjacency("row"))),
    (
        "diff-multilayer",
        {"tau": 0.3},
        euler(lambda of, z, g: g.a, lambda of, step, z: affine(of.lins[step], z).relu()),
    ),
    ("diff-time", {"tau": 0.3}, euler(edge_attention)),
    ("diff-nonlocal", {"tau": 0.3}, euler(lambda of, z, g: g.attend(of.attention, z)[0])),
    ("hidnet-learned", {"dt": 0.5, "steps": 3, "dropout": 0.0}, hidnet_learned),
    ("hidnet-learned", {"dt": 0.5, "steps": 3, "dropout": 0.0, "flux": "g3"}, hidnet_learned),
]
