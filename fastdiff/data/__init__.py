"""Named data sets, as PyG graphs with their splits. Private: `fastdiff train` is the interface."""

from fastdiff.data._dataset import Dataset, Split
from fastdiff.data._registry import DATASETS, load_dataset

__all__ = ["DATASETS", "Dataset", "Split", "load_dataset"]
