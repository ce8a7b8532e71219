"""After `remember_attention`, new nodes attend to those of the stored graph."""

import pytest
import torch
from torch.nn.functional import normalize

from fastdiff.models import ADiT
from fastdiff.nn import ADiTConv, forget_attention, remember_attention
from tests import dense, graphs
from tests.accuracy import assert_matches, randn
from tests.graphs import CASES

KNOWN = CASES["directed"]
on_forms = pytest.mark.parametrize(
    "options",
    [
        {"order": 2},
        {"order": 2, "edge_dim": 3, "gamma": 0.3},
        {"order": 2, "edge_dim": 3, "form": "molecule"},
        {"order": 2, "form": "ham"},
        {"order": 3, "edge_dim": 3, "solver": "nonlinear"},
        {"solver": "inverse", "edge_dim": 3},
        {"solver": "inverse", "edge_dim": 3, "form": "molecule"},
        {"solver": "inverse", "beta": -1.5, "theta": 0.4},
    ],
    ids=str,
)


@on_forms
@pytest.mark.parametrize("channels", [5, 16])
@pytest.mark.parametrize("name", ["undirected", "unsorted-small-batch"])
def test_new_nodes_attend_to_the_stored_ones(backend, monkeypatch, dtype, options, channels, name):
    """The formula sees both graphs as one, in which every node attends to the known nodes."""
    conv, new = ADiTConv(channels, 2, **options).to(dtype), CASES[name]
    both, known = graphs.batched(KNOWN, new), randn(KNOWN.num_nodes, channels).to(dtype)
    edge_attr = randn(both.num_edges, 3).to(dtype) if conv.lin_edge else None
    weights = {name: weight.detach().clone() for name, weight in conv.named_parameters()}

    def attention(case, q, k):
        similarity = 1 + torch.einsum("uhd,vhd->huv", normalize(q, dim=-1), normalize(k, dim=-1))
        similarity = similarity * (case.batch == 0)
        return similarity / similarity.sum(-1, keepdim=True)

    def formula(x):
        own = {name: weight.to(x) for name, weight in weights.items()}
        edges = None if edge_attr is None else edge_attr.to(x)
        rows = torch.cat([known.to(x), x])
        return dense.adit_conv(both, both.ones(x), rows, conv, own, edges)[len(known) :]

    def edges(part):
        return {} if edge_attr is None else {"edge_attr": edge_attr[part].to(backend)}

    monkeypatch.setattr(dense, "attention", attention)
    first, rest = slice(KNOWN.num_edges), slice(KNOWN.num_edges, None)
    remember_attention(conv.to(backend), known.to(backend), KNOWN.graph(backend), **edges(first))
    assert_matches(
        lambda x: conv.eval()(x, new.graph(backend), **edges(rest)),
        formula,
        [randn(new.num_nodes, channels)],
        backend,
        dtype,
    )


@pytest.fixture(params=["series", "inverse"])
def trained(request):
    model = ADiT(7, 16, 3, num_layers=2, solver=request.param, order=2, batch_norm=True)
    return model.eval(), torch.randn(KNOWN.num_nodes, 7), KNOWN.graph()


def test_the_stored_graph_gets_the_same_output_and_unrelated_rows_change_nothing(trained):
    model, x, graph = trained
    more, expected = torch.cat([x, x[:20] + 3]), model(x, graph)
    assert not torch.allclose(model(more, KNOWN.edge_index)[:-20], expected, atol=1e-4)
    remember_attention(model, x, graph)
    torch.testing.assert_close(model(x, graph), expected)
    torch.testing.assert_close(model(more, KNOWN.edge_index)[:-20], expected)


def test_training_and_forgetting_attend_within_the_input(trained):
    model, x, graph = trained
    conv, z = model.convs[0].train(), torch.randn(len(x), 16)
    expected = conv(z, graph)
    remember_attention(model, x, graph)
    assert conv.training and not model.training
    assert torch.equal(conv(z, graph), expected)
    assert not torch.equal(conv.eval()(z, graph), expected)
    forget_attention(model)
    assert torch.equal(conv(z, graph), expected)


def test_the_state_says_whether_a_model_remembers(trained):
    model, x, graph = trained
    plain, other = {k: v.clone() for k, v in model.state_dict().items()}, x + 1
    within = model(other, graph)
    remember_attention(model, x, graph)
    stored, expected = model.state_dict(), model(other, graph)
    assert set(stored) - set(plain) == {"convs.0.summaries", "convs.1.summaries"}
    model.load_state_dict(plain)
    assert torch.equal(model(other, graph), within)
    model.load_state_dict(stored)
    assert torch.equal(model(other, graph), expected)
    with pytest.raises(RuntimeError, match="size mismatch"):
        model.load_state_dict(stored | {"convs.0.summaries": torch.ones(2, 2)})


def test_a_batch_is_refused_and_what_was_stored_stays(trained):
    model, x, graph = trained
    remember_attention(model, x, graph)
    before, batch = model.convs[0].summaries, CASES["small-batch"]
    with pytest.raises(ValueError, match="one graph"):
        remember_attention(model, torch.randn(batch.num_nodes, 7), batch.graph())
    assert model.convs[0].summaries is before
