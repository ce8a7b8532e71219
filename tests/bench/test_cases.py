import math
import pickle
from dataclasses import replace

import pytest
import torch

from fastdiff.bench import generated
from fastdiff.bench.baselines.products import COMPILED
from fastdiff.bench.cases import CASES
from fastdiff.bench.cases.diffusion import Steps, chebyshev_degree
from fastdiff.bench.floors import Work
from fastdiff.bench.graphs import (
    Source,
    citation_task,
    labelled,
    named_task,
    selected_graph,
    with_dataset,
)
from fastdiff.bench.memory import peak_memory
from fastdiff.bench.results import Machine
from fastdiff.bench.runner import measure, relative_error
from fastdiff.bench.timing import OURS
from tests.distributed.processes import start_fork_server

MACHINE = Machine("test", "test", 1, "0", "0", "2000-01-01", 1e9, 1e9)


def tiny_graph(case, directed=False):
    if getattr(case.graph, "func", None) is named_task:
        labels = {"bace": 1, "sider": 3, "ham": None}
        if case.graph.args == ("twitch",):
            return with_dataset(generated.friendship_task(150), "tiny")
        return with_dataset(generated.molecule_task(70, 20, labels[case.graph.args[0]]), "tiny")
    if case.graph is citation_task:
        return labelled(generated.bag_of_words_task(120, 300), "tiny")
    return labelled(generated.citations(150, 3), "tiny", directed)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_every_baseline_agrees_with_fastdiff(name, directed, monkeypatch):
    # Compiling takes minutes; this still runs that baseline's own custom op.
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    case = CASES[name]
    data = tiny_graph(case, directed)
    expected = case.prepare(OURS, data, dropout=False)()
    assert all(tensor.isfinite().all() and tensor.any() for tensor in expected)
    for baseline in case.baselines():
        result = case.prepare(baseline, data, dropout=False)()
        assert relative_error(result, expected) <= case.tolerance, baseline


def test_a_baseline_with_another_gradient_is_not_timed():
    def setup(of):
        run = CASES["spmm-both-ways"].setup(of)
        return run if of.name == OURS else lambda: [run()[0], 1.001 * run()[1]]

    case = replace(CASES["spmm-both-ways"], setup=setup)
    row = measure(case, tiny_graph(case), MACHINE, ["pyg"], seconds=0, memory=False)
    assert not row.baselines
    assert row.failures["pyg"].startswith("disagrees with fastdiff, by a relative error of 0.001")


def test_a_nan_or_another_shape_is_a_disagreement():
    ones = torch.ones(2, 2)
    assert relative_error([ones, ones * math.nan], [ones, ones]) == math.inf
    assert relative_error([ones[0]], [ones]) == math.inf


def test_a_baseline_that_cannot_run_is_reported(monkeypatch):
    def no_compiler(function, **options):
        raise RuntimeError("no compiler\nand a long explanation")

    monkeypatch.setattr(torch, "compile", no_compiler)
    case = CASES["dmp"]
    row = measure(case, tiny_graph(case), MACHINE, ["torch", COMPILED], seconds=0, memory=False)
    assert (row.baselines, row.failures) == (["torch"], {COMPILED: "no compiler"})


def test_peak_memory_counts_the_result_and_not_the_input():
    start_fork_server()  # or peak_memory would, with too few imports for the later tests
    data = labelled(generated.road_grid(256**2), "grid")
    peak = peak_memory(CASES["spmm-256"], OURS, data)
    if peak is None:
        pytest.skip("peak memory is measured on Linux only")
    result = data.num_nodes * 256 * 4
    assert 0.95 * result < peak < 1.5 * result


def test_floor_counts():
    data = selected_graph(Source(scale=0.001))
    n, e = data.num_nodes, data.num_edges
    assert CASES["spmm-40"].work(data) == Work(8 * e + 4 * n + 2 * 160 * n, 80 * e)
    assert CASES["series"].work(data).operations == 23 * 2 * n * 128**2 + 2 * 2 * e * 128
    # Without restarts or the two-hop term, four steps are A^4, of which no term is negligible.
    assert chebyshev_degree(Steps(0, 1, 0, 4, "paper")) == 4
    assert chebyshev_degree(Steps(0.1, 0.9, 0.3, 50, "paper")) < 50


def test_the_generated_graph_has_hubs_and_arxivs_density():
    data = selected_graph(Source(scale=0.1))
    degree = data.edge_index[1].bincount().float()
    assert data.is_undirected()
    assert 12 < degree.mean() < 14.5
    assert degree.max() > 50 * degree.mean()


def test_absent_data_is_replaced_and_labelled(tmp_path):
    source = Source(data_dir=tmp_path)
    assert "generated" in named_task("bace", source).label
    assert "generated" in citation_task(source).label
    assert not any(tmp_path.iterdir())


def test_an_epoch_of_real_molecules_agrees_with_its_baseline(data_dir):
    case = CASES["sider-epoch"]  # which has single atoms, and molecules of hundreds
    data = case.graph(Source(data_dir=data_dir))
    ours, theirs = (case.prepare(name, data, dropout=False)() for name in (OURS, "torch"))
    assert data.label == "sider" and relative_error(theirs, ours) <= case.tolerance


@pytest.mark.parametrize("name", CASES)
def test_a_case_can_be_sent_to_the_process_that_measures_memory(name):
    assert pickle.loads(pickle.dumps(CASES[name])).name == name
