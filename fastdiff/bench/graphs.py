"""The graphs that cases run on.

Each is a PyG `Data` on the CPU with two more attributes: a `label`, and whether it is `undirected`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib.util import find_spec
from pathlib import Path

from torch_geometric.data import Data
from torch_geometric.utils import coalesce, index_to_mask, is_undirected, to_undirected

from fastdiff import datasets
from fastdiff.bench import generated
from fastdiff.datasets import DATASETS, Dataset, data_root

GENERATORS = {"generated": generated.citations, "grid": generated.road_grid}
DENSE_SOLVE_NODES = 5000
_NAMED: dict[str, tuple[str, Callable[[], Dataset]]] = {
    "bace": ("ogbg_molbace/raw", partial(generated.molecule_task, 1210, 34, 1)),
    "sider": ("ogbg_molsider/raw", partial(generated.molecule_task, 1141, 30, 27)),
    "ham": ("HAM/data", partial(generated.molecule_task, 1390, 14, None)),
    "twitch": ("twitch/TW", generated.friendship_task),
}


@dataclass(frozen=True)
class Source:
    """The user's choice of graph. `scale` sizes a generated one, as a multiple of Arxiv's nodes."""

    dataset: str = "generated"
    edges: Path | None = None
    scale: float = 1.0
    directed: bool = False
    data_dir: Path | None = None

    @staticmethod
    def chosen(
        dataset: str | None,
        edges: Path | None,
        scale: float | None,
        usual_scale: float,
        directed: bool,
        data_dir: Path | None,
    ) -> "Source":
        """From options that may be absent, or contradict each other."""
        if edges and dataset:
            raise ValueError("give --dataset or --edges, not both")
        dataset = dataset or "generated"
        if scale is not None and (edges or dataset not in GENERATORS):
            raise ValueError(f"--scale applies only to --dataset {' and '.join(GENERATORS)}")
        return Source(dataset, edges, usual_scale if scale is None else scale, directed, data_dir)


def labelled(data: Data, label: str, directed: bool = False) -> Data:
    tidy = coalesce if directed else to_undirected
    data.edge_index = tidy(data.edge_index, num_nodes=data.num_nodes)
    data.undirected = not directed or is_undirected(data.edge_index, num_nodes=data.num_nodes)
    data.label = label if data.undirected else f"{label}, directed"
    return data


@lru_cache(maxsize=1)
def selected_graph(source: Source) -> Data:
    if source.edges is not None:
        from fastdiff.tables import read_edge_list

        return labelled(read_edge_list(source.edges), source.edges.name, source.directed)
    if source.dataset in GENERATORS:
        nodes = source.scale * generated.ARXIV_NODES
        if not 16 <= nodes < 2**31:
            raise ValueError(f"--scale {source.scale} gives {nodes:.0f} nodes, expected 16 to 2^31")
        data = GENERATORS[source.dataset](round(nodes))
        return labelled(data, f"{source.dataset} {source.scale:g}x", source.directed)
    if source.dataset not in DATASETS:
        choices = ", ".join([*GENERATORS, *DATASETS])
        raise ValueError(f"unknown data set {source.dataset!r}; choose from {choices}")
    options = {"random_features": 1} if source.dataset.endswith("arxiv") else {}
    splits = datasets.load(source.dataset, source.data_dir, **options).splits.values()
    largest = max((split.data for split in splits), key=lambda data: data.num_edges)
    data = Data(edge_index=largest.edge_index, num_nodes=largest.num_nodes)
    return labelled(data, source.dataset, source.directed)


def dense_solve_graph(source: Source) -> Data:
    label = f"generated, {DENSE_SOLVE_NODES:,} nodes"
    return labelled(generated.citations(DENSE_SOLVE_NODES), label)


def named_task(name: str, source: Source) -> Data:
    """The training graph, with the whole `dataset`. It is generated if the data folder lacks it."""
    files, generate = _NAMED[name]
    if (data_root(source.data_dir) / files).exists() and (name != "ham" or find_spec("rdkit")):
        return with_dataset(datasets.load(name, source.data_dir), name)
    return with_dataset(generate(), f"generated like {name}")


def with_dataset(dataset: Dataset, label: str) -> Data:
    train = dataset.train.data
    return Data(train.x, train.edge_index, batch=train.batch, dataset=dataset, label=label)


def citation_task(source: Source) -> Data:
    """Cora if the data folder has it, else a generated task of its shape."""
    if len(list(data_root(source.data_dir).glob("Planetoid/Cora/raw/ind.cora.*"))) < 8:
        return labelled(generated.bag_of_words_task(), "generated like Cora")
    dataset = datasets.load("cora", source.data_dir)
    data = dataset.train.data
    data.train_mask, data.val_mask, data.test_mask = (
        index_to_mask(split.index, data.num_nodes) for split in dataset.splits.values()
    )
    return labelled(data, "cora")
