"""A researcher's way in: data sets, modules of one's own, callbacks, tuning and notebooks."""

import json
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch.nn.functional import cross_entropy
from torch_geometric.nn import GAT, GCN, GraphSAGE

import fastdiff
from fastdiff import datasets
from fastdiff._options import in_callers_words
from fastdiff.cli import main
from fastdiff.datasets import _synthetic
from fastdiff.training import _checkpoint
from tests import ROOT
from tests.tables.samples import assay, customers, write_customers
from tests.tiny_data import write_tiny_data
from tests.training.samples import TASKS, make_dataset

fit = partial(fastdiff.fit, quiet=True, device="cpu")


@pytest.fixture(autouse=True)
def small_data(no_data, monkeypatch):
    monkeypatch.setattr(_synthetic, "NODES", 40)


def gcn(in_channels, out_channels, dropout=0.0):
    return GCN(in_channels, 8, 2, out_channels, dropout=dropout)


def test_a_name_its_dataset_and_the_command_train_alike():
    options = {"model": "hidnet", "epochs": 3, "runs": 2}
    by_name = fit("synthetic-block", settings={"data_seed": 1}, **options)
    loaded = fit(datasets.load("synthetic-block", data_seed=1), **options)
    flags = "--model hidnet --epochs 3 --runs 2 --set data_seed=1 --device cpu --out run"
    assert main(["train", "synthetic-block", *flags.split()]) == 0
    assert by_name.history.equals(loaded.history)
    assert by_name.history.equals(fastdiff.load("run").history)
    stored = json.loads((loaded.path / "run.json").read_text())
    assert stored["dataset_options"] == {"protocol": "release", "data_seed": 1}


def test_pygs_model_trains_as_in_a_plain_loop(communities):
    data, nodes = communities.train.data, communities.train.index
    data.x = data.x * (data.x > 2)  # sparse enough for the built-in models to get a sparse matrix
    data.edge_weight = torch.rand(data.num_edges)
    run = fit(communities, model=gcn, epochs=5, seed=3, settings={"lr": 0.02, "weight_decay": 0})
    torch.manual_seed(3)
    model = gcn(5, 3)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    for recorded in run.history["train_loss"]:
        output = model(data.x, data.edge_index, data.edge_weight)
        loss = cross_entropy(output[nodes], data.y[nodes])
        assert recorded == pytest.approx(loss.item(), rel=1e-5)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


@pytest.mark.parametrize("task", TASKS)
def test_a_module_of_ones_own_learns_every_task_and_predicts_its_scores(task):
    def sage(inputs, outputs):
        return GraphSAGE(inputs, 16, 2, outputs)

    data = make_dataset(task)
    run = fit(data, model=sage, epochs=12, settings={"lr": 0.05, "batch_size": 20})
    frame = fastdiff.load(run.path, model=sage).predict(data.tests["test"])
    y, scores = data.tests["test"].y.numpy(), run.metrics["test"]
    if task.endswith("regression"):
        errors = frame[["y0_pred", "y1_pred"]].to_numpy() - y
        rmse = np.sqrt(np.nanmean(errors**2, 0)).mean()
        assert scores["rmse"]["mean"] == pytest.approx(rmse, abs=1e-4) and rmse < 0.4
    else:
        chances, y = frame.filter(like="_prob_1").to_numpy().T, y.reshape(len(y), -1).T
        known = ~np.isnan(y)
        auc = np.mean([roc_auc_score(y[i, k], chances[i, k]) for i, k in enumerate(known)])
        assert scores["roc_auc"]["mean"] == pytest.approx(auc, abs=0.01) and auc > 0.8


