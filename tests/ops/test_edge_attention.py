import pytest
import torch
from torch.nn import functional

from fastdiff import _native
from fastdiff.graph import Locality, Pattern
from fastdiff.ops import Scores, edge_attention, edge_softmax
from tests.accuracy import assert_matches, randn


def random_edges(rows, columns, count, hubs=0):
    """With duplicates and empty rows. The first row and the first column get `hubs` more."""
    generator = torch.Generator().manual_seed(0)
    u, v = (torch.randint(n, (count + 2 * hubs,), generator=generator) for n in (rows, columns))
    u[:hubs], v[hubs : 2 * hubs] = 0, 0
    return u, v, (rows, columns)


EDGES = {
    "square": random_edges(37, 37, 90),
    "wide": random_edges(11, 29, 70),
    "hubs": random_edges(45, 31, 50, hubs=270),
    "none": random_edges(5, 3, 0),
}


def pattern_of(edges, device, locality=None):
    u, v, shape = edges
    return Pattern(u.int().to(device), v.int().to(device), shape, locality)


def dense_softmax(edges, own, other, edge, prior, slope):
    u, v, (rows, _) = edges
    in_row = functional.one_hot(u, rows).to(own.dtype)  # [E, rows]
    shares = prior[:, None] * functional.leaky_relu(own[u] + other[v] + edge, slope).exp()
    return shares / (in_row @ (in_row.T @ shares))


def dense_attention(edges, weights, values):
    u, v, shape = edges
    matrices = weights.new_zeros((*shape, weights.shape[1])).index_put((u, v), weights, True)
    heads = values.view(len(values), weights.shape[1], -1)
    return torch.einsum("uvh,vhc->uhc", matrices, heads).flatten(1)


def check_whole_layer(edges, heads, channels, device, dtype):
    (rows, columns), count = edges[2], len(edges[0])
    pattern, prior = pattern_of(edges, device), torch.randint(1, 9, (count,)) / 4

    def ours(values, *terms):
        weights = edge_softmax(pattern, Scores(*terms, prior.to(device), 0.2))
        return edge_attention(pattern, weights, values)

    def formula(values, *terms):
        return dense_attention(edges, dense_softmax(edges, *terms, prior, 0.2), values)

    terms = [randn(size, heads) for size in (rows, columns, count)]
    assert_matches(ours, formula, [randn(columns, heads * channels), *terms], device, dtype)


@pytest.mark.parametrize("name", EDGES)
@pytest.mark.parametrize(("heads", "channels"), [(1, 7), (3, 8)])
def test_values_and_gradients(backend, dtype, name, heads, channels):
    check_whole_layer(EDGES[name], heads, channels, backend, dtype)


@pytest.mark.parametrize(
    ("heads", "channels"), [(1, 1), (2, 2), (8, 16), (4, 32), (23, 3), (1, 140), (2, 65)]
)
def test_any_heads_and_width(backend, heads, channels):
    check_whole_layer(EDGES["wide"], heads, channels, backend, torch.float32)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("channels", [4, 8])
def test_16_bit_values(backend, dtype, channels):
    check_whole_layer(EDGES["hubs"], 2, channels, backend, dtype)


@pytest.mark.parametrize("given", ["own other", "other", "edge", "edge prior"])
def test_terms_may_be_absent_or_strided_and_the_prior_learned(backend, given):
    edges, names = EDGES["square"], given.split()
    pattern = pattern_of(edges, backend)
    every = {"own": randn(37, 2), "other": randn(37, 2), "edge": randn(90, 2)}
    every["prior"] = torch.rand(90).double() + 0.5

    def ours(*inputs):
        strided = (torch.stack([t, t], 1)[:, 0] for t in inputs)
        return edge_softmax(pattern, Scores(**dict(zip(names, strided, strict=True)), slope=0.5))

    def formula(*inputs):
        absent = {name: inputs[0].new_full(t.shape, name == "prior") for name, t in every.items()}
        return dense_softmax(edges, **absent | dict(zip(names, inputs, strict=True)), slope=0.5)

    assert_matches(ours, formula, [every[name] for name in names], backend, torch.float64)


