"""A data set of single graphs as one shard per process: in files, or straight from the first."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from torch_geometric.data import Data

from fastdiff._atomic import replacing
from fastdiff.datasets import Dataset, Split, without_edge_attr
from fastdiff.distributed._graph import Cut
from fastdiff.distributed._partition import Partition, has_many_graphs
from fastdiff.distributed._process_group import ProcessGroup

FORMAT = 1
MANIFEST = "shards.json"
_FIELDS = ("task", "flow", "stand_in_features", "metric", "classes")

Manifest = dict[str, Any]


def is_splittable(dataset: Dataset) -> bool:
    splits = dataset.splits.values()
    return not any(one.index is None or has_many_graphs(one.data) for one in splits)


def check_destination(folder: Path, overwrite: bool) -> None:
    if _existing(folder) and not overwrite:
        raise FileExistsError(
            f"{folder} already holds shards; choose another --out, or pass --overwrite"
        )


class Shards:
    """Each graph of the data set is partitioned on its own, and shard p has every part p."""

    def __init__(
        self, dataset: Dataset, parts: int, partition: Callable[..., Partition] = Partition.of
    ) -> None:
        self._splits = splits = dataset.splits
        graphs = {id(split.data): split.data for split in splits.values()}
        self.partitions = [partition(data, dataset.flow, parts) for data in graphs.values()]
        fields = {name: getattr(dataset, name) for name in _FIELDS}
        if dataset.train.y.dim() == 1:  # a shard may lack some classes
            fields["classes"] = dataset.classes or max(int(s.y.max()) for s in splits.values()) + 1
        self.manifest: Manifest = fields | {
            "parts": parts,
            "graphs": [vars(partition.cut) for partition in self.partitions],
            "splits": {name: list(graphs).index(id(split.data)) for name, split in splits.items()},
        }

    def content(self, part: int) -> bytes:
        tensors = {
            f"graph/{number}/{name}": tensor
            for number, partition in enumerate(self.partitions)
            for name, tensor in partition.tensors(part).items()
        }
        for name, number in self.manifest["splits"].items():
            split, targets = self._splits[name], self.partitions[number].targets
            assert split.index is not None
            if split.index.dim() == 1:
                tensors[f"split/{name}/nodes"] = targets(part, split.index)[0]
            else:
                pairs, rows = targets(part, split.index)
                tensors[f"split/{name}/pairs"] = pairs.contiguous()
                tensors[f"split/{name}/y"] = split.y[rows]
        return safetensors.torch.save(tensors)

    def describe(self) -> Iterator[str]:
        """A line per graph."""
        for number, partition in enumerate(self.partitions):
            splits = [name for name, graph in self.manifest["splits"].items() if graph == number]
            yield f"{', '.join(splits)}: {partition.describe()}"

    def write(self, folder: Path, source: Mapping[str, Any]) -> None:
        """`source` says what was loaded. A folder that has the manifest has all its shards."""
        folder.mkdir(parents=True, exist_ok=True)
        paths, digests = [_path(folder, part) for part in range(self.manifest["parts"])], []
        with replacing(folder / MANIFEST) as new_manifest:
            (folder / MANIFEST).resolve().unlink(missing_ok=True)
            for surplus in set(_existing(folder)) - {*paths, folder / MANIFEST}:
                surplus.unlink()
            for part, path in enumerate(paths):
                with replacing(path) as scratch:
                    scratch.write_bytes(content := self.content(part))
                digests.append(hashlib.sha256(content).hexdigest())
            manifest = {"format": FORMAT, "source": source} | self.manifest | {"sha256": digests}
            manifest["checksum"] = _checksum(manifest)
            new_manifest.write_text(json.dumps(manifest, indent=2) + "\n")


def load_together(load: Callable[[], Dataset], group: ProcessGroup) -> Dataset:
    """This process's shard, which the first process loads and sends to it.

    A data set of many graphs is not split, so every process loads all of it.
    """
    if group.size == 1:
        return load()
    dataset = load() if group.is_first else None  # the others wait for its download too
    splittable = group.broadcast(dataset and is_splittable(dataset))
    if not isinstance(splittable, bool):  # it is the manifest that `read_shards` broadcasts
        raise ValueError(f"process 0 has --shards, so process {group.rank} needs it too")
    if not splittable:
        return dataset or load()
    shards = Shards(dataset, group.size) if dataset else None
    manifest = group.broadcast(shards and shards.manifest)
    content = group.scatter(lambda part: shards.content(part) if shards else b"")
    return assemble(manifest, [safetensors.torch.load(content)], group)


def share_of(dataset: Dataset, group: ProcessGroup) -> Dataset:
    """This process's part of data that every process has. Many graphs are dealt out later."""
    if group.size == 1 or not is_splittable(dataset):
        return dataset
    parts: dict[int, tuple[Partition, Data]] = {}

    def share(split: Split) -> Split:
        assert split.index is not None
        if id(split.data) not in parts:
            # Tables also give each node the means of its edges' features.
            whole = without_edge_attr(split.data) if dataset.encoding else split.data
            partition = Partition.shared(whole, dataset.flow, group)
            own = Data(**partition.tensors(group.rank), cut=partition.cut)
            parts[id(split.data)] = partition, own
        partition, data = parts[id(split.data)]
        index, rows = partition.targets(group.rank, split.index)
        if index.dim() == 1:
            index -= partition.cut.starts[group.rank]
        extras = None if split.extras is None else split.extras[rows]
        return Split(data, index, split.y[rows], extras)

    return dataset.with_views({name: [*map(share, own)] for name, own in dataset.views.items()})


