"""The default run on tables: networks and trees, weighted on the validation rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import torch
from torch import Tensor

from fastdiff.datasets import Dataset
from fastdiff.tables import Target, with_labels
from fastdiff.training._candidates import Candidate, train_candidates
from fastdiff.training._checkpoint import Checkpoint
from fastdiff.training._ensemble import Ensemble, Member, pooled
from fastdiff.training._experiment import Experiment
from fastdiff.training._kernel_ridge import KernelRidge
from fastdiff.training._network import TrainedNetwork
from fastdiff.training._objectives import column_losses
from fastdiff.training._reporter import Listener, Note
from fastdiff.training._trees import Trees

TREES = "trees"
_ROBUST = "attention"  # the candidate that carries over best to another graph
_NEARLY = 1.1  # times the lowest loss
_STEPS, _RATE = 150, 0.1  # of Adam, which fits the weights
_PRIOR = 0.5  # rows' worth of evidence that each member belongs in the blend
_LEAST_WEIGHT = 0.04  # below which a member is not worth keeping


@dataclass(frozen=True)
class Blend:
    """`main` is the best network that reads no labels, and `best` the best of all networks."""

    ensemble: Ensemble
    main: Experiment
    best: Member
    trees: Member | None
    candidates: list[Candidate]

    @property
    def work(self) -> float:
        """Of the first seed of all candidates."""
        return sum(candidate.work for candidate in self.candidates)


def train_blend(
    base: Experiment,
    seeds: Sequence[int],
    epochs: int | None,
    listener: Listener,
    checkpoint: Checkpoint,
) -> Blend:
    """The first seed chooses the members and their weights. The others train only those."""
    dataset, encoding = base.dataset, base.dataset.encoding
    labelled = with_labels(dataset)
    candidates = train_candidates(base, labelled, epochs, seeds[0], listener, checkpoint)
    best = min(candidates, key=lambda each: each.loss)
    main = min((each for each in candidates if not each.reads_labels), key=lambda each: each.loss)
    others = _other_members(dataset, labelled, seeds)

    members = [*map(_as_member, candidates), *others]
    outputs, unaided_outputs = {}, {}
    for member in members:
        data = labelled if labelled and member.reads_labels else dataset
        outputs[member.name] = member.model.on(base.device)(data.valid)[0]
        if not member.reads_labels:
            unaided_outputs[member.name] = outputs[member.name]
    weights = unaided = blend_weights(encoding.targets, dataset.valid.y, outputs)
    listener(Note("blend", _in_words(weights)))
    if weights.keys() - unaided_outputs.keys():
        unaided = blend_weights(encoding.targets, dataset.valid.y, unaided_outputs)
        unaided = _for_other_graphs(unaided, candidates, main)
        listener(Note("blend", f"on a graph without known labels: {_in_words(unaided)}"))

    for candidate in candidates:
        if candidate.name in {*weights, *unaided, main.name, best.name}:
            for seed in seeds[1:]:
                candidate.train(seed, listener, checkpoint)
    by_name = {member.name: member for member in [*map(_as_member, candidates), *others]}
    kept = [
        replace(member, weight=weights.get(name, 0.0), unaided_weight=unaided.get(name, 0.0))
        for name, member in by_name.items()
        if name in weights | unaided
    ]
    ensemble = Ensemble(cast(TrainedNetwork, by_name[main.name].model), encoding, kept)
    return Blend(ensemble, main.experiment, by_name[best.name], by_name.get(TREES), candidates)


def baseline_trees(dataset: Dataset, seeds: Sequence[int]) -> Member | None:
    """The trees of a blend, for comparison with a run of one network."""
    labelled = with_labels(dataset)
    trees = Trees.fit(labelled or dataset, seeds)
    return Member(TREES, trees, labelled is not None) if trees else None


def blend_weights(
    targets: Sequence[Target], y: Tensor, outputs: Mapping[str, Tensor]
) -> dict[str, float]:
    """The likeliest weights of the members' `outputs`, under a prior that they are equal.

    So few validation rows give nearly the plain mean, and many rows may choose a single member.
    """
    stacked, rows = torch.stack([output.double() for output in outputs.values()]), len(y)
    has_classes = torch.tensor([bool(target.classes) for target in targets])
    counts = (~y[:, : len(targets)].isnan()).sum(0)
    shares = counts.double() / counts.sum()
    logits = torch.zeros(len(outputs), dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.Adam([logits], _RATE)
    for _ in range(_STEPS if len(outputs) > 1 else 0):
        losses = column_losses(targets, pooled(stacked, targets, logits.softmax(0)), y)
        means = losses.sum(0) / counts.clamp(min=1)
        # With an unknown variance, a value's negative log-likelihood is log(mean square) / 2.
        negative_log_likelihood = means.where(has_classes, (means + 1e-12).log() / 2) @ shares
        optimizer.zero_grad()
        (rows * negative_log_likelihood - _PRIOR * logits.log_softmax(0).sum()).backward()
        optimizer.step()
    weights = logits.detach().softmax(0)
    weights = weights.where(weights >= _LEAST_WEIGHT, 0)
    named = zip(outputs, (weights / weights.sum()).tolist(), strict=True)
    return {name: weight for name, weight in named if weight}


def _as_member(candidate: Candidate) -> Member:
    """With the seeds that it has so far."""
    network = TrainedNetwork.of(candidate.experiment, candidate.results)
    return Member(candidate.name, network, candidate.reads_labels)


def _for_other_graphs(
    weights: Mapping[str, float], candidates: Sequence[Candidate], main: Candidate
) -> dict[str, float]:
    """Validation on one graph cannot show what carries over to the next.

    Attention with strong weight decay does best there, so it gets half the weight if its loss is
    nearly the lowest.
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