def test_extreme_scores(backend, dtype):
    inf, nan = torch.inf, torch.nan
    scores = [
        [1e30, 0, 1e30],
        [-1e30, -1e30, -inf],
        [-inf] * 3,
        [1, 500, 1],
        [1, 2, 3],
        [0, nan, 0],
    ]
    prior = [[1, 1, 3], [1, 1, 1], [1, 1, 1], [1, 0, 1], [0, 0, 0], [1, 1, 1]]
    expected = [[0.25, 0, 0.75], [0.5, 0.5, 0], [0] * 3, [0.5, 0, 0.5], [0] * 3, [nan] * 3]
    scores, prior, expected = (
        torch.tensor(t, dtype=dtype, device=backend).flatten() for t in (scores, prior, expected)
    )
    rows = torch.arange(6).repeat_interleave(3)
    pattern = pattern_of((rows, rows, (6, 6)), backend)
    weights = edge_softmax(pattern, Scores(edge=scores[:, None], prior=prior))
    torch.testing.assert_close(weights.flatten(), expected, equal_nan=True)


def test_small_weights_keep_their_digits(backend):
    scores = torch.stack([torch.zeros(500), torch.linspace(-85, 0, 500)], 1)
    rows = torch.arange(500).repeat_interleave(2)
    pattern = pattern_of((rows, rows, (500, 500)), backend)
    weights = edge_softmax(pattern, Scores(edge=scores.view(-1, 1).to(backend))).view(-1, 2)
    exact = scores.double().softmax(1)
    torch.testing.assert_close(weights.cpu().double(), exact, rtol=4 * torch.finfo().eps, atol=0)


def attention_and_gradients(pattern, inputs):
    values, own, other = leaves = [t.clone().requires_grad_() for t in inputs]
    out = edge_attention(pattern, edge_softmax(pattern, Scores(own, other, slope=0.2)), values)
    return out, *torch.autograd.grad(out.square().sum(), leaves)


def test_the_bits_depend_on_neither_the_run_nor_the_threads_nor_the_node_order(
    backend, set_threads
):
    edges = random_edges(1100, 1100, 3000, hubs=300)
    inputs = [torch.randn(1100, width, device=backend) for width in (8, 2, 2)]
    pattern = pattern_of(edges, backend, Locality(1100, inputs[0]))
    set_threads(1)
    first = attention_and_gradients(pattern, inputs)
    set_threads(3)
    pattern.reorder()
    second = attention_and_gradients(pattern, inputs)
    assert _native.is_cuda(inputs[0]) or pattern.order is not None
    assert all(map(torch.equal, first, second))


def test_a_wrong_shape_is_named():
    pattern = pattern_of(EDGES["wide"], "cpu")
    with pytest.raises(ValueError, match=r"other must have shape \[29, F\], got \[11, 2\]"):
        edge_softmax(pattern, Scores(randn(11, 2), randn(11, 2)))
    with pytest.raises(ValueError, match="edge has 1 columns, expected 2"):
        edge_softmax(pattern, Scores(randn(11, 2), edge=randn(70, 1)))
    with pytest.raises(ValueError, match="2 heads cannot share 5 columns"):
        edge_attention(pattern, randn(70, 2), randn(29, 5))


def test_second_derivatives():
    pattern = pattern_of(random_edges(4, 5, 9), "cpu")

    def layer(values, own, other):
        return edge_attention(pattern, edge_softmax(pattern, Scores(own, other, slope=0.2)), values)

    inputs = [randn(*shape).requires_grad_() for shape in ((5, 4), (4, 2), (5, 2))]
    assert torch.autograd.gradgradcheck(layer, inputs)
