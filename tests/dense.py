"""The models' equations on dense N x N matrices. Nothing here uses the package."""

import torch
from torch.nn.functional import normalize


def adjacency(case, weight, norm, self_loops=False):
    n, (source, target) = case.num_nodes, case.edge_index
    listed = weight.new_zeros(n, n).index_put((source, target), weight, accumulate=True)
    if self_loops:
        lacking = torch.ones(n, dtype=weight.dtype)
        lacking[source[source == target]] = 0
        listed = listed + lacking.diag()
    degree = listed.sum(0)
    inverse = torch.where(degree > 0, degree, torch.inf).reciprocal()
    root = torch.where(degree > 0, degree, torch.inf).rsqrt()
    gathering = listed.T if case.flow == "source_to_target" else listed
    if norm == "sym":
        return root[:, None] * gathering * root
    return inverse[:, None] * gathering if norm == "row" else gathering


def edge_messages(case, weight, norm, edge_attr):
    source, target = case.edge_index
    row, column = (target, source) if case.flow == "source_to_target" else (source, target)
    degree = weight.new_zeros(case.num_nodes).index_add(0, target, weight)
    degree = torch.where(degree > 0, degree, torch.inf)
    scale = {"sym": degree[row].rsqrt() * degree[column].rsqrt(), "row": 1 / degree[row], None: 1}
    incidence = (torch.arange(case.num_nodes)[:, None] == row) * (weight * scale[norm])
    return incidence @ edge_attr


def attention(case, q, k):
    """[H, N, N]"""
    q, k = (normalize(t, dim=-1, eps=1e-12) for t in (q, k))
    similarity = 1 + torch.einsum("uhd,vhd->huv", q, k)
    if case.batch is not None:
        similarity = similarity * (case.batch[:, None] == case.batch)
    return similarity / similarity.sum(-1, keepdim=True)


def polynomial(matrix, x, coefficients):
    return sum(c * torch.linalg.matrix_power(matrix, k) @ x for k, c in enumerate(coefficients))


def dmp(case, weight, x0, alpha, beta, gamma, dt=1.0, steps=10, flux="paper"):
    smooth, spread = adjacency(case, weight, "sym", True), adjacency(case, weight, "sym")
    differences = spread if flux == "g3" else adjacency(case, weight, "row")
    x = x0
    for _ in range(steps):
        if flux == "paper":
            gradient = smooth @ x - x
        else:
            gradient = spread @ torch.einsum("uv,uvf->uf", differences, x[None] - x[:, None])
            norm = gradient.detach().abs().sum(1, keepdim=True)
            gradient = torch.where(norm > 1e-12, gradient, gradient.detach()) / norm.clamp(1e-12)
        x = x + dt * (alpha * (x0 - x) + beta * (smooth @ x - x) + beta * gamma * smooth @ gradient)
    return x


def series(case, weight, q, k, x, beta, order, norm="row", edge_attr=None):
    step = attention(case, q, k) + beta * adjacency(case, weight, norm)
    messages = 0 if edge_attr is None else edge_messages(case, weight, norm, edge_attr)
    terms = [x.expand(q.shape[1], -1, -1)]
    for _ in range(order):
        terms.append(step @ (terms[-1] + messages))
    return torch.stack(terms).permute(2, 1, 0, 3)


def solve_heads(matrices, x):
    """[H, N, N], [N, F] -> [H, N, F]"""
    if len(x) > 128:  # torch's batched LU is wrong there, once a test has set the number of threads
        return torch.stack([torch.linalg.solve(head, x) for head in matrices])
    return torch.linalg.solve(matrices, x.expand(len(matrices), -1, -1))


def solve(case, weight, q, k, x, beta, theta, norm="row", edge_attr=None):
    identity = torch.eye(len(x), dtype=x.dtype)
    matrix = (1 + theta) * identity - attention(case, q, k) - beta * adjacency(case, weight, norm)
    messages = 0 if edge_attr is None else edge_messages(case, weight, norm, edge_attr)
    return solve_heads(matrix, x + messages).transpose(0, 1)


def _affine(parameters, name, rows):
    return rows @ parameters[f"{name}.weight"].T + parameters.get(f"{name}.bias", 0)


def _projected(parameters, heads, x, edge_attr):
    q, k = (_affine(parameters, f"lin_{n}", x).view(len(x), heads, -1) for n in ("query", "key"))
    return q, k, None if edge_attr is None else _affine(parameters, "lin_edge", edge_attr)


def adit_conv(case, weight, x, conv, parameters, edge_attr=None):
    """`conv` gives the settings, and `parameters` the weights by name, with any learned beta."""
    q, k, edge_attr = _projected(parameters, conv.heads, x, edge_attr)
    beta, form = parameters.get("beta", conv.beta), conv.form
    c, a = attention(case, q, k) * conv.diffusion, adjacency(case, weight, conv.norm)
    a = (1 - conv.gamma) * a + conv.gamma * a @ a if conv.gamma else a
    share = 1 - beta if form == "molecule" else 1
    step = share * c + beta * a
    m = 0 if edge_attr is None else edge_messages(case, weight, conv.norm, edge_attr)
    shifted = (1 + conv.theta) * torch.eye(len(x), dtype=x.dtype) - step

    def iterate(following):
        terms = [x.expand(conv.heads, -1, -1)]
        for _ in range(conv.order):
            terms.append(following(terms[-1]))
        return terms

    def step_from(states):
        """[H, N, F] -> [H, N, N]"""
        pairs = [_projected(parameters, conv.heads, z, None) for z in states]
        own = [attention(case, q, k)[h] for h, (q, k, _) in enumerate(pairs)]
        return share * torch.stack(own) * conv.diffusion + beta * a

    match form, conv.solver:
        case "standard", "nonlinear":
            z = torch.cat(iterate(lambda z: step_from(z) @ (z + m)), 2)
        case "molecule", "nonlinear":
            z = sum(iterate(lambda z: step_from(z) @ z + beta * m))
        case "standard", "series":
            z = torch.cat(iterate(lambda z: step @ (z + m)), 2)
        case "standard", "inverse":
            z = solve_heads(shifted, x + m)
        case "molecule", "series":
            z = sum(iterate(lambda z: step @ z + beta * m))
        case "molecule", "inverse":
            z = solve_heads(shifted, x) + m
        case "ham", "series":
            z = [*(c @ x if conv.diffusion else []), *(y[0] for y in iterate(lambda y: a @ y + m))]
    out = _affine(parameters, "lin_out", torch.cat(list(z), 1))
    return out if form == "ham" else out / conv.heads
