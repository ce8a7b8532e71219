"""The papers' benchmarks and prepared files, each as a `Dataset`.

`__all__` is public. The other names are for fastdiff's own packages.
"""

from fastdiff.datasets._dataset import Dataset, Split, without_edge_attr
from fastdiff.datasets._ham import ELEMENTS, groups_from_cuts
from fastdiff.datasets._molecule_inputs import HeadInputs, molecule_graphs
from fastdiff.datasets._planetoid import FOLDERS, load_labelled_graph
from fastdiff.datasets._prepared import save_prepared
from fastdiff.datasets._registry import (
    DATASETS,
    DatasetEntry,
    data_root,
    describe_prepared,
    is_prepared,
    load,
)

__all__ = ["Dataset", "Split", "load"]