def test_callbacks_see_each_epoch_and_an_interrupted_module_resumes(communities, monkeypatch):
    monkeypatch.setattr(_checkpoint.Checkpoint, "due", True)
    options, seen = {"model": gcn, "epochs": 4, "runs": 2, "settings": {"dropout": 0.5}}, []
    whole = fit(communities, callbacks=[seen.append], **options)
    assert [(e.seed, e.number) for e in seen] == [(s, n) for s in (0, 1) for n in (1, 2, 3, 4)]

    def interrupt(epoch):
        if (epoch.seed, epoch.number) == (1, 2):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt, match="with resume=True continues"):
        fit(communities, out="run", callbacks=[interrupt], **options)

    def wider(in_channels, out_channels, dropout=0.0):
        return GCN(in_channels, 9, 2, out_channels)

    with pytest.raises(ValueError, match="started with layers="):
        fit(communities, out="run", resume=True, **options | {"model": wider})
    resumed = fit(communities, out="run", resume=True, **options)
    assert resumed.history.equals(whole.history)
    weights = {(run.path / "weights.safetensors").read_bytes() for run in (whole, resumed)}
    assert len(weights) == 1
    communities.train.data.x[0] += 1
    with pytest.raises(FileExistsError, match="other data"):
        fit(communities, out="run", resume=True, **options)


def test_a_module_on_tables_needs_its_code_only_to_predict():
    nodes, edges = customers(60)
    seen = []
    run = fit(nodes, edges, target="churn", model=gcn, epochs=2, callbacks=[seen.append])
    assert len(seen) == 2 and set(run.metrics["baselines"]) == {"trees", "mlp", "gcn"}
    bare = fastdiff.load(run.path)
    assert bare.metrics == run.metrics
    with pytest.raises(ValueError, match=r"load\(folder, model=...\)"):
        bare.predict(nodes, edges)
    assert fastdiff.load(run.path, gcn).predict(nodes, edges).equals(run.predict(nodes, edges))
    with pytest.raises(ValueError, match="trained with another model"):
        fastdiff.load(run.path, lambda inputs, outputs: GCN(inputs, 3, 2, outputs))


def test_built_lazy_and_partial_modules(communities):
    built = GCN(5, 8, 2, 3)
    before = built.convs[0].lin.weight.clone()
    for model in (built, GraphSAGE(-1, 8, 2, 3), partial(GCN, num_layers=2)):
        history = fit(communities, model=model, epochs=5).history
        assert history["train_loss"].iloc[-1] < history["train_loss"].iloc[0]
    assert torch.equal(built.convs[0].lin.weight, before)
    with pytest.raises(ValueError, match=r"a row of 3 outputs .* got \[120, 4\]"):
        fit(communities, model=GCN(5, 8, 2, 4))


def test_a_function_that_takes_edge_dim_gets_the_edge_features():
    def gat(in_channels, out_channels, edge_dim):
        return GAT(in_channels, 8, 1, out_channels, edge_dim=edge_dim)

    data = make_dataset("graph-regression")
    run, graphs = fit(data, model=gat, epochs=1), data.valid.data
    before = run.predict(graphs)
    graphs.edge_attr = ~graphs.edge_attr
    assert len(before) == 20 and not run.predict(graphs).equals(before)


@pytest.mark.parametrize("source", ["tables", "molecules", "pyg", "dataset", "prepared", "module"])
def test_fit_gets_the_score_that_tune_found(source, communities):
    pytest.importorskip("optuna")
    pytest.importorskip("rdkit")
    graph = communities.train.data
    if source == "prepared":
        splits = {name: split.index for name, split in communities.splits.items()}
        fastdiff.Graph(graph).save("g.safetensors", x=graph.x, y=graph.y, **splits)
    data, options = {
        "tables": (customers(60), {"target": "churn"}),
        "molecules": ([], {"molecules": assay(), "target": "logS"}),
        "pyg": ([graph], {}),
        "dataset": ([communities], {}),
        "prepared": (["g.safetensors"], {}),
        "module": ([communities], {"model": gcn}),
    }[source]
    options |= {"epochs": 3, "seed": 100, "baselines": False}
    tuned = fastdiff.tune(*data, trials=3, quiet=True, device="cpu", **options)
    assert len({trial.changes["lr"] for trial in tuned.trials}) == 3
    metrics = fit(*data, preset=tuned.preset, **options).metrics
    assert metrics["valid"][metrics["selection_metric"]]["mean"] == pytest.approx(tuned.best.score)


