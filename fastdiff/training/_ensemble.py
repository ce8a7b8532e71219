"""All that a run predicts with, as the end of `fit` and `load` both use it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import safetensors.torch
import torch
from torch import Tensor
from torch.nn import Module

from fastdiff.datasets import Split
from fastdiff.models import CUSTOM, custom_entry
from fastdiff.tables import Encoding, Target, has_labels, label_views
from fastdiff.training._kernel_ridge import KernelRidge
from fastdiff.training._link_odds import link_outputs
from fastdiff.training._network import OutputsOf, TrainedNetwork
from fastdiff.training._run_folder import (
    BLEND,
    ENCODING,
    KERNEL,
    LABELS,
    MEMBERS,
    RUN,
    versioned_json,
)
from fastdiff.training._saved_run import SavedRun
from fastdiff.training._trees import Trees


@dataclass(frozen=True)
class Member:
    """A model of a blend. Its `unaided_weight` holds on a graph that has no known labels."""

    name: str
    model: TrainedNetwork | Trees | KernelRidge
    reads_labels: bool = False
    weight: float = 1.0
    unaided_weight: float = 1.0


@dataclass(frozen=True)
class Ensemble:
    """The `members` predict, or the main `network` if there are none.

    `network` is None if its code is a user's, who has not passed it.
    """

    network: TrainedNetwork | None
    encoding: Encoding | None
    members: Sequence[Member] = ()

    @classmethod
    def load(cls, saved: SavedRun, model: Any = None) -> Self:
        """`model` is the user's own, as `fit` got it."""
        encoding, weights = saved.encoding(), saved.weights()
        with saved.reading(RUN):
            name = saved.run["model"]
        if name != CUSTOM and model is not None:
            raise ValueError(f"{saved.path} is a run of {name}, so load takes no model")
        if name != CUSTOM:
            with saved.reading(RUN):
                network = TrainedNetwork.rebuild(saved.run, weights, encoding)
            return cls(network, encoding, [*_members(saved, network)] if saved.has(BLEND) else ())
        if model is None:
            return cls(None, encoding)
        try:
            return cls(
                TrainedNetwork.rebuild(saved.run, weights, encoding, custom_entry(model)), encoding
            )
        except (RuntimeError, TypeError) as error:
            raise ValueError(f"{saved.path} was trained with another model: {error}") from None

    def files(self) -> dict[str, bytes]:
        """Those of a run on tables, but for the main network. They hold only what is needed."""
        encoding, members = self.encoding, self.members
        assert encoding is not None
        describes = encoding.describes and not all(
            isinstance(m.model, TrainedNetwork) for m in members
        )
        bare = replace(encoding, memory={}, describes=describes)
        files = {ENCODING: versioned_json(bare.to_json(), indent=None)}
        if encoding.memory and (encoding.uses_labels or any(m.reads_labels for m in members)):
            files[LABELS] = versioned_json(encoding.memory, indent=None)
        entries = []
        tensors: dict[str, Tensor] = {}
        for member in members:
            model, entry = member.model, {k: v for k, v in vars(member).items() if k != "model"}
            if isinstance(model, Trees):
                entry["trees"] = model.to_json()
            elif isinstance(model, KernelRidge):
                entry["kernel"], files[KERNEL] = KERNEL, _serialized(model.tensors)
            elif model is not self.network:
                entry["network"] = model.description
                for seed, module in enumerate(model.models):
                    state = module.state_dict().items()
                    tensors |= {f"{member.name}/{seed}/{key}": value for key, value in state}
            entries.append(entry)
        if members:
            files[BLEND] = versioned_json({"members": entries})
            files[MEMBERS] = _serialized(tensors)
        return files

    @property
    def models(self) -> list[Module]:
        """The main network of each seed, on the CPU and in evaluation mode."""
        return [] if self.network is None else self.network.models

    @property
    def targets(self) -> Sequence[Target]:
        if self.network:
            return self.network.targets
        assert self.encoding is not None
        return self.encoding.targets

    def on(self, device: torch.device) -> OutputsOf:
        """A function from a split to every seed's outputs, as [seeds, P, width] on the CPU."""
        if self.members:
            predict = self._blended(device)
        else:
            assert self.network is not None
            predict = self.network.on(device)
        if not (weights := self.encoding and self.encoding.link_weights):
            return predict
        return lambda split: link_outputs(weights, split, predict(split))

    def _blended(self, device: torch.device) -> OutputsOf:
        encoding, models = self.encoding, {m.name: m.model.on(device) for m in self.members}
        assert encoding is not None

        def outputs(split: Split) -> Tensor:
            is_aided = has_labels(split)
            weights = {m.name: m.weight if is_aided else m.unaided_weight for m in self.members}
            used = [member for member in self.members if weights[member.name]]
            parts = {m.name: [models[m.name](split)] if not m.reads_labels else [] for m in used}
            readers, places = [member.name for member in used if member.reads_labels], []
            for view, rows in label_views(split, encoding) if readers else ():
                places.append(rows.nonzero()[:, 0])
                for name in readers:
                    parts[name].append(models[name](view))
            found = {name: torch.cat(chunks, 1).double() for name, chunks in parts.items()}
            for name in readers:
                found[name] = found[name][:, torch.cat(places).argsort()]
            shares = torch.tensor([weights[name] for name in found], dtype=torch.float64)
            return pooled(torch.stack([*found.values()]), encoding.targets, shares / shares.sum())

        return outputs


def pooled(outputs: Tensor, targets: Sequence[Target], weights: Tensor | None = None) -> Tensor:
    """[K, ..., width] -> [..., width]: the mean value, or the logarithm of the mean probability."""
    outputs = outputs.double()
    weights = outputs.new_full((len(outputs),), 1 / len(outputs)) if weights is None else weights
    weights = weights.view(-1, *[1] * (outputs.dim() - 1))
    parts = outputs.split([target.width for target in targets], -1)
    means = [
        (part.log_softmax(-1) + weights.log()).logsumexp(0)
        if target.classes
        else (part * weights).sum(0)
        for target, part in zip(targets, parts, strict=True)
    ]
    return torch.cat(means, -1)


def _members(saved: SavedRun, main: TrainedNetwork) -> Iterator[Member]:
    content, encoding = saved.json(BLEND), main.encoding
    assert encoding is not None
    with saved.reading(BLEND):
        entries = list(content["members"])
    for entry in entries:
        model: TrainedNetwork | Trees | KernelRidge = main
        if "kernel" in entry:
            if not saved.still_has(KERNEL):
                continue
            model = KernelRidge(saved.tensors(KERNEL), len(main.models))
        weights = saved.weights(MEMBERS, f"{entry.get('name')}/") if "network" in entry else []
        with saved.reading(BLEND):
            if "trees" in entry:
                model = Trees.from_json(entry["trees"], encoding)
            elif weights:
                model = TrainedNetwork.rebuild(entry["network"], weights, encoding)
            shares = float(entry["weight"]), float(entry["unaided_weight"])
            yield Member(entry["name"], model, entry["reads_labels"], *shares)


def _serialized(tensors: Mapping[str, Tensor]) -> bytes:
    return safetensors.torch.save({key: value.contiguous() for key, value in tensors.items()})
