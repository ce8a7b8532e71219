"""ADiT with attention recomputed at every step, against its equations on dense matrices."""

import pytest
import torch

from fastdiff.nn import ADiTConv
from tests.graphs import CASES, on_graphs
from tests.nn.compare import check


@on_graphs("directed", "unsorted-small-batch", "large-batch")
@pytest.mark.parametrize("form", ["standard", "molecule"])
def test_value_and_gradients(backend, dtype, case, form):
    conv = ADiTConv(
        16, 2, "nonlinear", 3, 0.6, form=form, edge_dim=3 if form == "molecule" else None
    )
    check(conv, case, backend, dtype)


@pytest.mark.parametrize("options", [{"edge_dim": 3, "gamma": 0.4}, {"diffusion": False}], ids=str)
def test_the_other_terms(backend, options):
    check(ADiTConv(5, 2, "nonlinear", 2, **options), CASES["directed"], backend, torch.float64)


@pytest.mark.parametrize("order", [1, 2])
def test_it_departs_from_the_series_in_the_second_step(order):
    series, nonlinear = (ADiTConv(8, 2, solver, order) for solver in ("series", "nonlinear"))
    nonlinear.load_state_dict(series.state_dict())
    x, graph = torch.randn(61, 8), CASES["directed"].graph()
    assert torch.equal(series(x, graph), nonlinear(x, graph)) == (order == 1)


def test_a_hook_that_would_be_passed_over_is_refused():
    conv = ADiTConv(8, solver="nonlinear", order=2)
    conv.lin_key.register_forward_hook(lambda *_: None)
    with pytest.raises(ValueError, match="cannot be hooked"):
        conv(torch.randn(61, 8), CASES["directed"].graph())
