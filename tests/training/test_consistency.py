from dataclasses import replace

import pytest
import torch

from fastdiff.models import HiDNet
from fastdiff.training import Schedule, Task, load_preset, train_seed
from fastdiff.training._consistency import consistent_loss
from tests.graphs import CASES


class Replaying(torch.nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.outputs = iter(outputs)

    def forward(self, x, graph):
        return next(self.outputs)


def test_the_loss_and_its_gradient_equal_the_formula(communities):
    task, logits = Task(communities, torch.device("cpu")), torch.randn(3, 120, 3).requires_grad_()
    schedule = Schedule(consistency=0.7, views=3, temperature=0.25)
    found = consistent_loss(task, schedule, Replaying(logits), next(task.batches()))

    p, train = logits.softmax(2), communities.train
    sharp = p.mean(0).detach() ** 4
    distance = (p - sharp / sharp.sum(1, keepdim=True)).square().sum() / (3 * 120)
    expected = 0.7 * distance - p[:, train.index, train.y].log().mean()
    torch.testing.assert_close(
        *((loss, *torch.autograd.grad(loss, logits)) for loss in (found, expected))
    )


@pytest.mark.parametrize("flux", ["paper", "g3"])
def test_views_side_by_side_do_not_mix(flux):
    model = HiDNet(5, 8, 7, flux=flux, dropout=0.0, node_dropout=0.5)
    x, graph, hidden = torch.randn(61, 5), CASES["directed"].graph(), []
    model.activation.register_forward_hook(lambda _, inputs, out: hidden.append(out))
    views = model(x, graph, views=3).chunk(3, 1)
    for view, own in zip(views, hidden[0].view(61, 3, 8).unbind(1), strict=True):
        dropped = ~own.any(1)
        assert 15 < dropped.sum() < 46
        torch.testing.assert_close(own[~dropped], 2 * model.lin1(x).relu()[~dropped])
        torch.testing.assert_close(view, model.dmp(model.lin2(own), graph))
    assert not torch.equal(views[0], views[1])


@pytest.mark.parametrize("model", ["hidnet", "gcn"])
def test_the_trainer_adds_it_to_any_model(communities, model):
    def first_loss(weight):
        changes = {"epochs": 1, "consistency": weight, "temperature": 0.1}
        return (
            train_seed(load_preset(communities, model, changes), communities).history[0].train_loss
        )

    one, two, three = map(first_loss, (1.0, 2.0, 3.0))
    assert two - one > 0.01
    assert three - two == pytest.approx(two - one, rel=1e-3)


def test_numbers_are_refused(communities):
    views = {
        k: [replace(s, labels=s.y[:, None].float()) for s in v]
        for k, v in communities.views.items()
    }
    numbers = replace(communities.with_views(views), task="node-regression")
    with pytest.raises(ValueError, match="one class"):
        train_seed(load_preset(numbers, "gcn", {"consistency": 1.0}), numbers)
