"""Evaluating, embedding and explaining, as a user does it."""

import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

import fastdiff
from fastdiff.cli import main
from fastdiff.tables import TrainingMolecules, _explanation, _top_links
from tests.docs import miniature
from tests.tables.samples import QUICK, assay, communities, customers, ids, write_customers
from tests.training.samples import make_dataset

STORED = Path(__file__).with_name("format_1")


@pytest.fixture(scope="module")
def assay_run(tmp_path_factory):
    pytest.importorskip("rdkit")
    out = tmp_path_factory.mktemp("assay")
    options = {"target": ["logS", "active"], "split": "random", "settings": {"batch_size": 16}}
    return fastdiff.fit(
        molecules=assay(), out=out, epochs=25, model="adit-series", **options, **QUICK
    )


@pytest.fixture(scope="module")
def friends():
    return communities(120, 0.5, 0.005, count=6)[1]


@pytest.fixture(scope="module")
def link_run(friends, tmp_path_factory):
    out = tmp_path_factory.mktemp("links")
    return fastdiff.fit(edges=friends, task="link", out=out, epochs=6, **QUICK)


def test_evaluate_scores_what_predict_writes(churn_run):
    nodes, edges = customers(150, seed=1)
    nodes.loc[:19, "churn"] = None
    scores, frame = churn_run.evaluate(nodes, edges), churn_run.predict(nodes, edges)[20:]
    truth, said, chances = frame["churn"] == "yes", frame["churn_pred"] == "yes", "churn_prob_yes"
    expected = {
        "roc_auc": metrics.roc_auc_score(truth, frame[chances]),
        "pr_auc": metrics.average_precision_score(truth, frame[chances]),
        "accuracy": metrics.accuracy_score(truth, said),
        "macro_f1": metrics.f1_score(truth, said, average="macro"),
        "precision": metrics.precision_score(truth, said),
        "recall": metrics.recall_score(truth, said),
    }
    assert scores == pytest.approx(expected, abs=1e-3)
    with pytest.raises(ValueError, match="no column 'churn'"):
        churn_run.evaluate(nodes.drop(columns="churn"), edges)
    with pytest.raises(ValueError, match="no valid row with a label"):
        churn_run.evaluate(nodes.assign(churn=""), edges)


def test_the_commands_run_and_the_test_part_has_the_score_of_training(churn_run, capsys):
    write_customers()
    given = [str(churn_run.path), "--nodes", "n.csv", "--edges", "e.csv"]
    assert main(["evaluate", *given]) == 0
    assert "140 of them have the id of a training row" in capsys.readouterr().out
    assert main(["evaluate", *given, "--part", "test", "--out", "s.json"]) == 0
    scores = json.loads(Path("s.json").read_text())
    for name in ("roc_auc", "pr_auc", "accuracy"):
        assert scores[name] == pytest.approx(churn_run.metrics["test"][name]["ensemble"])
    assert main(["embed", *given, "--out", "z.csv"]) == 0
    assert len(pd.read_csv("z.csv")) == 200
    assert main(["explain", *given, "--of", "u3", "--top", "1", "--out", "why.csv"]) == 0
    assert pd.read_csv("why.csv")["kind"].tolist() == ["feature", "neighbour"]
    capsys.readouterr()
    for wrong, message in [
        (["evaluate", "--out", str(churn_run.path / "metrics.json")], "is a file of the run"),
        (["predict", "--out", "p.csv", "--interval", "0.9"], "--interval is for regression"),
        (["predict", "--out", "p.csv", "--interval", "90"], "must be less than 1"),
        (["predict", "--out", "p.csv", "--top", "3"], "--task link"),
        (["explain", "--out", "p.csv", "--of", "nobody"], "'nobody', which n.csv lacks"),
    ]:
        assert main([wrong[0], *given, *wrong[1:]]) == 1
        assert message in capsys.readouterr().err


