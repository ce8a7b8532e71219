import pytest

from fastdiff.datasets import DATASETS
from fastdiff.models import MODELS
from fastdiff.papers import REPRODUCTIONS, Selection
from fastdiff.papers._layout import cells_of
from fastdiff.training import PRESETS, load_preset
from fastdiff.training._search_space import SearchSpace

IN_BEST = {cell.dataset for cell in cells_of(REPRODUCTIONS["best"].panels(Selection()))}
# Neither paper uses ogbn-products.
WITHOUT = {"default": set(), "paper": {"ogbn-products"}, "best": DATASETS.keys() - IN_BEST}


@pytest.fixture
def load(tmp_path):
    def write_and_load(text, model="hidnet"):
        (tmp_path / "mine.toml").write_text(text, "utf-8")
        return load_preset("cora", model, preset=tmp_path / "mine.toml")

    return write_and_load


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("dataset", DATASETS)
@pytest.mark.slow(keep=8)
def test_every_shipped_preset_has_settings_and_a_search_space_for_every_model(dataset, preset):
    pytest.importorskip("optuna")
    if dataset in WITHOUT[preset]:
        with pytest.raises(ValueError, match=f"has no preset named {preset}"):
            load_preset(dataset, preset=preset)
        return
    for model in MODELS:
        settings = load_preset(dataset, model, preset=preset)
        assert SearchSpace(settings, pinned={}).distributions


def test_a_model_without_a_table_takes_the_shared_settings_that_it_has(load):
    settings = load("\ufeffformat = 1\n[shared]\ngamma = 0.5\nlr = 0.2\ndropout = 0.1", "mlp")
    assert (settings.schedule.lr, settings.arguments["dropout"]) == (0.2, 0.1)
    assert "gamma" not in settings.values


def test_an_extension_without_a_table_has_that_of_the_model_it_extends(load):
    parent = "format = 1\n[hidnet]\nalpha = 0.4\n"
    assert load(parent, "hidnet-learned").arguments["alpha"] == 0.4
    assert load(parent + "[hidnet-learned]\nlr = 0.1", "hidnet-learned").arguments["alpha"] == 0.1
    assert load_preset("ham", "adit-two-hop").arguments["form"] == "ham"


def test_none_is_the_steady_state_and_no_value_for_other_settings(load):
    assert load('format = 1\n[hidnet]\nsteps = "none"').arguments["steps"] is None
    with pytest.raises(ValueError, match="epochs must be a whole number"):
        load('format = 1\n[hidnet]\nepochs = "none"')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[hidnet]", "format = 1"),
        ("format = 2", "its format is 2"),
        ("format = 1\nlr = 0.1", r"lr must stand under \[shared\]"),
        ("format = 1\n[hid-net]", "'hid-net' is not a known table"),
        ("format = 1\n[shared]\ndropuot = 0.1", "'dropuot' is not a known hidnet setting"),
        ("format = 1\n[hidnet]\ntheta = 1", "'theta' is not a known hidnet setting"),
        ("format = ", "is not a TOML file"),
    ],
)
def test_a_mistake_in_a_preset_is_named(load, text, message):
    with pytest.raises(ValueError, match=message):
        load(text)


def test_an_unknown_preset_lists_the_names():
    with pytest.raises(ValueError, match="neither a file nor one of default, paper"):
        load_preset("cora", preset="papers")


def test_a_range_has_the_type_of_its_setting_however_it_is_written(load, tmp_path):
    kinds = pytest.importorskip("optuna.distributions")
    ranges = "alpha = { low = 0, high = 1, step = 0.1 }\nsteps = { low = 1.0, high = 3.0 }"
    settings = load(f"format = 1\n[search.hidnet]\n{ranges}")
    space = SearchSpace(settings, pinned={}).distributions
    assert space["alpha"] == kinds.FloatDistribution(0, 1, step=0.1)
    assert space["steps"] == kinds.IntDistribution(1, 3)
