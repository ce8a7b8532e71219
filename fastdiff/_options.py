"""What a user may say. Each option is declared here once, as a keyword and as a flag.

The commands import this at their start, so it imports neither torch nor pandas.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args

from annotated_types import Ge, GroupedMetadata, Gt, Le, Lt
from pydantic import AfterValidator, BeforeValidator, TypeAdapter, ValidationError

T = TypeVar("T")

on_command_line = ContextVar("on_command_line", default=False)

_FILES, _COLUMNS, _SPLITS, _FORM = "Your tables", "Columns", "Splits", "How files are written"
MANY = "Several processes (torchrun -m fastdiff train)"
_EXPECTED = {"int": "a whole number", "float": "a number", "bool": "true or false"}


@dataclass(frozen=True)
class Flag(GroupedMetadata):
    """How a command shows an option. `kind` is the flag's type, where the keyword takes more."""

    help: str
    default: str | bool = True  # in words, or whether to show the value
    panel: str | None = None
    metavar: str | None = None
    kind: Any = None
    name: str | None = None
    min: int | None = None
    max: int | None = None

    def __iter__(self) -> Iterator[object]:
        """The bounds, for pydantic."""
        return (bound(end) for bound, end in ((Ge, self.min), (Le, self.max)) if end is not None)


def as_names(value: Any) -> tuple[str, ...]:
    is_many = isinstance(value, Iterable) and not isinstance(value, str)
    return tuple(map(str, value if is_many else [value]))


def _file(help: str, default: str | bool = False) -> Flag:
    return Flag(help, default, _FILES, kind=list[Path] | None)


def _column(help: str, default: str | bool = False, panel: str = _COLUMNS) -> Flag:
    return Flag(help, default, panel, "COLUMN")


Text = Annotated[str | None, BeforeValidator(str)]
Names = Annotated[tuple[str, ...], BeforeValidator(as_names)]
Place = Annotated[Path | None, AfterValidator(Path.expanduser)]
_DataDir = Annotated[Place, Flag("Folder of data sets.", "$FASTDIFF_DATA, else ~/.cache/fastdiff")]
_Share = Annotated[float | None, Gt(0), Lt(1)]
_TargetTask = Literal["classification", "regression"]
_PRESETS = "the preset's"


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """Each is a path, a DataFrame, a graph or a matrix, or a list of those."""

    nodes: Annotated[Any, _file("A row per node. Repeatable: files are joined or stacked.")] = None
    edges: Annotated[Any, _file("A row per edge, a matrix or a graph file. Repeatable.")] = None
    molecules: Annotated[Any, _file("A row per molecule with its SMILES, or SDF. Repeatable.")] = (
        None
    )
    pairs: Annotated[Any, _file("Pairs of nodes for a link run to score.", "the edges")] = None


@dataclass(frozen=True, kw_only=True)
class ReadingOptions:
    """How to read tables, for training and for prediction alike."""

    id: Annotated[Text, _column("The nodes' ids.", "id, or the column that the edges match")] = None
    source: Annotated[Text, _column("Where an edge starts.", "source, src, from, ...")] = None
    dest: Annotated[Text, _column("Where an edge ends.", "dest, target, dst, to, ...")] = None
    weight: Annotated[Text, _column("The edges' weights.", "weight, if it is there")] = None
    graph: Annotated[Text, _column("Which of many graphs a row belongs to.")] = None
    kinds: Annotated[
        Text,
        Flag(
            "The kinds of node at the two ends, such as user,item, or node for one.",
            "by the columns",
            _COLUMNS,
        ),
    ] = None
    smiles_column: Annotated[Text, _column("The SMILES.", "found by name or content")] = None

    separator: Annotated[Text, Flag("Signs such as ; or ::, or tab.", "found", _FORM)] = None
    decimal: Annotated[Text, Flag("point or comma, for numbers like 1,234.", "found", _FORM)] = None
    encoding: Annotated[Text, Flag("Of files that are not Unicode.", "cp1252", _FORM)] = None
    sheet: Annotated[Text, Flag("The sheet of a workbook that has several.", panel=_FORM)] = None
    missing: Annotated[Names, Flag("A cell that means no value. Repeatable.", panel=_FORM)] = ()