def test_a_rare_class_is_found_and_the_metric_selects():
    nodes, edges = customers(600)
    noise = np.random.default_rng(0).normal(size=600)
    nodes["fraud"] = (nodes["usage"] + 22 * noise > 88).astype(int)
    options = {"target": "fraud", "ignore": "churn", "epochs": 15, "model": "mlp"} | QUICK
    run = fastdiff.fit(nodes, edges, metric="pr_auc", **options)
    assert run.metrics["selection_metric"] == "pr_auc"
    best = run.history["valid_score"].max()
    assert run.metrics["valid"]["pr_auc"]["mean"] == pytest.approx(best)
    frame = run.predict(nodes, edges)
    assert frame["fraud_prob_1"].mean() == pytest.approx(nodes["fraud"].mean(), abs=0.04)
    assert run.evaluate(nodes, edges)["recall"] > 0.3 > (frame["fraud_prob_1"] > 0.5).mean() * 10
    with pytest.raises(ValueError, match="'rmse' is not a known metric"):
        fastdiff.fit(nodes, edges, metric="rmse", **options)


def test_intervals_cover_new_rows():
    def sample(seed):
        nodes, edges = customers(1000, seed)
        noise = np.random.default_rng(seed).standard_t(3, 1000)
        return nodes.assign(spend=nodes["usage"] / 5 + noise), edges

    run = fastdiff.fit(*sample(0), target="spend", epochs=10, model="mlp", **QUICK)
    frame = run.predict(*sample(1), interval=0.9)
    covered = frame["spend"].between(frame["spend_low"], frame["spend_high"]).mean()
    assert 0.85 < covered < 0.95
    assert run.evaluate(*sample(1), interval=0.9)["coverage"] == pytest.approx(covered)