def test_the_command_tunes_on_tables_and_other_tables_start_a_new_search(capsys):
    pytest.importorskip("optuna")
    command = "tune --nodes n.csv --edges e.csv --target churn --trials 2 --epochs 2"
    for seed, done in ((0, 0), (0, 2), (1, 0)):
        write_customers(40, seed)
        assert main(command.split()) == 0
        assert f"{done} of 2 trials done" in capsys.readouterr().out


@pytest.mark.parametrize("data", [["cora"], ["absent.csv", "absent.csv"]])
@pytest.mark.parametrize("line", ["dropout = 7", 'norm = "banana"', "heads = 1.5", "lr = 0"])
def test_a_bad_preset_is_refused_before_any_data_is_read(data, line):
    Path("bad.toml").write_text(f"format = 1\n[adit-series]\n{line}")
    with pytest.raises(ValueError, match=f"{line.split()[0]} must be"):
        fit(*data, model="adit-series", preset="bad.toml")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runs": 0}, "`runs=` must be at least 1, got 0"),
        ({"batch_nodes": "many"}, "`batch_nodes=` must be a whole number, got 'many'"),
        ({"overwrite": True}, "overwrite=True needs `out=`"),
        ({"time_column": "day"}, "`time_column=` is for your own tables"),
    ],
)
def test_an_error_names_the_keyword(options, message):
    with pytest.raises(ValueError, match=message):
        fit("cora", **options)


@pytest.mark.parametrize(
    ("flags", "keywords"),
    [
        ("pass --task link, or --skip-invalid", "pass task='link', or skip_invalid=True"),
        ("--features '*,NAME' keeps one", "features='*,NAME' keeps one"),
        ("--missing=NA if so, and else --missing=", "missing='NA' if so, and else missing=''"),
        ("--set batch_size=20 or --batch-nodes 9", "settings={'batch_size': 20} or batch_nodes=9"),
        ("the id a--out, --frobnicate", "the id a--out, --frobnicate"),
    ],
)
def test_advice_becomes_python(flags, keywords):
    assert in_callers_words(flags) == keywords


@pytest.mark.slow
def test_a_notebook_shows_a_bar_the_scores_and_the_curves():
    nbclient, cells = pytest.importorskip("nbclient"), pytest.importorskip("nbformat").v4
    code = "import fastdiff\nfastdiff.fit('synthetic-block', model='mlp', epochs=3, out='run')"
    notebook = nbclient.execute(cells.new_notebook(cells=[cells.new_code_cell(code)]))
    shown = [each["data"]["text/html"] for each in notebook.cells[0].outputs if "data" in each]
    assert '<progress value="3" max="3">' in shown[0]
    assert f"{fastdiff.load('run').metrics['test']['rmse']['mean']:.4f}" in shown[-1]
    assert "data:image/png;base64,iVBOR" in shown[-1]


def test_the_example_compares_a_module_with_the_papers_models(tmp_path, monkeypatch, capsys):
    pytest.importorskip("rdkit")
    (tmp_path / "data").mkdir()
    write_tiny_data(tmp_path / "data", monkeypatch)
    example = runpy.run_path(str(ROOT / "examples" / "own_model.py"))
    example["main"]({"bace": "roc_auc", "dppin-edge": "rmse"}, runs=2, epochs=1, quiet=True)
    rows = capsys.readouterr().out.splitlines()[1:]
    assert [(row.split()[0], row.count("±")) for row in rows] == [
        (model, 2) for model in ("mine", "ADiT", "HiD-Net")
    ]
