"""The peak memory of a run, before any of it is allocated."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch.nn import Module

from fastdiff._memory import LIMIT_VARIABLE, available_bytes, gibibytes, stated_limit, used_bytes
from fastdiff.graph import partition_bytes, suits_compact
from fastdiff.training._batches import CHUNK_NODES, Examples
from fastdiff.training._graphs import Graphs
from fastdiff.training._node_batches import check_node_batches, why_no_node_batches
from fastdiff.training._probe import Size, TooLarge, probe
from fastdiff.training._schedule import Schedule

# The weights, their gradient, Adam's two moments and the best epoch's; then a checkpoint's four.
_COPIES_OF_WEIGHTS = 9
# What sorting and normalizing hold for a moment, per edge: without weights, and with them.
_PREPARING_COMPACT, _PREPARING = 16, 32
_SAFE_SHARE = 0.7  # of the free memory, for a suggested batch: edges do not spread evenly


@dataclass(frozen=True)
class Estimate:
    """In bytes, on the device that trains."""

    held: float  # by the process already, the data included
    kept: float  # yet to be allocated, and then kept: prepared graphs, weights and optimizer
    step: float  # transient, in a training step
    evaluation: float  # transient, in evaluation or in the preparation for it
    step_size: Size

    @property
    def peak(self) -> float:
        return self.held + self.kept + max(self.step, self.evaluation)


def estimate_memory(
    build: Callable[[], Module], splits: Mapping[str, Sequence[Examples]], schedule: Schedule
) -> Estimate:
    """`build` makes the network that the examples are given to."""
    every = [examples for split in splits.values() for examples in split]
    trained, scored = max(splits["train"], key=_rank), max(every, key=_rank)
    graphs, whole = trained.graphs, _size_of(trained)
    share = 1.0
    if schedule.batch_nodes:
        share = 1 / math.ceil(whole.nodes / schedule.batch_nodes)
    elif schedule.batch_size:
        share = 1 / math.ceil(whole.graphs / schedule.batch_size)
    step_size, largest = whole.scaled(share), _size_of(scored)
    at_once = min(1, max(CHUNK_NODES / largest.nodes, 1 / largest.graphs))
    in_batches, in_chunks = share < 1 and not schedule.batch_nodes, at_once < 1
    with schedule.storage(graphs.x.device):
        step = probe(build, trained, step_size, training=True, selects=in_batches)
    evaluation = probe(build, scored, largest.scaled(at_once), training=False, selects=in_chunks)

    stepped = {examples.graphs for examples in splits["train"]}
    per_step = (
        (step.kept - step.selected) / share / _entries(graphs) if share == 1 or in_batches else 0
    )
    per_score = (evaluation.kept - evaluation.selected) / at_once / _entries(scored.graphs)
    # Steps and scores share what they prepare, unless only one of them uses the collection.
    for_both = max(per_step, per_score) if in_batches == in_chunks else per_step + per_score
    kept = _COPIES_OF_WEIGHTS * step.parameters + sum(
        _entries(each) * (for_both if each in stepped else per_score)
        for each in {examples.graphs for examples in every}
    )
    # Each split keeps a copy of the graphs that it scores: most of them only after the last step.
    per_copy = in_chunks * evaluation.selected / at_once / _entries(scored.graphs)
    copies = {name: per_copy * sum(map(_scored_entries, each)) for name, each in splits.items()}
    kept += copies.pop("valid")

    def preparing(size: Size) -> float:
        is_compact = suits_compact(size.edges, graphs.edge_weight, graphs.x)
        return size.edges * (_PREPARING_COMPACT if is_compact else _PREPARING)

    evaluating = evaluation.transient + preparing(largest) + sum(copies.values())
    stepping = step.transient
    if share < 1:  # a step then makes its own features and graph
        of_nodes = step.kept + share * graphs.x.nbytes + preparing(step_size)
        stepping += step.selected if in_batches else of_nodes
        if schedule.batch_nodes and graphs.x.is_cpu:
            evaluating = max(evaluating, partition_bytes(whole.edges))
    return Estimate(used_bytes(graphs.x.device), kept, stepping, evaluating, step_size)


def check_memory(
    build: Callable[[], Module], splits: Mapping[str, Sequence[Examples]], schedule: Schedule
) -> str:
    """Refuses a run that will not fit, with the options. Else returns the estimate in words."""
    first = splits["train"][0]
    graphs, device = first.graphs, first.graphs.x.device
    if schedule.batch_nodes:
        check_node_batches(graphs, first.index, schedule.batch_nodes)
    if graphs.group.size > 1:
        return "not estimated for several processes"
    if (room := stated_limit()) is None:
        room = used_bytes(device) + available_bytes(device)
    try:
        estimate = estimate_memory(build, splits, schedule)
    except TooLarge as error:
        needed = f"over {gibibytes(used_bytes(device) + error.args[0])}"
        raise _refusal(needed, room, device, []) from None
    except (ValueError, ArithmeticError, torch.linalg.LinAlgError):
        # The sample may be at fault. If the settings are, training says so at once.
        return "not estimated, since the model failed on a sample graph"
    if estimate.peak > room:
        batches = _batches_that_fit(estimate, room, first)
        raise _refusal(f"about {gibibytes(estimate.peak)}", room, device, batches)
    return f"about {gibibytes(estimate.peak)} at the peak, of {gibibytes(room)} available"


def _batches_that_fit(estimate: Estimate, room: float, examples: Examples) -> list[str]:
    free, size = room - estimate.held - estimate.kept, estimate.step_size
    if estimate.evaluation > free:
        return []
    share = _SAFE_SHARE * free / estimate.step
    if share * size.graphs >= 1:
        return [f"--set batch_size={_round_down(share * size.graphs)} (fewer graphs in a step)"]
    if why_no_node_batches(examples.graphs, examples.index):
        return []
    nodes = _round_down(share * size.nodes)
    return [f"--batch-nodes {nodes} (steps on parts of the graph; evaluation stays exact)"]


def _refusal(needed: str, room: float, device: torch.device, batches: list[str]) -> MemoryError:
    options = [*batches, "a smaller model (hidden_channels, heads, order or num_layers, in --set)"]
    if device.type == "cuda":
        options += ["--device cpu", "torchrun on several GPUs"]
    else:
        options += ["torchrun on several machines"]
    options += [f"{LIMIT_VARIABLE}=GIB if you have more"]
    return MemoryError(
        f"training needs {needed} on {device}, but {gibibytes(room)} is available. "
        f"Options: {'; '.join(options)}"
    )


def _size_of(examples: Examples) -> Size:
    graphs, index = examples.graphs, examples.index
    targets = graphs.count if index is None else index.shape[-1]
    return Size(len(graphs.x), graphs.edge_index.shape[1], graphs.count, targets)


def _entries(graphs: Graphs) -> int:
    return len(graphs.x) + graphs.edge_index.shape[1]


def _scored_entries(examples: Examples) -> float:
    graphs, index = examples.graphs, examples.index
    if index is None or graphs.count == 1:
        return _entries(graphs)
    return _entries(graphs) * len(graphs.batch[index].unique()) / graphs.count


def _rank(examples: Examples) -> tuple[int, float]:
    return _entries(examples.graphs), _size_of(examples).targets


def _round_down(number: float) -> int:
    """To two digits."""
    unit = 10 ** max(0, len(str(int(number))) - 2)
    return int(number) // unit * unit