@dataclass(frozen=True, kw_only=True)
class TableOptions(ReadingOptions):
    """What to learn from tables."""

    task: Annotated[
        _TargetTask | Literal["link"] | Mapping[str, _TargetTask] | None,
        Flag("classification, regression or link.", "by the target", _FILES, kind=str | None),
    ] = None
    directed: Annotated[
        bool | None,
        Flag(
            "Edges run from source to dest.", "if a graph file or the edges' labels say so", _FILES
        ),
    ] = None
    skip_invalid: Annotated[bool, Flag("Train without the invalid rows.", panel=_FILES)] = False

    target: Annotated[
        Names, _column("What to predict. Repeatable; takes a,b and patterns with *.")
    ] = ()
    features: Annotated[Names, _column("Use only these as features.", "all usable columns")] = ()
    ignore: Annotated[Names, _column("Leave these out.")] = ()
    categorical: Annotated[
        Names, _column("Take these for categories, even if they hold numbers.")
    ] = ()

    split: Annotated[
        Literal["random", "scaffold", "column", "time", "group"] | None,
        Flag(
            "random, scaffold, column, time or group.",
            "random; molecules: scaffold",
            _SPLITS,
            kind=str | None,
        ),
    ] = None
    split_column: Annotated[
        Text, _column("Says train, valid or test.", "split, if there", _SPLITS)
    ] = None
    time_column: Annotated[
        Text, _column("Train on the past, test on the future.", panel=_SPLITS)
    ] = None
    edge_time_column: Annotated[Text, _column("The edges' times.", "time, date, ...", _SPLITS)] = (
        None
    )
    group_column: Annotated[Text, _column("Hold out whole groups.", panel=_SPLITS)] = None
    date_format: Annotated[Text, Flag("Such as %d/%m/%Y.", "found", _FORM)] = None


@dataclass(frozen=True, kw_only=True)
class DatasetOptions:
    """Which settings a named data set is loaded with, and from where."""

    model: Annotated[
        Any, Flag("A model from `fastdiff list`.", f"{_PRESETS}; tables: a blend", kind=str | None)
    ] = None
    preset: Annotated[
        str | Path, Flag("default, paper, best, or a file as `fastdiff tune` writes.", kind=str)
    ] = "default"
    settings: Annotated[
        Mapping[str, Any] | None,
        Flag(
            "Change a setting of the preset. Repeatable.",
            metavar="KEY=VALUE",
            kind=list[str] | None,
            name="set",
        ),
    ] = None
    random_features: Annotated[
        int | None, Flag("Give Arxiv this many random stand-in features.", min=1)
    ] = None
    data_dir: _DataDir = None

    @property
    def changes(self) -> dict[str, Any]:
        """To the preset: `settings`, and over them the options that stand for one."""
        shortcuts = {
            key: vars(self).get(key) for key in ("epochs", "batch_nodes", "random_features")
        }
        return dict(self.settings or {}) | {key: value for key, value in shortcuts.items() if value}


@dataclass(frozen=True, kw_only=True)
class TrainingOptions(DatasetOptions):
    """What `fit` and `tune` share."""

    runs: Annotated[int, Flag("Number of seeds to train.", min=1)] = 1
    epochs: Annotated[int | None, Flag("Most epochs per seed.", _PRESETS, min=1)] = None
    batch_nodes: Annotated[
        int | None,
        Flag(
            "Train on parts of the graph of at most this many nodes. Evaluation stays exact.",
            "the whole graph",
            min=3,
        ),
    ] = None
    metric: Annotated[
        Text,
        Flag(
            "What selects the model on validation: loss, roc_auc, pr_auc, accuracy, macro_f1, "
            "rmse, mae or r2.",
            "loss; a named data set's own",
            metavar="NAME",
        ),
    ] = None
    seed: Annotated[
        int, Flag("The first seed, which also splits tables.", min=0, max=2**32 - 1)
    ] = 0
    device: Annotated[Text, Flag("cpu, cuda, cuda:1, ...", "cuda if there is a GPU, else cpu")] = (
        None
    )
    attention: Annotated[
        Literal["remembered", "input"] | None,
        Flag(
            "remembered from the training graph, or within the input as in the paper.",
            "remembered; many graphs: input",
            _FILES,
            kind=str | None,
        ),
    ] = None
    baselines: Annotated[
        bool | None,
        Flag("Also train an MLP, a GCN and boosted trees, to compare.", "on for tables", _FILES),
    ] = None


@dataclass(frozen=True, kw_only=True)
class FitOptions(TrainingOptions):
    folds: Annotated[
        int | None, Flag("Also cross-validate over this many folds.", "none", _SPLITS, "K", min=3)
    ] = None
    out: Annotated[Place, Flag("The run folder to write.", "a new one in runs/")] = None
    overwrite: Annotated[bool, Flag("Replace the run in --out.")] = False
    resume: Annotated[bool, Flag("Continue where the same command was interrupted.")] = False
    shards: Annotated[
        Place, Flag("Read the data set from what `fastdiff partition` wrote.", panel=MANY)
    ] = None


@dataclass(frozen=True, kw_only=True)
class TuneOptions(TrainingOptions):
    trials: Annotated[int, Flag("Number of trials, earlier ones included.", min=1)] = 30
    out: Annotated[
        Place,
        Flag(
            "The preset to write. If it exists, only the model's table is replaced.",
            "runs/DATASET-MODEL.toml",
        ),
    ] = None
    study: Annotated[Place, Flag("The log of trials, for resuming.", "tune.log beside --out")] = (
        None
    )


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """What all that is asked of a trained run shares."""

    data_dir: _DataDir = None


