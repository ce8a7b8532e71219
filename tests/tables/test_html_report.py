"""The report.html of a run."""

import fastdiff
from tests.tables.page import Page
from tests.tables.samples import QUICK, customers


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