@pytest.mark.slow
def test_intervals_widen_on_a_graph_whose_labels_the_blend_does_not_know():
    def sample(seed):
        """Rings of ten nodes share a value, which only a known label can tell."""
        random, rows = np.random.default_rng(seed), np.arange(1000)
        value = random.normal(size=100).repeat(10) + random.normal(size=1000) / 10
        names = np.array(ids(rows + 1000 * seed))
        edges = pd.DataFrame({"source": names, "dest": names[rows // 10 * 10 + (rows + 1) % 10]})
        return pd.DataFrame({"id": names, "noise": random.normal(size=1000), "y": value}), edges

    run = fastdiff.fit(*sample(0), target="y", epochs=3, **QUICK)
    known, new = (run.predict(*sample(seed), interval=0.9) for seed in (0, 1))
    assert (new["y_high"] - new["y_low"])[0] > 2 * (known["y_high"] - known["y_low"])[0]
    assert new["y"].between(new["y_low"], new["y_high"]).mean() > 0.8
    why = run.explain(*sample(0), of="u5", top=1)
    assert why["prediction"][0] == known["y_pred"][5] and "whole blend" in why.attrs["report"]

    both = [
        pd.concat(tables, ignore_index=True) for tables in zip(sample(0), sample(1), strict=True)
    ]
    beside, columns = run.predict(*both, interval=0.9), ["y_pred", "y_low", "y_high"]
    np.testing.assert_allclose(beside[columns], pd.concat([known, new])[columns], atol=1e-4)
    covered = beside["y"].between(beside["y_low"], beside["y_high"]).mean()
    assert run.evaluate(*both, interval=0.9)["coverage"] == pytest.approx(covered, abs=1e-3)
    assert run.explain(*both, of="u1005", top=1)["prediction"][0] == beside["y_pred"][1005]


def test_rows_unlike_the_training_data_are_marked(churn_run):
    nodes, edges = customers(200, seed=1)
    assert churn_run.predict(nodes, edges)["in_domain"].mean() > 0.95
    nodes.loc[0, "usage"], nodes.loc[1, "plan"], nodes.loc[3, "id"] = 120, "platinum", ""
    hub = pd.DataFrame({"source": "u2", "dest": ids(range(100, 200))})
    marks = churn_run.predict(nodes, pd.concat([edges, hub]))["in_domain"]
    assert not marks[:3].any() and marks[3] is pd.NA and marks[4:].mean() > 0.95


def test_a_combination_of_usual_values_can_be_unusual():
    nodes, edges = customers(300)
    nodes["bill"] = 2 * nodes["usage"] + np.random.default_rng(0).normal(size=300)
    run = fastdiff.fit(nodes, edges, target="churn", epochs=1, model="mlp", **QUICK)
    nodes.loc[:1, ["usage", "bill"]] = [[65, 130], [65, 90]]
    assert run.predict(nodes, edges)["in_domain"][:2].tolist() == [True, False]


@pytest.mark.parametrize("density", [0.02, 0.4])
def test_the_nearest_fingerprint_is_that_of_a_plain_search(density):
    random = np.random.default_rng(0)
    known, new = (random.random((n, 2048)) < density * random.random((n, 1)) for n in (70, 30))
    known[:, 0] = True
    new[:3] = known[known.sum(1).argsort()[-3:]]
    library = TrainingMolecules.from_bytes(TrainingMolecules.of(ids(range(70)), known).to_bytes())
    names, similarities = library.nearest(new)
    expected = 1 - metrics.pairwise_distances(new, known, metric="jaccard")
    np.testing.assert_allclose(similarities, expected.max(1))
    np.testing.assert_allclose(expected[range(30), [int(n[1:]) for n in names]], expected.max(1))


def test_a_molecule_gets_its_nearest_training_molecule(assay_run):
    from rdkit import Chem, DataStructs
    from rdkit.Chem import rdFingerprintGenerator

    split = pd.read_csv(assay_run.path / "split.csv")
    trained = split["structure"][split["split"] == "train"].tolist()
    new = [trained[0], "OCCCCCc1ccccc1", "FC(F)(F)S(=O)(=O)N(Br)P", "oops"]
    frame = assay_run.predict(molecules=pd.DataFrame({"structure": new}), interval=0.8)
    widths = frame["logS_high"] - frame["logS_low"]
    assert widths[2] > 2 * widths[0]
    assert frame["in_domain"].tolist() == [True, True, False, pd.NA]
    assert frame["nearest_smiles"][0] == Chem.CanonSmiles(trained[0])
    morgan = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048).GetFingerprint
    first, *others = (morgan(Chem.MolFromSmiles(smiles)) for smiles in [new[1], *trained])
    best = max(DataStructs.BulkTanimotoSimilarity(first, others))
    assert frame["nearest_similarity"][1] == pytest.approx(best, abs=1e-4)


def test_a_run_predicts_without_the_files_that_hold_molecules(assay_run):
    shutil.copytree(assay_run.path, "run")
    for name in ("training-molecules.parquet", "split.csv"):
        Path("run", name).unlink()
    assert not any(b"c1ccncc1" in path.read_bytes() for path in Path("run").iterdir())
    frame = fastdiff.load("run").predict(molecules=assay(), interval=0.8)
    assert frame["logS"].between(frame["logS_low"], frame["logS_high"]).mean() > 0.7
    assert frame["logS_pred"].equals(assay_run.predict(molecules=assay())["logS_pred"])
    assert "in_domain" not in frame and "parquet is gone" in frame.attrs["report"]


def test_a_run_of_format_1_says_what_it_cannot_give():
    run, tables = fastdiff.load(STORED / "graph"), (STORED / "graph.csv", STORED / "edges.csv")
    frame = run.predict(*tables)
    assert "in_domain" not in frame and "trained with fastdiff 0.1.0" in frame.attrs["report"]
    accuracy = (frame["churn_pred"] == frame["churn"]).mean()
    assert run.evaluate(*tables)["accuracy"] == pytest.approx(accuracy)
    assert len(run.embed(*tables)) == len(frame) and len(run.explain(*tables))
    with pytest.raises(ValueError, match=r"`interval=` needs a calibrated run.*train it again"):
        run.predict(*tables, interval=0.9)


@pytest.mark.slow(keep=2)
@pytest.mark.parametrize("model", ["adit-series", "hidnet", "gcn", "sgc", "gat"])
def test_embeddings_carry_what_the_graph_adds(model):
    nodes, edges = customers()
    run = fastdiff.fit(nodes, edges, target="churn", model=model, epochs=25, **QUICK)
    frame = run.embed(nodes[::-1], edges)
    assert frame["id"].tolist() == nodes["id"].tolist()[::-1]
    z, y = frame.filter(like="embedding_").sort_index(), nodes["churn"]
    assert z.shape[1] > 2 or model == "sgc"
    assert LogisticRegression(C=100, max_iter=2000).fit(z, y).score(z, y) > 0.85


def test_molecules_and_the_nodes_of_links_are_embedded(assay_run, link_run, friends):
    frame = assay_run.embed(molecules=pd.DataFrame({"smiles": ["CCO", "oops", "OCC", "CCN"]}))
    z = frame.filter(like="embedding_").to_numpy()
    assert np.allclose(z[0], z[2]) and np.isnan(z[1]).all() and not np.allclose(z[0], z[3])
    frame = link_run.embed(edges=friends)
    assert set(frame["id"]) == set(friends.stack()) and frame.notna().all(axis=None)


def test_an_effect_is_what_predict_changes_by(churn_run):
    nodes, edges = customers(80, seed=1)
    why = churn_run.explain(nodes, edges, of="u5", top=2)
    (column,), (whole,) = why["explains"].unique(), why["prediction"].unique()
    assert whole == churn_run.predict(nodes, edges)[column][5] > 0.5
    (_, usage), (_, neighbour) = why.drop_duplicates("kind").iterrows()
    assert (usage["name"], usage["value"]) == ("usage", str(nodes["usage"][5]))
    typical = nodes.assign(usage=customers()[0]["usage"].median())
    without = churn_run.predict(typical, edges)[column][5]
    assert usage["effect"] == pytest.approx(whole - without, abs=1e-5)
    kept = edges[~edges.isin(["u5", neighbour["name"]]).all(axis=1)]
    without = churn_run.predict(nodes, kept)[column][5]
    assert neighbour["effect"] == pytest.approx(whole - without, abs=1e-5)
    every = churn_run.explain(nodes, edges)
    assert set(every["kind"]) == {"feature"} and "name some with `of=`" in every.attrs["report"]


def test_halving_finds_the_strongest_of_many_in_few_tries():
    weights, tries = np.random.default_rng(0).normal(size=3000) / 100, []
    weights[[7, 1500, 2999]] = 5, -4, 3

    def effects(group):
        tries.append(group)
        return weights[group].sum(keepdims=True)

    assert set(_explanation._strongest(3000, effects, 3)) > {7, 1500, 2999} and len(tries) < 150


def test_the_atom_behind_a_class_is_named_as_the_user_wrote_it(assay_run):
    molecules = pd.DataFrame({"structure": ["[Na+].c1ccccc1CCCC[O-]", "oops", "C"]})
    why = assay_run.explain(molecules=molecules)
    first = why[why["explains"] == "active_prob_1"].iloc[0]
    assert (first["name"], first["value"]) == ("O11", "c1ccc(CCCC[OH:1])cc1")
    without = assay_run.predict(molecules=pd.DataFrame({"smiles": ["CCCCc1ccccc1"]}))
    expected = first["prediction"] - without["active_prob_1"][0]
    assert first["effect"] == pytest.approx(expected, abs=1e-5)


def test_an_empty_table_has_nothing_to_evaluate(assay_run):
    with pytest.raises(ValueError, match="no valid row with a label"):
        assay_run.evaluate(molecules=assay()[:0])


def test_a_molecule_keeps_its_part_in_any_spelling(assay_run, capsys):
    from rdkit.Chem import CanonSmiles

    given = assay()
    respelled = given.assign(structure=given["structure"].map(CanonSmiles) + ".[Na+]")
    respelled.loc[len(given)] = ["oops", -400.0, 1]
    expected = assay_run.evaluate(molecules=given, part="test")
    assert assay_run.evaluate(molecules=respelled, part="test") == pytest.approx(expected)
    assay_run.evaluate(molecules=respelled)
    trained = (pd.read_csv(assay_run.path / "split.csv")["split"] == "train").sum()
    assert f"{trained} of them have the structure of a training row" in capsys.readouterr().out


def test_whole_graphs_and_edges_are_scored_embedded_and_explained():
    random, rows = np.random.default_rng(0), np.arange(120)
    nodes = pd.DataFrame({"id": rows, "g": rows // 4, "size": random.normal(size=120)})
    nodes["total"] = nodes.groupby("g")["size"].transform("sum") + random.normal(size=30).repeat(4)
    edges = pd.DataFrame({"source": rows, "dest": rows // 4 * 4})[rows % 4 > 0]
    run = fastdiff.fit(nodes, edges, target="total", graph="g", epochs=3, model="gcn", **QUICK)
    expected = run.metrics["test"]["rmse"]["mean"]
    assert run.evaluate(nodes, edges, part="test")["rmse"] == pytest.approx(expected, abs=1e-4)
    assert run.embed(nodes, edges)["g"].tolist() == [*range(30)]
    why = run.explain(nodes, edges, of=2)
    assert set(why["name"]) == {"size", "2/8", "2/9", "2/10", "2/11"}

    nodes, edges = nodes[["id", "size"]], edges.assign(cost=random.normal(size=90))
    edges["fee"] = edges["cost"] + random.normal(size=90)
    run = fastdiff.fit(nodes, edges, target="fee", epochs=3, model="gcn", **QUICK)
    expected = run.metrics["test"]["rmse"]["mean"]
    assert run.evaluate(nodes, edges, part="test")["rmse"] == pytest.approx(expected, abs=1e-4)
    turned = edges.assign(source=edges["dest"].map("{}.0".format), dest=edges["source"])
    assert run.evaluate(nodes, turned, part="test")["rmse"] == pytest.approx(expected, abs=1e-3)
    assert len(run.embed(nodes, edges)) == 120
    assert set(run.explain(nodes, edges, of=1)["name"]) <= {"size", "cost", "2", "3"}
    assert not run.predict(nodes, edges.assign(cost=99))["in_domain"].any()


def test_the_top_links_are_those_of_scoring_all_pairs(link_run, friends, monkeypatch):
    monkeypatch.setattr(_top_links, "_PAIRS_AT_ONCE", 50)
    top = link_run.predict(edges=friends, top=4, of=["u7", "u90"])
    assert top["rank"].tolist() == [1, 2, 3, 4] * 2
    for node in ("u7", "u90"):
        linked = set(friends[friends.isin([node]).any(axis=1)].stack())
        pairs = pd.DataFrame({"source": node, "dest": sorted(set(friends.stack()) - linked)})
        best = link_run.predict(edges=friends, pairs=pairs).nlargest(4, "link_prob_1")
        own = top[top["source"] == node]
        assert own["dest"].tolist() == best["dest"].tolist()
        np.testing.assert_allclose(own["link_prob_1"], best["link_prob_1"], atol=1e-5)


def test_users_are_offered_items_and_items_users():
    random = np.random.default_rng(0)
    edges = pd.DataFrame(
        {"user": random.integers(60, size=400), "item": random.integers(30, size=400)}
    )
    edges["item"] += 20
    run = fastdiff.fit(edges=edges, task="link", epochs=1, model="gcn", **QUICK)
    top = run.predict(edges=edges, top=100, of=25)
    assert set(top["user"]) == {25}
    assert set(top["item"]) == set(edges["item"]) - set(edges["item"][edges["user"] == 25])
    assert set(run.predict(edges=edges, top=3, of="item:25")["item"]) == {25}
    assert len(run.predict(edges=edges, top=2)) == 2 * edges["user"].nunique()
    assert run.embed(edges=edges).query("id == 25")["kind"].tolist() == ["item", "user"]
    assert run.explain(edges=edges, pairs=edges[:1])["name"].str.match("user:|item:").all()


def test_link_probabilities_follow_the_share_of_links(friends):
    hidden = friends.sample(frac=0.15, random_state=0)
    edges = friends.drop(hidden.index)
    run = fastdiff.fit(edges=edges, task="link", epochs=6, model="adit-series", **QUICK)
    first, second = np.triu_indices(120, 1)
    pairs = pd.DataFrame({"source": ids(first), "dest": ids(second)})
    index = pd.MultiIndex.from_frame(pairs)
    pairs["link"] = index.isin(pd.MultiIndex.from_frame(hidden)).astype(int)
    pairs = pairs[~index.isin(pd.MultiIndex.from_frame(edges))]
    share = pairs["link"].mean()
    chances = run.predict(edges=edges, pairs=pairs, link_share=share)["link_prob_1"]
    assert share / 2 < chances.mean() < 2 * share
    auc = metrics.roc_auc_score(pairs["link"], chances)
    assert run.evaluate(edges=edges, pairs=pairs)["roc_auc"] == pytest.approx(auc, abs=1e-3)
    assert run.evaluate(edges=edges, pairs=hidden)["roc_auc"] == pytest.approx(auc, abs=0.05)
    assert set(run.explain(edges=edges, pairs=hidden[:1])["kind"]) == {"neighbour"}


def test_the_commands_take_a_named_data_sets_run(capsys):
    assert miniature.run(["train", "cora", "--model", "gcn", "--out", "run"]) == 0
    with pytest.MonkeyPatch.context() as patch:
        miniature.shrink(patch)
        assert main(["predict", "run", "--out", "p.csv"]) == 0
        assert main(["embed", "run", "cora", "--out", "z.csv"]) == 0
        assert main(["evaluate", "run", "--out", "s.json"]) == 0
        assert main(["explain", "run", "--out", "w.csv"]) == 1
        assert main(["predict", "run", "--nodes", "p.csv", "--out", "q.csv"]) == 1
    assert "so it knows no columns" in capsys.readouterr().err
    test = pd.read_csv("p.csv").query("split == 'test'")
    accuracy = fastdiff.load("run").metrics["test"]["accuracy"]["mean"]
    assert (test["y_pred"] == test["id"] % 3).mean() == pytest.approx(accuracy)
    assert json.loads(Path("s.json").read_text())["accuracy"] == pytest.approx(accuracy)
    assert test["in_domain"].mean() > 0.8 and len(pd.read_csv("z.csv")) == 60
    assert "Confusion matrix" in Page(Path("run")).text


@pytest.mark.parametrize("task", ["node-multilabel", "edge-regression", "graph-binary"])
def test_a_run_on_a_dataset_evaluates_to_its_scores_and_embeds(task):
    data = make_dataset(task)
    run = fastdiff.fit(data, model="gcn", epochs=3, **QUICK)
    metric, test = run.metrics["selection_metric"], data.tests["test"]
    expected = pytest.approx(run.metrics["test"][metric]["mean"], abs=1e-4)
    assert run.evaluate(data)[metric] == expected and run.evaluate(test)[metric] == expected
    assert len(run.embed(test)) == len(test.data.x if data.level == "edge" else test.y)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed((path / "report.html").read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data + "\n"


def test_the_report_compares_and_plots(churn_run, assay_run):
    text = Page(churn_run.path).text
    score = churn_run.metrics["baselines"]["gcn"]["test"]["roc_auc"]["ensemble"]
    assert f"\ngcn\n{score:.4f}\n" in text
    assert all(title in text for title in ("Confusion matrix", "ROC curve", "Learning curves"))
    assert "Parity plot" in Page(assay_run.path).text


def test_the_report_runs_and_loads_nothing_of_a_users_text():
    nodes, edges = customers(60)
    name, label = "<script>1</script>", '"><img src=x onerror=1>'
    nodes = nodes.replace("yes", label).rename(columns={"churn": name, "usage": "<iframe>{0}"})
    nodes["<video>"] = nodes["plan"].sample(frac=1, random_state=0).to_numpy()
    page = Page(
        fastdiff.fit(nodes, edges, target=[name, "<video>"], epochs=1, model="gcn", **QUICK).path
    )
    assert name in page.text and label in page.text and "<iframe>{0}" in page.text
    assert not page.tags & {"script", "img", "iframe", "video", "link"}
    assert not page.attributes & {"src", "href", "onerror"}
