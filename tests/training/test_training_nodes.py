import pytest

import fastdiff


def test_a_saved_run_of_grand_plus_plus_reads_its_training_nodes(communities, tmp_path):
    run = fastdiff.fit(communities, model="grand++", epochs=2, out=tmp_path / "run", quiet=True)
    scores = run.evaluate(communities, quiet=True)
    assert scores["accuracy"] == pytest.approx(run.metrics["test"]["accuracy"]["mean"])
    assert "training_nodes" not in communities.train.data
    with_them, without = (
        run.predict(data, quiet=True) for data in (communities, communities.valid)
    )
    with_them = with_them[with_them["split"] == "valid"]
    assert with_them["y_prob_0"].tolist() != without["y_prob_0"].tolist()
