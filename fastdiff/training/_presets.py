"""Finding and reading presets: a TOML file per data set, with a table of settings per model."""

import tomllib
from pathlib import Path
from typing import Any

from fastdiff._options import require_known
from fastdiff.datasets import DATASETS
from fastdiff.models import CUSTOM, MODELS

FORMAT = 1
DEFAULT = "default"
PRESETS = {
    DEFAULT: "tuned on validation scores, and sized for a CPU",
    "paper": "the papers' own, larger settings",
    "best": "searched for the highest validation score, with what the papers lack",
}
_FOLDER = Path(__file__).with_name("presets")


def find_preset(dataset: str, preset: str | Path = DEFAULT) -> Path:
    """The file of a named preset, or `preset` itself. `synthetic-block` may use synthetic.toml.

    `dataset` is a data set's name, or one such as "tables/node".
    """
    if preset not in (names := PRESETS if dataset in DATASETS else [DEFAULT]):
        if not Path(preset).is_file():
            raise ValueError(f"preset {preset} is neither a file nor one of {', '.join(names)}")
        return Path(preset)
    folder = _FOLDER if preset == DEFAULT else _FOLDER / preset
    for name in (dataset, dataset.rpartition("-")[0]):
        if (path := folder / f"{name}.toml").is_file():
            return path
    raise ValueError(f"{dataset} has no preset named {preset}")


def read_preset(path: Path) -> dict[str, Any]:
    try:
        content = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} is not a TOML file: {error}") from None
    if content.get("format") != FORMAT:
        raise ValueError(
            f"{path} must start with `format = {FORMAT}`; its format is {content.get('format')!r}"
        )
    for key, value in content.items():
        if key in ("format", "default_model"):
            continue
        if not isinstance(value, dict):
            raise ValueError(f"{path}: {key} must stand under [shared] or under a model's name")
        require_known(f"table of {path}", key, ["shared", "search", *MODELS, CUSTOM])
    return content
