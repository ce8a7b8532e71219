"""Each baseline against its formula, and what they all share."""

import inspect
import math
from dataclasses import replace

import pytest
import torch

from fastdiff import Graph
from fastdiff.models import MODELS
from fastdiff.ops._features import SparseFeatures, compress
from tests import graphs
from tests.accuracy import randn
from tests.models.formulas import FORMULAS, TRAINING_NODES, DenseGraph

BATCH = graphs.shuffled(
    graphs.batched(graphs.directed(17, 50), graphs.edgeless(1), graphs.undirected(12, 20))
)
CASES = {"incoming": BATCH, "outgoing": replace(BATCH, flow="target_to_source")}
NAMES = sorted({name for name, *_ in FORMULAS})


def build(name, **settings):
    """With every parameter moved off its start, so that no zero hides a term."""
    model = MODELS[name].build(in_channels=5, hidden_channels=8, out_channels=3, **settings)
    with torch.no_grad():
        for parameter in model.double().parameters():
            parameter += 0.3 * torch.randn_like(parameter)
    return model


def check(name, settings, formula, case, device="cpu", **tolerance):
    model, x, weight = build(name, **settings), randn(case.num_nodes, 5), case.weights()
    extras = {"training_nodes": TRAINING_NODES} if MODELS[name].transductive else {}
    if "edge_dim" in settings:
        extras["edge_attr"] = randn(case.num_edges, 2)
    upstream = randn(case.num_nodes, 3)

    def with_gradients(out):
        leaves = [x, *model.parameters()]
        return [t.cpu() for t in (out, *torch.autograd.grad(out, leaves, upstream.to(out)))]

    dense_graph = DenseGraph(case, weight, extras.get("edge_attr"))
    expected = with_gradients(formula(model, x.requires_grad_(), dense_graph))
    extras = {key: value.to(device) for key, value in extras.items()}
    out = model.to(device)(x.to(device), case.graph(device, weight.to(device)), **extras)
    tolerance = tolerance or {"rtol": 1e-9, "atol": 1e-10}
    torch.testing.assert_close(with_gradients(out), expected, **tolerance)


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
@pytest.mark.parametrize(("name", "settings", "formula"), FORMULAS, ids=[f[0] for f in FORMULAS])
def test_values_and_gradients_equal_the_formula(name, settings, formula, case):
    check(name, settings, formula, case)


OWN_KERNEL_CALLS = [f for f in FORMULAS if f[0] in ("gat", "gdc", "grand++", "graphgps")]


@pytest.mark.parametrize("entry", OWN_KERNEL_CALLS, ids=[f[0] for f in OWN_KERNEL_CALLS])
def test_on_every_back_end(backend, entry):
    check(*entry, BATCH, backend)


def test_every_baseline_has_a_formula():
    baselines = {name for name, entry in MODELS.items() if entry.summary.startswith("baseline")}
    assert baselines - set(NAMES) == {"mlp"}  # which equals PyG's


@pytest.mark.parametrize("settings", [{"method": "dopri5"}, {"method": "rk4", "step_size": 0.1}])
def test_grand_by_torchdiffeq_approaches_the_exact_solution(settings):
    exact, x = build("grand"), randn(BATCH.num_nodes, 5)
    integrated = build("grand", **settings)
    integrated.load_state_dict(exact.state_dict())
    actual, expected = (model(x, BATCH.graph()) for model in (integrated, exact))
    assert (actual - expected).norm() < 1e-4 * expected.norm()


@pytest.mark.parametrize("name", NAMES)
def test_sparse_float32_features_give_the_same_result(name):
    model, graph = build(name).eval(), BATCH.graph(weight=BATCH.weights())
    x = randn(BATCH.num_nodes, 5) * (torch.arange(BATCH.num_nodes * 5).view(-1, 5) % 11 == 0)
    sparse, expected = compress(x.float()), model(x, graph)
    assert isinstance(sparse, SparseFeatures)
    assert (model.float()(sparse, graph) - expected).norm() < 1e-5 * expected.norm()


@pytest.mark.parametrize("name", NAMES)
def test_autocast_stays_close_to_float32(name):
    model, x = build(name).float().eval(), torch.randn(BATCH.num_nodes, 5)
    graph = BATCH.graph(weight=BATCH.weights())
    with torch.autocast("cpu", torch.bfloat16):
        out = model(x, graph)
    assert (out - model(x, graph)).norm() < 0.05 * out.norm()


