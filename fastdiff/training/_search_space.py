"""Search spaces: for each setting a list of choices, a range, or one minus another setting."""

import math
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fastdiff._extras import require
from fastdiff._options import require_known
from fastdiff.models import CUSTOM, MODELS
from fastdiff.training._presets import read_preset
from fastdiff.training._settings import Settings, applicable

_DEFAULTS = Path(__file__).with_name("search.toml")


class SearchSpace:
    """The default space of a model under the preset's own, without the `pinned` settings."""

    def __init__(self, settings: Settings, pinned: Mapping[str, Any]) -> None:
        path = settings.preset
        entries: dict[str, Any] = {}
        for tables in (tomllib.loads(_DEFAULTS.read_text("utf-8")), _own_tables(path)):
            entries |= applicable(tables.get("shared", {}), settings.values)
            entries |= tables.get(settings.model, {})

        self._settings = settings
        self.distributions: dict[str, Any] = {}
        self.complements: dict[str, str] = {}
        for key, entry in entries.items():
            require_known(f"{settings.model} setting to search", key, settings.values)
            if key in settings.options:
                raise ValueError(f"{path}: {key} changes the data, so it cannot be searched")
            if key in pinned:
                continue
            if isinstance(entry, dict) and "one_minus" in entry:
                numbers = [name for name, value in settings.values.items() if type(value) is float]
                require_known("setting for one_minus", entry["one_minus"], numbers)
                self.complements[key] = entry["one_minus"]
            elif isinstance(entry, dict) and isinstance(settings.values[key], str | bool):
                raise ValueError(f"{path}: {key} is no number, so it needs a list of choices")
            else:
                self.distributions[key] = _distribution(key, entry, settings.values[key], path)

    def changes(self, drawn: Mapping[str, Any]) -> dict[str, Any]:
        """A draw from `distributions` as settings, rounded to what a person would write."""
        changes = {key: _tidy(value) for key, value in drawn.items()}
        values = self._settings.values | changes
        return changes | {key: round(1 - values[of], 9) for key, of in self.complements.items()}


def _own_tables(path: Path) -> dict[str, Any]:
    tables = read_preset(path).get("search", {})
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise ValueError(f"{path}: {name} must stand under [search.shared] or [search.MODEL]")
        require_known(f"search table of {path}", name, ["shared", *MODELS, CUSTOM])
    return tables


def _distribution(key: str, entry: Any, value: Any, path: Path) -> Any:
    kinds = require("optuna.distributions")
    try:
        if isinstance(entry, list):
            return kinds.CategoricalDistribution(entry)
        if not all(math.isfinite(entry[end]) for end in ("low", "high")):
            raise ValueError("its ends must be finite")
        if isinstance(value, float):
            return kinds.FloatDistribution(**entry)
        if any(entry.get(part, 1) % 1 for part in ("low", "high", "step")):
            raise ValueError("it takes whole numbers")
        return kinds.IntDistribution(**entry)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"{path}: the search space of {key} must be a list of choices or a range such as "
            f"{{ low = 0.1, high = 0.5 }}, got {entry!r} ({error})"
        ) from None


def _tidy(value: Any) -> Any:
    return float(f"{round(value, 12):.3g}") + 0.0 if isinstance(value, float) else value
