"""The two baselines that the trainer treats specially."""

from dataclasses import replace

import torch

from fastdiff.datasets import Split
from fastdiff.training import load_preset, train_seed


def relabelled(dataset, name):
    split = getattr(dataset, name)
    data = split.data.clone()
    data.y = (data.y + 1) % 3
    return replace(dataset, **{name: Split(data, split.index)})


def test_adc_steps_its_times_on_validation_labels_and_its_weights_on_training_labels(communities):
    settings = load_preset("cora", "adc", {"epochs": 1, "time": 2.0})
    plain, other = (
        train_seed(settings, dataset).weights
        for dataset in (communities, relabelled(communities, "valid"))
    )
    assert {name for name in plain if not torch.equal(plain[name], other[name])} == {
        "first.time",
        "second.time",
    }
    # Adam's first step has the size of its rate, so there was no second one.
    torch.testing.assert_close(
        (plain["first.time"] - 2).abs(), torch.full((5,), 0.01), atol=1e-4, rtol=0
    )


def test_grand_plus_plus_gets_the_training_nodes(communities):
    losses = [
        train_seed(
            load_preset("cora", "grand++", {"epochs": 1, "source": source}), communities
        ).history[0]
        for source in (0.0, 1.0)
    ]
    assert losses[0].train_loss != losses[1].train_loss