@pytest.mark.parametrize("method", ["series", "dopri5"])
def test_a_diverged_grand_says_so(method):
    model = build("grand", method=method)
    model.rate_logit.data.fill_(math.nan)
    with pytest.raises(FloatingPointError, match="GRAND"):
        model(randn(BATCH.num_nodes, 5), BATCH.graph())


@pytest.mark.parametrize("name", NAMES)
def test_a_graph_scores_the_same_alone_and_in_a_batch(name):
    alone, model, x = graphs.directed(20, 50), build(name).eval(), randn(50, 5)
    together = graphs.batched(alone, graphs.ring(30))
    torch.testing.assert_close(model(x, together.graph())[:20], model(x[:20], alone.graph()))


def test_the_source_of_grand_plus_plus_ignores_other_graphs():
    alone, model, x = graphs.directed(20, 50), build("grand++"), randn(50, 5)
    together, nodes = graphs.batched(alone, graphs.ring(30)), torch.tensor([1, 4, 25, 30])
    expected = model(x[:20], alone.graph(), training_nodes=nodes[:2])
    torch.testing.assert_close(model(x, together.graph(), training_nodes=nodes)[:20], expected)


@pytest.mark.parametrize("name", [*NAMES, "mlp"])
def test_every_dropout_acts_in_training_only(name):
    x, graph = randn(BATCH.num_nodes, 5), BATCH.graph()
    keywords = inspect.signature(MODELS[name].build).parameters
    off = {key: 0.0 for key in keywords if key.endswith("dropout")}
    if not off:
        pytest.skip("the model has no dropout")
    for key in off:
        model = build(name, **off | {key: 0.5})
        assert not torch.equal(model(x, graph), model(x, graph)), key
        assert torch.equal(model.eval()(x, graph), model(x, graph)), key


def test_gdc_breaks_ties_alike_alone_and_in_a_shuffled_batch():
    """All leaves of a star have the same entry in its rows."""
    stars, model = (graphs.star(300), graphs.star(20)), build("gdc", neighbours=4)
    together, x = graphs.batched(*stars), randn(320, 5)
    batch = (torch.arange(320) % 16 == 7).long()
    nodes = batch.argsort(stable=True)
    mixed = Graph(nodes[together.edge_index], batch=batch)
    alone = [model(x[batch == g], star.graph()) for g, star in enumerate(stars)]
    torch.testing.assert_close(model(x, mixed)[nodes], torch.cat(alone))


def test_gdc_keeps_a_kernel_per_graph_and_setting():
    x, graph, other = randn(30, 5), graphs.ring(30).graph(), graphs.directed(30, 60)
    models = build("gdc", time=1.0), build("gdc", time=3.0)
    for model in models:
        model(x, graph)
        assert torch.equal(model(x, graph), model(x, graphs.ring(30).graph()))
        assert not torch.equal(model(x, graph), model(x, other.graph()))
    with pytest.raises(ValueError, match="no gradient to the edge weights"):
        models[0](x, other.graph(weight=other.weights().requires_grad_()))


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("gat", {"heads": 3}, "GAT: hidden_channels must be a multiple of heads, got 8 and 3"),
        ("graphgps", {"heads": 0}, "heads must be at least 1"),
        ("appnp", {"alpha": 1.5}, "alpha must be from 0 to 1"),
        ("amp", {"shrinkage": 1.0}, "shrinkage must be at least 0 and below 1"),
        ("dgc", {"steps": 0}, "steps must be at least 1"),
        ("gdc", {"time": 0.0}, "time must be positive"),
        ("grand", {"method": "heun"}, "method must be one of 'series'"),
        ("grand", {"nonlinear": True}, "nonlinear needs the method"),
        ("hidnet-learned", {"steps": None}, "need a number of steps"),
    ],
)
def test_a_bad_setting_is_named(name, settings, message):
    with pytest.raises(ValueError, match=message):
        build(name, **settings)


def test_adc_checks_its_input_under_a_hook():
    model = MODELS["adc"].build(in_channels=4, hidden_channels=8, out_channels=2)
    for module in model.modules():
        module.register_forward_hook(lambda *_: None)
    with pytest.raises(ValueError, match="ADC: x has 6 columns"):
        model(torch.randn(5, 6), graphs.ring(5).graph())
