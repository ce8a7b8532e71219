"""The default run on tables: networks and trees, weighted on the validation rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import torch
from torch import Tensor

from fastdiff.datasets import Dataset
from fastdiff.tables import Target, suits_labels, with_labels
from fastdiff.training._candidates import Candidate, race
from fastdiff.training._checkpoint import Checkpoint
from fastdiff.training._ensemble import Ensemble, Member, pooled
from fastdiff.training._experiment import Experiment
from fastdiff.training._kernel_ridge import KernelRidge
from fastdiff.training._network import Network
from fastdiff.training._objectives import column_losses
from fastdiff.training._reporter import Listener, Note
from fastdiff.training._trees import Trees

TREES = "trees"
_ROBUST, _NEARLY = "attention", 1.1
_STEPS, _RATE = 150, 0.1
_PRIOR = 0.5  # rows' worth of evidence that each member belongs in the blend
_LEAST_WEIGHT = 0.04  # below which a member is not worth keeping


@dataclass(frozen=True)
class Blend:
    """`main` is the best network that reads no labels, and `best` the best of all."""

    ensemble: Ensemble
    main: Candidate
    best: Candidate
    candidates: list[Candidate]
    trees: Member | None


def train_blend(
    base: Experiment,
    seeds: Sequence[int],
    epochs: int | None,
    listener: Listener,
    checkpoint: Checkpoint,
) -> Blend:
    """The first seed chooses the members and their weights. The others train only those."""
    dataset, encoding = base.dataset, base.dataset.encoding
    labelled = with_labels(dataset) if suits_labels(dataset) else None
    candidates = race(base, labelled, epochs, seeds[0], listener, checkpoint)
    best = min(candidates, key=lambda each: each.loss)
    main = min((each for each in candidates if not each.reads_labels), key=lambda each: each.loss)
    others = _other_members(dataset, labelled, seeds)

    def members() -> list[Member]:
        networks = [(c.name, network_of(c), c.reads_labels) for c in candidates]
        return [Member(*network) for network in networks] + others

    outputs = {
        member.name: member.model.on(base.device)(
            (labelled if labelled and member.reads_labels else dataset).valid
        )[0]
        for member in members()
    }
    weigh = partial(blend_weights, encoding.targets, dataset.valid.y)
    weights = unaided = weigh(outputs)
    if any(member.reads_labels and member.name in weights for member in members()):
        unaided = weigh({m.name: outputs[m.name] for m in members() if not m.reads_labels})
        unaided = _for_other_graphs(unaided, candidates, main)
    listener(Note("blend", _in_words(weights)))
    if unaided is not weights:
        listener(Note("blend", f"on a graph without known labels: {_in_words(unaided)}"))

    for candidate in candidates:
        if candidate.name in {*weights, *unaided, main.name, best.name}:
            for seed in seeds[1:]:
                candidate.train(seed, listener, checkpoint)
    every = {member.name: member for member in members()}
    kept = [
        replace(member, weight=weights.get(name, 0.0), unaided_weight=unaided.get(name, 0.0))
        for name, member in every.items()
        if name in weights | unaided
    ]
    ensemble = Ensemble(cast(Network, every[main.name].model), encoding, kept)
    return Blend(ensemble, main, best, candidates, every.get(TREES))


def network_of(candidate: Candidate) -> Network:
    return Network.trained(candidate.experiment, candidate.results)


def baseline_trees(dataset: Dataset, seeds: Sequence[int]) -> Member | None:
    """The same as in a blend, for a run that is none."""
    labelled = with_labels(dataset) if suits_labels(dataset) else None
    trees = Trees.fit(labelled or dataset, seeds)
    return Member(TREES, trees, labelled is not None) if trees else None


def blend_weights(
    targets: Sequence[Target], y: Tensor, outputs: Mapping[str, Tensor]
) -> dict[str, float]:
    """The likeliest weights of the members' `outputs`, under a prior that they are equal.

    So few validation rows give nearly the plain mean, and many rows may choose a single member.
    """
    stacked, rows = torch.stack([own.double() for own in outputs.values()]), len(y)
    has_classes = torch.tensor([bool(target.classes) for target in targets])
    counts = (~y[:, : len(targets)].isnan()).sum(0)
    shares = counts.double() / counts.sum()
    logits = torch.zeros(len(outputs), dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.Adam([logits], _RATE)
    for _ in range(_STEPS if len(outputs) > 1 else 0):
        losses = column_losses(targets, pooled(stacked, targets, logits.softmax(0)), y)
        means = losses.sum(0) / counts.clamp(min=1)
        # With an unknown variance, a value's negative log-likelihood is log(mean square) / 2.
        surprise = means.where(has_classes, (means + 1e-12).log() / 2) @ shares
        optimizer.zero_grad()
        (rows * surprise - _PRIOR * logits.log_softmax(0).sum()).backward()
        optimizer.step()
    weights = logits.detach().softmax(0)
    weights = weights.where(weights >= _LEAST_WEIGHT, 0)
    named = zip(outputs, (weights / weights.sum()).tolist(), strict=True)
    return {name: weight for name, weight in named if weight}


def _for_other_graphs(
    weights: Mapping[str, float], candidates: Sequence[Candidate], main: Candidate
) -> dict[str, float]:
    """Validation on one graph cannot show what carries over to the next.

    Attention with strong decay does best there, so it gets half if its loss is nearly the lowest.
    """
    if not any(each.name == _ROBUST and each.loss <= _NEARLY * main.loss for each in candidates):
        return dict(weights)
    halves = {name: weight / 2 for name, weight in weights.items()}
    return halves | {_ROBUST: halves.get(_ROBUST, 0) + 0.5}


def _other_members(
    dataset: Dataset, labelled: Dataset | None, seeds: Sequence[int]
) -> list[Member]:
    has_labels = labelled is not None
    models = [
        (TREES, Trees.fit(labelled or dataset, seeds), has_labels),
        ("extra-trees", Trees.fit(labelled or dataset, seeds, is_random=True), has_labels),
        ("trees-without-labels", Trees.fit(dataset, seeds) if has_labels else None, False),
    ]
    members = [Member(name, trees, reads) for name, trees, reads in models if trees]
    if KernelRidge.suits(dataset):
        members.append(Member("kernel-ridge", KernelRidge.fit(dataset, len(seeds))))
    return members


def _in_words(weights: Mapping[str, float]) -> str:
    order = sorted(weights, key=weights.__getitem__, reverse=True)
    return ", ".join(f"{weights[name]:.0%} {name}" for name in order)
