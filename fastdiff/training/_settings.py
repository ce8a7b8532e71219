"""The settings of an experiment, from a preset and the user's changes.

A setting is a keyword of the data set's loader, of the model's constructor or of `Schedule`.
"""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, make_dataclass, replace
from functools import cache
from inspect import Parameter
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, get_args

import torch
from pydantic import BeforeValidator, FiniteFloat
from torch.nn import Module

from fastdiff import datasets
from fastdiff._options import names_of, require_known, validated
from fastdiff.datasets import DATASETS, Dataset, describe_prepared, is_prepared
from fastdiff.models import CUSTOM, MODELS, ModelEntry, assemble, custom_entry, task_settings
from fastdiff.training._presets import DEFAULT, find_preset, read_preset
from fastdiff.training._schedule import Schedule

Model = str | Module | Callable[..., Module]

_TYPES = {bool: bool, int: int, float: FiniteFloat, str: str}
_WIDTH = Parameter("hidden_channels", Parameter.KEYWORD_ONLY, default=64)
# Stored cells are named by what differs from the defaults of 0.1.0, which were these.
_FIRST_DEFAULTS = {"leak_free": False}
_PRESET_OF_LEVEL = {"node": "tables/node", "edge": "tables/pairs", "graph": "tables/graph"}


@dataclass(frozen=True)
class Settings:
    """Everything that defines an experiment, defaults included."""

    dataset: str
    options: dict[str, Any]  # of the data set
    model: str
    arguments: dict[str, Any]  # of the model
    schedule: Schedule
    entry: ModelEntry = field(compare=False, repr=False)
    defaults: dict[str, Any] = field(compare=False, repr=False)
    preset: Path = field(compare=False)

    def load_dataset(self, data_dir: Path | None = None) -> Dataset:
        options = {} if is_prepared(self.dataset) else self.options
        return datasets.load(self.dataset, data_dir, **options)

    @property
    def source(self) -> dict[str, Any]:
        """All that decides what `load_dataset` gives."""
        return {"dataset": self.dataset} | self.options

    def build_model(self, in_channels: int, out_channels: int, **dimensions: Any) -> Module:
        """The model for a task with these `dimensions`."""
        channels: dict[str, Any] = {"in_channels": in_channels, "out_channels": out_channels}
        return assemble(self.model, self.entry, **channels | dimensions, **self.arguments)

    @property
    def values(self) -> dict[str, Any]:
        return self.arguments | vars(self.schedule) | self.options

    def non_default_values(self) -> dict[str, Any]:
        """These identify an experiment even after its model has gained a setting."""
        defaults = self.defaults | _FIRST_DEFAULTS
        return {key: value for key, value in self.values.items() if value != defaults.get(key)}


def load_preset(
    data: str | Dataset,
    model: Model | None = None,
    changes: Mapping[str, Any] | None = None,
    preset: str | Path = DEFAULT,
) -> Settings:
    """A model's checked settings in a preset (a name or a file), with `changes` applied.

    Later ones win: the defaults in the code, `[shared]`, the model's table, `changes`.
    `data` is a name, a prepared file or loaded data. The last two keep their own settings.
    """
    changes = dict(changes or {})
    if isinstance(data, Dataset):
        name, options, verb = data.name, dict(data.options), "load"
        shipped = data.preset or _PRESET_OF_LEVEL[data.level]
        task = data.level, data.train.data.edge_attr is not None
        # The tables' preset ignores the order of a pair, which only undirected tables allow.
        if shipped == "tables/pairs" and (not data.encoding or data.encoding.directed):
            changes.setdefault("decoder", "mlp")
    else:
        name, verb = data, "prepare"
        shipped, options = describe_prepared(Path(data)) if is_prepared(data) else (data, {})
        require_known("data set", shipped, DATASETS)
        task = DATASETS[shipped].level, DATASETS[shipped].edge_features
    settings = resolve(shipped, *task, model, changes, preset)
    if isinstance(data, str) and not is_prepared(data):
        return settings
    for key in settings.options.keys() & changes.keys():
        done = "loaded" if verb == "load" else "prepared"
        raise ValueError(f"{key} was fixed when {name} was {done}; {verb} it anew")
    return replace(settings, dataset=name, options=options)