@dataclass(frozen=True, kw_only=True)
class _ScoringOptions(RunOptions):
    interval: Annotated[
        _Share, Flag("Regression: intervals that hold this share of rows, such as 0.9.", False)
    ] = None
    link_share: Annotated[
        _Share, Flag("Links: the share of the pairs that you expect to be links.", "0.5")
    ] = None


@dataclass(frozen=True, kw_only=True)
class PredictOptions(_ScoringOptions):
    top: Annotated[
        int | None, Flag("Links: find each node's K likeliest new ones.", metavar="K", min=1)
    ] = None
    of: Annotated[Names, Flag("A node for --top. Repeatable.", "every node", metavar="ID")] = ()


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(_ScoringOptions):
    part: Annotated[
        Text,
        Flag(
            "Only the rows that the run had in train, valid or test.",
            "all; a named data set: test",
            metavar="NAME",
        ),
    ] = None


@dataclass(frozen=True, kw_only=True)
class ExplainOptions(RunOptions):
    top: Annotated[int, Flag("How many of each kind to list for a row.", metavar="K", min=1)] = 5
    of: Annotated[
        Names, Flag("A node, graph or SMILES to explain. Repeatable.", "every row", metavar="ID")
    ] = ()


def names_of(declared: type) -> list[str]:
    return [field.name for field in fields(declared)]


def validated(declared: type[T], values: Mapping[str, Any], spell: Callable[[str], str] = str) -> T:
    """The dataclass with these values, converted to its types. An error names the first bad one."""
    try:
        return _adapter(declared).validate_python(dict(values))  # type: ignore[arg-type]
    except ValidationError as error:
        name = str(error.errors()[0]["loc"][0])
        rules = (each for each in error.errors() if each["loc"][0] == name)
        expected = " or ".join(dict.fromkeys(map(_expectation, rules)))
        raise ValueError(f"{spell(name)} must be {expected}, got {values[name]!r}") from None


def parse_options(declared: type[T], keywords: Mapping[str, Any]) -> T:
    """A keyword that is None counts as not given."""
    if unknown := set(keywords) - set(names_of(declared)):
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    given = {name: value for name, value in keywords.items() if value is not None}
    return validated(declared, given, flag_of)


def require_known(what: str, name: object, known: Collection[str]) -> None:
    if not isinstance(name, str) or name not in known:
        raise ValueError(f"{name!r} is not a known {what}; choose from {', '.join(known)}")


def flag_of(option: str) -> str:
    """A message names an option as its flag, which `in_callers_words` rewords for Python."""
    return f"--{option.replace('_', '-')}"


def in_callers_words(text: str) -> str:
    """A message's flags as the keywords that a Python caller writes."""
    return text if on_command_line.get() else _FLAG.sub(_as_keyword, text)


_adapter = cache(TypeAdapter)


def _expectation(error: Mapping[str, Any]) -> str:
    said = error["msg"].removeprefix("Input should be ")
    said = said.replace("greater than or equal to", "at least")
    return _EXPECTED.get(error["type"].split("_")[0], said)


def _literals(kind: Any) -> list[str]:
    return (
        [kind] if isinstance(kind, str) else [w for arg in get_args(kind) for w in _literals(arg)]
    )


_DECLARED = {
    field.name: field
    for declared in (Inputs, TableOptions, FitOptions, TuneOptions, PredictOptions, EvaluateOptions)
    for field in fields(declared)
}
_WORDS = {word for field in _DECLARED.values() for word in _literals(field.type)}
_WORDS |= {"comma", "point", "cpu", "cuda", "shift-jis", "utf-16-le", "node", "test"}
_FLAG = re.compile(
    r"(?<![\w-])--(?:set (?P<setting>\w+)=(?P<to>\w*)|(?P<no>no-)?(?P<name>[a-z]+(?:-[a-z]+)*)"
    rf"(?:=(?P<text>[^\s,;]*)| (?P<value>'[^']*'|%\S*\w|\d+\b|(?:{'|'.join(_WORDS)})\b))?)"
)


def _as_keyword(flag: re.Match[str]) -> str:
    if flag["setting"]:
        return f"settings={{'{flag['setting']}': {flag['to'] or '...'}}}"
    name = "settings" if flag["name"] == "set" else flag["name"].replace("-", "_")
    if name not in _DECLARED:
        return flag[0]
    if flag["no"] or _DECLARED[name].default is False:
        return f"{name}={not flag['no']}" + (f" {flag['value']}" if flag["value"] else "")
    if (value := flag["value"] or flag["text"]) is None:
        return f"`{name}=`"
    return f"{name}={value if value.isdigit() else repr(value.strip(chr(39)))}"
