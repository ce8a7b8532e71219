"""Presets: a TOML file per data set, with a table of settings per model.

A setting is a keyword of the data set's loader, of the model's constructor or of `Schedule`.
"""

import inspect
import math
import tomllib
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from torch.nn import Module

from fastdiff.data import DATASETS, Dataset, load_dataset
from fastdiff.models._registry import MODELS
from fastdiff.training import Schedule

FORMAT = 1
_EXPECTED = {bool: "true or false", int: "a whole number", float: "a finite number", str: "a name"}


@dataclass(frozen=True)
class Settings:
    """Everything that defines an experiment, defaults included."""

    dataset: str
    options: dict[str, Any]  # of the data set
    model: str
    arguments: dict[str, Any]  # of the model
    schedule: Schedule

    def load_dataset(self, data_dir: Path | None = None) -> Dataset:
        return load_dataset(self.dataset, data_dir, **self.options)

    def build_model(self, in_channels: int, out_channels: int) -> Module:
        build = MODELS[self.model].build
        return build(in_channels=in_channels, out_channels=out_channels, **self.arguments)


def load_preset(
    dataset: str, model: str | None = None, changes: Mapping[str, Any] | None = None
) -> Settings:
    """The shipped settings of a model (by default the data set's own), with `changes` applied."""
    _require_known("data set", dataset, DATASETS)
    preset = _read_preset(dataset)
    model = preset["default_model"] if model is None else model
    _require_known("model", model, MODELS)

    options = _defaults(DATASETS[dataset].load)
    arguments = {"hidden_channels": 64} | _defaults(MODELS[model].build, MODELS[model].unused)
    schedule = _defaults(Schedule)
    owners = {key: group for group in (arguments, schedule, options) for key in group}
    for key, value in {**preset["shared"], **preset[model], **(changes or {})}.items():
        _require_known(f"{model} setting on {dataset}", key, owners)
        owners[key][key] = _convert(key, value, type(owners[key][key]))
    if arguments["hidden_channels"] < 1:
        raise ValueError(f"hidden_channels must be positive, got {arguments['hidden_channels']}")
    return Settings(dataset, options, model, arguments, Schedule(**schedule))


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Split each `key=value`. The values stay text until `load_preset` knows their types."""
    changes = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise ValueError(f"--set expects key=value, got {assignment!r}")
        changes[key.strip().replace("-", "_")] = value.strip()
    return changes


def _read_preset(dataset: str) -> dict[str, Any]:
    name = "synthetic" if dataset.startswith("synthetic-") else dataset
    path = files(__package__) / "presets" / f"{name}.toml"
    preset = tomllib.loads(path.read_text("utf-8"))
    if preset["format"] != FORMAT:
        raise ValueError(f"{path} has preset format {preset['format']}, expected {FORMAT}")
    return preset


def _defaults(function: Callable[..., Any], unused: Collection[str] = ()) -> dict[str, Any]:
    """The keywords of `function` whose default is a plain value."""
    return {
        name: parameter.default
        for name, parameter in inspect.signature(function).parameters.items()
        if type(parameter.default) in _EXPECTED and name not in unused
    }


def _convert(key: str, value: Any, kind: type) -> Any:
    """`value`, or the text of one, as a `kind`. Nothing is rounded."""
    text = str(value)
    try:
        converted = {"true": True, "false": False}[text.lower()] if kind is bool else kind(text)
        if kind is float and not math.isfinite(converted):
            raise ValueError(text)
    except (KeyError, ValueError):
        raise ValueError(f"{key} must be {_EXPECTED[kind]}, got {value!r}") from None
    return converted


def _require_known(what: str, name: str, known: Collection[str]) -> None:
    if name not in known:
        raise ValueError(f"{name!r} is not a known {what}; choose from {', '.join(known)}")
