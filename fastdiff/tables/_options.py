"""The options of tables, with what follows from them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from fastdiff._options import (
    ReadingOptions,
    TableOptions,
    flag_of,
    names_of,
    parse_options,
    require_known,
)
from fastdiff.tables.reading._dialect import Dialect
from fastdiff.tables.reading._roles import Roles

FOR_GRAPHS = (*sorted(names_of(Roles)), "directed", "edge_time_column")


@dataclass(frozen=True, kw_only=True)
class Options(TableOptions):
    dialect: Dialect
    roles: Roles
    given: frozenset[str]

    @classmethod
    def parse(
        cls, keywords: Mapping[str, Any], declared: type[ReadingOptions] = TableOptions
    ) -> Self:
        """A keyword that is None or False counts as not given."""
        said = {key: None if value is False else value for key, value in keywords.items()}
        parsed = vars(parse_options(declared, said))
        values = {key: parsed[key] for key, value in said.items() if value is not None}
        dialect = Dialect(**{key: values[key] for key in names_of(Dialect) if key in values})
        roles = Roles(**{key: values[key] for key in names_of(Roles) if key in values})
        given = frozenset(values)
        if keywords.get("directed") is False:  # which overrules a file
            values["directed"] = False
        return cls(dialect=dialect, roles=roles, given=given, **values)

    def __post_init__(self) -> None:
        if len(methods := self._split_methods) > 1:
            raise ValueError(
                f"the options ask for a split by {' and by '.join(methods)}; choose one"
            )
        columns = self._split_columns | {"group": self.group_column or self.roles.graph}
        if self.split in ("time", "group") and not columns[self.split]:
            raise ValueError(f"--split {self.split} needs --{self.split}-column")

    def tasks_of(self, targets: Sequence[str]) -> dict[str, str | None]:
        """Each target's task, or None where its values are to decide."""
        if not isinstance(self.task, Mapping):
            return dict.fromkeys(targets, self.task)
        for name in self.task:
            require_known("target for --task", name, targets)
        return {target: self.task.get(target) for target in targets}

    @property
    def split_method(self) -> str | None:
        """Naming a split's column chooses that split."""
        return next(iter(self._split_methods), None)

    @property
    def expected_names(self) -> list[str]:
        """Names that a header is likely to have."""
        single = [*vars(self.roles).values(), self.smiles_column, *self._split_columns.values()]
        return [name for name in (*self.target, *self.features, *single) if name]

    def refuse(self, names: Iterable[str], reason: str) -> None:
        for name in names:
            if name in self.given:
                raise ValueError(f"{flag_of(name)} {reason}")

    @property
    def _split_columns(self) -> dict[str, str | None]:
        time = self.time_column or self.edge_time_column
        return {"column": self.split_column, "time": time, "group": self.group_column}

    @property
    def _split_methods(self) -> list[str]:
        implied = [method for method, column in self._split_columns.items() if column]
        return list(dict.fromkeys(filter(None, [self.split, *implied])))
