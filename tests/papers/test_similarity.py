from collections import Counter

import pytest
import torch

from fastdiff.papers._similarity import SimilarityCell, similarity_scores
from fastdiff.papers._workspace import Workspace


def test_scores_equal_a_count_over_sets():
    edge_index, y = torch.randint(60, (2, 70)), torch.randint(3, (60,))
    one = [set() for _ in y]
    for u, v in edge_index.T.tolist():
        one[u].add(v)
        one[v].add(u)
    two = [{w for v in near for w in one[v]} for near in one]

    def score(neighbourhoods):
        votes = [Counter(int(y[v]) for v in near) for near in neighbourhoods]
        winners = [max(sorted(count), key=count.get, default=None) for count in votes]
        return sum(winner == label for winner, label in zip(winners, y.tolist(), strict=True)) / 60

    assert similarity_scores(edge_index, y) == {
        "h1": score(one),
        "h2": score(two),
        "h1+2": score(one[u] | two[u] for u in range(60)),
        "h2 exact": score(two[u] - one[u] - {u} for u in range(60)),
    }


@pytest.mark.parametrize(
    ("name", "folder", "figures"),
    [
        ("cora", "Cora", [0.8634, 0.8696, 0.8737]),
        ("citeseer", "CiteSeer", [0.7385, 0.8476, 0.8206]),
        ("pubmed", "PubMed", [0.8189, 0.8444, 0.8465]),  # no reading gives the paper's
    ],
)
def test_known_scores(name, folder, figures, data_dir):
    if not (data_dir / "Planetoid" / folder).is_dir():
        pytest.skip(f"FASTDIFF_DATA has no {folder}")
    scores = similarity_scores(*SimilarityCell(name, "hidnet").labelled_graph(Workspace(data_dir)))
    assert [round(scores[key], 4) for key in ("h1", "h2", "h1+2")] == figures