def resolve(
    shipped: str,
    level: str,
    edge_features: bool,
    model: Model | None,
    changes: Mapping[str, Any],
    preset: str | Path,
) -> Settings:
    """As `load_preset`, for a task at `level` on the data that has the `shipped` presets."""
    content = read_preset(path := find_preset(shipped, preset))
    if model is None:
        model = content.get("default_model") or read_preset(find_preset(shipped))["default_model"]
    if isinstance(model, str):
        require_known("model", model, MODELS)
    name, entry = (
        (model, MODELS[model]) if isinstance(model, str) else (CUSTOM, custom_entry(model))
    )

    of_assembly, of_model = _plain_keywords(assemble), _of_model(entry)
    groups = [
        of_model | {key: of_assembly[key] for key in task_settings(level, edge_features)},
        _plain_keywords(DATASETS[shipped].load) if shipped in DATASETS else {},
    ]
    defaults = {key: keyword.default for group in groups for key, keyword in group.items()}
    defaults |= vars(Schedule())
    inherited = {**applicable(content.get("shared", {}), defaults)}
    if name not in content and entry.extends:
        inherited |= applicable(content.get(entry.extends, {}), defaults)
    if name == CUSTOM:  # a preset does not override the defaults that its author wrote
        inherited = {k: v for k, v in inherited.items() if k not in _plain_keywords(entry.build)}
    given = {**inherited, **content.get(name, {}), **changes}
    place = shipped if shipped in DATASETS else "your tables"
    for key in given:
        require_known(f"{name} setting on {place}", key, defaults)

    def checked(declared: type) -> Any:
        return validated(declared, {k: given[k] for k in names_of(declared) if k in given})

    arguments, options = (vars(checked(_typed(*map(_declaration, g.values())))) for g in groups)
    if arguments["hidden_channels"] < 1:
        raise ValueError(f"hidden_channels must be positive, got {arguments['hidden_channels']}")
    settings = Settings(shipped, options, name, arguments, checked(Schedule), entry, defaults, path)
    if name != CUSTOM:  # A constructor knows its ranges and choices, and on "meta" takes no memory.
        with torch.device("meta"):
            level = "node" if entry.transductive else level
            settings.build_model(1, 1, level=level, edge_channels=int(edge_features))
    return settings


def applicable(shared: Mapping[str, Any], known: Collection[str]) -> dict[str, Any]:
    """`shared` without the settings that only other models have. A misspelt one stays."""
    if set(known) >= set(shared):
        return dict(shared)
    others = {key for entry in MODELS.values() for key in _of_model(entry)}
    return {key: value for key, value in shared.items() if key in known or key not in others}


def _declaration(keyword: Parameter) -> tuple[str, Any, Any]:
    """A keyword has the type of its default, and takes "none" if it may be None."""
    kind: Any = _TYPES[type(keyword.default)]
    if NoneType in get_args(keyword.annotation):
        kind = Annotated[kind | None, _NONE]
    return keyword.name, kind, keyword.default


_NONE = BeforeValidator(lambda value: None if str(value).lower() == "none" else value)


@cache
def _typed(*declarations: tuple[str, Any, Any]) -> type:
    return make_dataclass("Keywords", declarations)


def _of_model(entry: ModelEntry) -> dict[str, Parameter]:
    return {_WIDTH.name: _WIDTH} | _plain_keywords(entry.build, (*entry.unused, *vars(Schedule())))


def _plain_keywords(
    function: Callable[..., Any], unused: Collection[str] = ()
) -> dict[str, Parameter]:
    return {
        name: keyword
        for name, keyword in inspect.signature(function).parameters.items()
        if type(keyword.default) in _TYPES and name not in unused
    }
