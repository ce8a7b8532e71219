import pytest
import torch
from torch.nn import functional

from fastdiff.models import ADiT, HiDNet
from fastdiff.nn import AdvectionBlocks
from tests import dense
from tests.accuracy import randn
from tests.graphs import CASES, on_graphs


def formula(layer, case, weight, z):
    forward = dense.adjacency(case, weight, None)
    matrices = {"forward": [forward], "backward": [forward.T], "both": [forward, forward.T]}

    def normalized(a):
        rows, columns = (d.where(d > 0, torch.inf) for d in (a.sum(1)[:, None], a.sum(0)))
        return a / rows if layer.norm == "row" else a / rows.sqrt() / columns.sqrt()

    def advected(y):
        return [normalized(a) @ y for a in matrices[layer.directions]]

    def affine(lin, *parts):
        return torch.cat(parts, 1) @ lin.weight.T + lin.bias

    states = []
    for block in layer.blocks:
        if layer.kind == "residual":
            y = block.norm(z)
            z = z + affine(block.lin2, affine(block.lin1, y, *advected(y)).relu())
        else:
            z = functional.normalize(affine(block.lin, *advected(z)).relu())
        states.append(z)
    return layer.last_norm(z) if layer.kind == "residual" else torch.stack(states).amax(0)


@on_graphs("directed", "outgoing", "edgeless", "unsorted-small-batch")
@pytest.mark.parametrize("kind", ["residual", "maximum"])
@pytest.mark.parametrize(
    ("directions", "norm"), [("forward", "row"), ("backward", "sym"), ("both", "row")]
)
def test_blocks_and_their_gradients_equal_the_formula(case, kind, directions, norm):
    layer = AdvectionBlocks(12, 3, kind, directions, norm).double()
    x, probe = randn(case.num_nodes, 12).requires_grad_(), randn(case.num_nodes, 12)
    weight = (0.5 + torch.rand(case.edge_index.shape[1], dtype=x.dtype)).requires_grad_()

    def results(out):
        return out, *torch.autograd.grad(out, [x, weight, *layer.parameters()], probe)

    found = results(layer(x, case.graph(weight=weight)))
    torch.testing.assert_close(found, results(formula(layer, case, weight, x)))


@pytest.mark.parametrize("model", [ADiT, HiDNet])
def test_a_backward_term_lets_a_node_see_those_that_gather_from_it(model):
    settings = {"num_layers": 0} if model is ADiT else {"steps": 0}
    x, edge = torch.randn(2, 4), torch.tensor([[0], [1]])
    changed = torch.stack([x[0], x[1] + 1])
    for directions, sees in (("forward", False), ("both", True)):
        network = model(4, 16, 3, blocks=2, directions=directions, **settings).eval()
        assert torch.equal(network(x, edge)[0], network(changed, edge)[0]) != sees


def test_blocks_alone_read_edge_features():
    case, model = CASES["directed"], ADiT(4, 8, 3, blocks=1, num_layers=0, edge_dim=2)
    x, edge_attr = torch.randn(case.num_nodes, 4), torch.randn(case.edge_index.shape[1], 2)
    first, second = (model(x, case.graph(), edge_attr=e) for e in (edge_attr, -edge_attr))
    assert not torch.allclose(first, second)
    with pytest.raises(ValueError, match="num_layers"):
        ADiT(4, 8, 3, num_layers=0)
