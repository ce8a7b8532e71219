"""All that a run remembers of its tables: the content of encoding.json."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np
import pandas as pd

from fastdiff.datasets import Dataset, HeadInputs, Split
from fastdiff.tables._features import Encoder
from fastdiff.tables._targets import Target
from fastdiff.tables.reading._roles import Roles

NODE, EDGE, LINK, GRAPH, MOLECULE = "node", "edge", "link", "graph", "molecule"
# The level of the model's outputs, and the preset.
_TASKS = {
    NODE: ("node", "node"),
    EDGE: ("edge", "pairs"),
    LINK: ("edge", "pairs"),
    GRAPH: ("graph", "graph"),
    MOLECULE: ("graph", "molecule"),
}
# The fields that 0.1.0 lacked.
_LATER_FIELDS = ["hides_reverse", "signals", "needs_symmetry", "standardizes", "typical_nodes"]
_LATER_FIELDS += ["describes", "head_inputs", "as_given", "link_weights"]


@dataclass(frozen=True)
class Encoding:
    level: str
    targets: list[Target]
    roles: Roles = field(default_factory=Roles)
    smiles: str | None = None
    directed: bool = False
    node_features: Encoder = field(default_factory=lambda: Encoder([]))  # or the molecules'
    edge_features: Encoder = field(default_factory=lambda: Encoder([]))
    keep_unlisted: bool = False  # whether an end that the nodes table lacks is a node
    uses_labels: bool = False  # whether known labels are inputs
    typical_size: float = 0.0  # the mean of log(1 + degree), or of log(atoms)
    typical_weight: float = 1.0
    missing: Sequence[str] | None = None  # the cells that --missing named
    data_width: int | None = None  # of `x`, if the run was trained on a PyG graph
    profile: dict[str, Any] = field(default_factory=dict)  # to compare new data with
    memory: dict[str, Any] = field(default_factory=dict)  # the training labels, if they are inputs
    hides_reverse: bool = False  # whether hiding u -> v, or its label, also hides v -> u
    signals: int = 0  # that diffuse, to tell how close the ends of a link are
    link_weights: Sequence[float] = ()  # of the regression that gives a link's probability
    needs_symmetry: bool = False  # whether a PyG graph was taken as undirected for its symmetry
    standardizes: bool = False  # whether molecules lose their salts, charges and isotopes
    typical_nodes: float = 0.0  # the mean of log(nodes), for a target per graph
    as_given: bool = False  # whether a PyG graph's features reach the model unchanged
    describes: bool = False  # whether splits of molecules have `descriptors`
    head_inputs: HeadInputs | None = None  # what a network gets of those and of fingerprints

    @property
    def propagates_labels(self) -> bool:
        """Whether a split's extras are the prediction of label propagation."""
        return self.level == NODE and self.uses_labels

    def to_json(self) -> dict[str, Any]:
        """A later field that is unset is left out, so that the digests of 0.1.0 still match."""
        content = {
            key: value for key, value in vars(self).items() if value or key not in _LATER_FIELDS
        }
        if self.head_inputs:
            content["head_inputs"] = asdict(self.head_inputs)
        return content | {
            "targets": [asdict(target) for target in self.targets],
            "roles": {k: v for k, v in asdict(self.roles).items() if v or k != "kinds"},
            "node_features": self.node_features.to_json(),
            "edge_features": self.edge_features.to_json(),
        }

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> Self:
        parts: dict[str, Any] = {
            "targets": [Target(**target) for target in content["targets"]],
            "roles": Roles(**content["roles"]),
            "node_features": Encoder.from_json(content["node_features"]),
            "edge_features": Encoder.from_json(content["edge_features"]),
        }
        if "head_inputs" in content:
            parts["head_inputs"] = HeadInputs(**content["head_inputs"])
        return cls(**{key: value for key, value in content.items() if key != "format"} | parts)


def as_dataset(
    encoding: Encoding,
    views: Mapping[str, Sequence[Split]],
    rows: pd.DataFrame,
    content: Iterable[np.ndarray | None],
) -> Dataset:
    """`rows` become split.csv. A run resumes only on the same `content`."""
    digest = hashlib.sha256()
    for array in content:
        digest.update(b"" if array is None else np.ascontiguousarray(array).tobytes())
    level, preset = _TASKS[encoding.level]
    (train, *folds), (valid,), (test,) = views["train"], views["valid"], views["test"]
    return Dataset(
        train,
        valid,
        {"test": test},
        f"{level}-columns",
        folds=folds,
        preset=f"tables/{'known-labels' if encoding.propagates_labels else preset}",
        encoding=encoding,
        rows=rows,
        fingerprint=digest.hexdigest(),
    )
