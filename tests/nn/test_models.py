import copy
from functools import partial

import pytest
import torch
from torch.nn import functional

from fastdiff import _native
from fastdiff.models import ADiT, HiDNet
from tests import dense, graphs
from tests.accuracy import randn
from tests.graphs import CASES

MODELS = {
    "series": partial(ADiT, heads=2, order=2, num_layers=2, residual=True, batch_norm=True),
    "inverse": partial(ADiT, solver="inverse", residual=True),
    "hidnet": partial(HiDNet, flux="g3", steps=3, dropout=0.0),
    "residual-blocks": partial(ADiT, blocks=2, directions="both"),
    "maximum-blocks": partial(HiDNet, blocks=2, block_kind="maximum", dropout=0.0),
}
on_models = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)


def test_adit_equals_its_formula():
    case, model = CASES["large-batch"], MODELS["series"](5, 16, 3).double()
    x = randn(case.num_nodes, 5)

    def activate(z):
        return functional.batch_norm(z, None, None, training=True).relu()

    z = activate(x @ model.encoder.weight.T + model.encoder.bias)
    for conv in model.convs:
        z = activate(
            z + dense.adit_conv(case, case.ones(x), z, conv, dict(conv.named_parameters()))
        )
    expected = z @ model.decoder.weight.T + model.decoder.bias
    torch.testing.assert_close(model(x, case.edge_index, batch=case.batch), expected)


def test_hidnet_equals_its_formula():
    case, model = CASES["outgoing"], HiDNet(5, 16, 3, input_dropout=0.5).double().eval()
    x = randn(case.num_nodes, 5)
    predictions = (x @ model.lin1.weight.T).relu() @ model.lin2.weight.T
    expected = dense.dmp(case, case.ones(x), predictions, 0.1, 0.9, 0.3)
    torch.testing.assert_close(model(x, case.graph()), expected)


@on_models
def test_kernels_and_reference_train_alike(backend, make):
    case, start = CASES["directed"], make(5, 16, 3).double()
    x, y = randn(case.num_nodes, 5), torch.randint(3, (case.num_nodes,))

    def losses(device):
        model, graph = copy.deepcopy(start).to(device), case.graph(device)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(4):
            optimizer.zero_grad()
            loss = functional.cross_entropy(model(x.to(device), graph), y.to(device))
            loss.backward()
            optimizer.step()
            yield loss.item()

    found = list(losses(backend))
    with _native.use_backend("reference"):
        assert found == pytest.approx(list(losses("cpu")), rel=1e-10)
    assert found[-1] < found[0]


@on_models
def test_a_graph_scores_the_same_alone_and_in_a_batch(make):
    alone, model = graphs.directed(20, 50), make(5, 16, 3).eval()
    together = graphs.batched(alone, graphs.ring(100))
    x = torch.randn(120, 5)
    torch.testing.assert_close(model(x, together.graph())[:20], model(x[:20], alone.graph()))


@on_models
def test_reset_parameters_redraws_every_weight_matrix(make):
    model = make(5, 16, 3)
    before = copy.deepcopy(model.state_dict())
    model.reset_parameters()
    matrices = [(p, before[name]) for name, p in model.named_parameters() if p.dim() == 2]
    assert not any(torch.equal(*pair) for pair in matrices)


@on_models
def test_autocast_stays_close_to_float32(backend, make):
    model, graph = make(5, 16, 3).to(backend), CASES["undirected"].graph(backend)
    x = torch.randn(graph.num_nodes, 5, device=backend)
    with torch.autocast(backend.type, torch.bfloat16):
        out = model(x, graph)
    out.sum().backward()
    expected = model(x, graph)
    assert (out - expected).norm() < 0.05 * expected.norm()
    assert all(p.grad.isfinite().all() for p in model.parameters())


def test_a_replaced_batch_norm_is_called():
    model, graph = MODELS["series"](5, 16, 3), CASES["directed"].graph()
    synced, calls = torch.nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(model)), []
    synced.activations[1].norm.register_forward_hook(lambda *_: calls.append(True))
    x = torch.randn(61, 5)
    torch.testing.assert_close(synced.eval()(x, graph), model.eval()(x, graph))
    assert calls


@pytest.mark.parametrize("flux", ["paper", "g3"])
def test_hidnet_pads_its_classes_unseen(flux):
    model, graph = HiDNet(5, 8, 7, flux=flux, bias=True).eval(), graphs.ring(30).graph()
    torch.nn.init.normal_(model.lin2.bias)
    x, widths = torch.randn(30, 5), []

    def results():
        out = model(x, graph)
        return [out.view(-1), *torch.autograd.grad(out.square().sum(), model.parameters())]

    padded = results()
    model.dmp.register_forward_hook(lambda _, inputs, out: widths.append(out.shape[1]))
    torch.testing.assert_close(padded, results())
    assert widths == [7]