def read_shards(folder: Path, source: Mapping[str, Any], group: ProcessGroup) -> Dataset:
    """This process's shards, of the data that `source` describes. No other shard is opened."""
    manifest = _read_manifest(folder)
    if isinstance(first := group.broadcast(manifest), bool):  # from `load_together`
        raise ValueError(f"process {group.rank} has --shards, so process 0 needs it too")
    if manifest != first:
        raise ValueError(f"process {group.rank} and process 0 have different shards in {folder}")
    made = manifest["source"]
    if "checksum" in made and "checksum" in source:  # a prepared file, wherever it is now
        made = made | {"dataset": source["dataset"]}
    if other := [key for key in {**made, **source} if made.get(key) != source.get(key)]:
        key = other[0]
        raise ValueError(
            f"{folder} was partitioned with {key}={made.get(key)}, but this run has "
            f"{key}={source.get(key)}; give both commands the same data set and settings"
        )
    each, left = divmod(parts := manifest["parts"], group.size)
    if left:
        fitting = ", ".join(str(count) for count in range(1, parts + 1) if not parts % count)
        raise ValueError(
            f"the {parts} shards in {folder} suit {fitting} processes, not {group.size}; "
            "partition again, or leave --shards out"
        )
    own = range(group.rank * each, (group.rank + 1) * each)
    return assemble(manifest, [_read(folder, part, manifest) for part in own], group)


def assemble(
    manifest: Manifest, shards: Sequence[dict[str, Tensor]], group: ProcessGroup
) -> Dataset:
    """Consecutive shards as one data set. Each graph has its `cut`, unless it is whole."""

    def joined(key: str) -> Tensor:
        pieces = [shard.pop(key) for shard in shards]
        axis = int(key.endswith(("/edge_index", "/pairs")))
        return pieces[0] if len(pieces) == 1 else torch.cat(pieces, axis)

    def split(key: str, number: int) -> Split:
        if f"{key}/pairs" in shards[0]:
            return Split(graphs[number], joined(f"{key}/pairs"), joined(f"{key}/y"))
        return Split(graphs[number], joined(f"{key}/nodes") - firsts[number])

    graphs: list[Data] = []
    firsts: list[int] = []
    for number, described in enumerate(manifest["graphs"]):
        keys = {name: f"graph/{number}/{name}" for name in ("x", "y", "edge_index", "edge_weight")}
        data = Data(**{name: joined(key) for name, key in keys.items() if key in shards[0]})
        cut = Cut(described["starts"][:: len(shards)], described["symmetric"])
        graphs.append(data.update({"cut": cut}) if group.size > 1 else data)
        firsts.append(cut.starts[group.rank])
    splits = {name: split(f"split/{name}", graph) for name, graph in manifest["splits"].items()}
    fields = {name: manifest[name] for name in _FIELDS}
    return Dataset(splits.pop("train"), splits.pop("valid"), splits, **fields)


def _path(folder: Path, part: int) -> Path:
    return folder / f"shard-{part}.safetensors"


def _existing(folder: Path) -> list[Path]:
    """The files that a partition replaces."""
    shards = [p for p in folder.glob("shard-*") if re.fullmatch(r"shard-\d+\.safetensors", p.name)]
    return [*folder.glob(MANIFEST), *shards]


def _checksum(manifest: Manifest) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode()).hexdigest()


def _read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        raise FileNotFoundError(f"{folder} has no {MANIFEST}; `fastdiff partition` writes one")
    try:
        manifest = json.loads(path.read_bytes())
        is_newer = manifest["format"] > FORMAT
        is_whole = not is_newer and manifest.pop("checksum") == _checksum(manifest)
    except (ValueError, LookupError, TypeError):
        is_newer = is_whole = False
    if is_newer:
        raise ValueError(f"{path} has format {manifest['format']}, which needs a newer fastdiff")
    if not is_whole:
        raise ValueError(f"{path} is damaged or was edited; partition again")
    return manifest


def _read(folder: Path, part: int, manifest: Manifest) -> dict[str, Tensor]:
    path = _path(folder, part)
    if not path.is_file():
        raise FileNotFoundError(f"{path} is missing; each host needs the shards of its processes")
    with open(path, "rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != manifest["sha256"][part]:
            raise ValueError(f"{path} is damaged, or belongs to another {MANIFEST}")
    return safetensors.torch.load_file(path)
