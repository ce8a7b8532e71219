"""Which kind of node each column of ids numbers, so that user 7 is not taken for film 7."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath

import numpy as np
import pandas as pd

from fastdiff.tables.reading._combine import id_keys
from fastdiff.tables.reading._roles import END_NAMES, Roles
from fastdiff.tables.reading._spelling import (
    counted,
    fullmatch,
    listing,
    name_key,
    name_words,
    positions,
)
from fastdiff.tables.reading._table import TEXT, TYPED_NAME, Table


def _words(text: str) -> set[str]:
    return set(text.split())


_PEOPLE = _words(
    "user customer client member person author student patient buyer shopper reviewer reader "
    "listener viewer visitor player actor employee doctor teacher voter account"
)
_THINGS = _PEOPLE | _words(
    "item product movie film book song track artist album video game app article paper post page "
    "news anime recipe restaurant business hotel store shop merchant venue course exercise "
    "question job tag genre category topic group project repo company institution device card "
    "drug compound disease gene protein pathway word document ad asin isbn sku"
)
# These say how one end is related to the other, which is of its own kind.
_RELATED = _words(
    "friend follower followee followed following follow neighbor neighbour partner manager boss "
    "parent child cite cited citing reference referrer referred peer contact other related "
    "similar trustor trustee caller callee payer payee origin recipient linked "
    "coauthor winner loser borrower lender home away opponent"
)
_EMPTY = {word for pair in END_NAMES for word in pair} | _words(
    "id uid uuid idx index key no nr number code name node vertex column new a b"
)
_SHORT = {"uid": "user", "iid": "item"}
_COVERS = 0.9  # of an end's ids, for a table to list its kind
_EXPECTED_LOOPS = 3.0  # two numberings would meet this often by chance


@dataclass
class Ids:
    """A column of ids."""

    table: Table
    column: str

    @cached_property
    def keys(self) -> pd.Series:
        return id_keys(self.table, self.column)

    @cached_property
    def distinct(self) -> pd.Series:
        return self.keys.drop_duplicates()

    @cached_property
    def declared(self) -> str:
        typed = TYPED_NAME.fullmatch(self.column)
        kind = self.table.kinds.get(self.column) or (typed and typed["kind"])
        return kind_name(str(kind)) if kind else ""

    @cached_property
    def noun(self) -> str:
        """What the name says is numbered: user for userId or from_user, and nothing for id."""
        typed = TYPED_NAME.fullmatch(self.column)
        return self.declared or _noun(typed["name"] if typed else self.column)

    @cached_property
    def file_words(self) -> set[str]:
        return set(map(_singular, name_words(PurePath(self.table.name).name.partition(".")[0])))

    def is_named(self, kind: str) -> bool:
        return kind == self.noun or set(kind.split()) <= self.file_words

    def share_in(self, other: "Ids") -> float:
        return (
            float((positions(self.distinct, other.distinct) >= 0).mean()) if len(self.keys) else 0
        )

    def set_kind(self, kind: str | np.ndarray) -> None:
        self.table.kinds = self.table.kinds | {self.column: kind}


Ends = tuple[Ids, Ids]


def assign_kinds(
    nodes: Sequence[Ids], edges: Sequence[Ends], asked: str | None, trained: Roles | None
) -> str | None:
    """Sets the tables' `kinds`, and returns those of all ends, or None if there is one kind."""
    trained_kinds = None if trained is None else trained.kinds.split(",") if trained.kinds else []
    if asked:
        pairs = _as_asked(asked, len(edges))
    elif trained_kinds is not None:
        pairs = [
            _as_trained(ends, trained_kinds, place, len(edges)) for place, ends in enumerate(edges)
        ]
    else:
        pairs = [_by_evidence(ends, nodes) for ends in edges]
    kinds = {kind for pair in pairs for kind in pair if kind} | set(trained_kinds or ())
    if not asked and trained_kinds is None and all(source == dest for source, dest in pairs):
        kinds &= _THINGS | {end.declared for ends in edges for end in ends}
        if len(kinds) < 2:
            _check_one_kind(nodes, edges[0])
    if (
        trained_kinds is not None
        and (len(kinds) > 1 or trained_kinds)
        and kinds != set(trained_kinds)
    ):
        had = f"the kinds {listing(dict.fromkeys(trained_kinds))}" if trained_kinds else "one kind"
        raise ValueError(f"--kinds names {listing(sorted(kinds))}, but the run knows {had} of node")
    if len(kinds) < 2:
        for ids in (*nodes, *(end for ends in edges for end in ends)):
            ids.table.kinds = {}
        return None

    of_kind: dict[str, list[Ids]] = {kind: [] for kind in kinds}
    for ends, pair in zip(edges, pairs, strict=True):
        for end, kind in zip(ends, pair, strict=True):
            of_kind.get(kind, []).append(end)
    listed = [(ids, _kind_of_table(ids, of_kind)) for ids in nodes]
    found = []
    for ends, pair in zip(edges, pairs, strict=True):
        for end, kind in zip(ends, pair, strict=True):
            found.append(kind if kind in kinds else _kind_of_end(end, kinds, listed))
            end.set_kind(found[-1])
    for ids, table_kind in listed:
        ids.set_kind(table_kind)
    return ",".join(found)


def _as_asked(asked: str, files: int) -> list[tuple[str, str]]:
    kinds = [kind_name(kind) for kind in asked.split(",")]
    if len(kinds) not in (1, 2, 2 * files):
        raise ValueError(
            f"--kinds takes one name, or two for each of {counted(files, 'edge file')}"
        )
    kinds *= 2 * files // len(kinds)
    return list(zip(kinds[::2], kinds[1::2], strict=True))


def _as_trained(
    ends: Ends, trained_kinds: Sequence[str], place: int, files: int
) -> tuple[str, str]:
    pairs = list(zip(trained_kinds[::2], trained_kinds[1::2], strict=True))
    if ends[0].noun in trained_kinds and ends[1].noun in trained_kinds:
        return ends[0].noun, ends[1].noun
    if len(set(pairs)) == 1 or len(pairs) == files:
        return pairs[place % len(pairs)]
    return "", ""


def _by_evidence(ends: Ends, nodes: Sequence[Ids]) -> tuple[str, str]:
    """The two ends' kinds. They are the same, and may be empty, if the ids are shared."""
    source, dest = ends
    if source.declared and dest.declared:
        return source.noun, dest.noun
    nouns = [end.noun for end in ends if end.noun and not _RELATED & set(end.noun.split())]
    one, two = (next(iter(nouns), ""),) * 2, (source.noun or "source", dest.noun or "dest")
    has_header = any(source.table.header.values())
    if has_header and len(set(nouns)) < 2 and not (nouns and name_key(dest.column) == "target"):
        return one[0], one[1]
    if not has_header:
        return two if _are_numbered_apart(ends) else ("", "")

    covered = [[end.share_in(ids) >= _COVERS for end in ends] for ids in nodes]
    shared = int((positions(source.distinct, dest.distinct) >= 0).sum())
    lists_both = any(map(all, covered))
    if lists_both and not shared:
        return "", ""
    has_table = [any(ids.is_named(noun) for ids in nodes) for noun in two]
    are_things = {noun.split()[-1] for noun in two} <= _THINGS and not set(two) <= _PEOPLE
    if are_things or all(has_table) or _are_numbered_apart(ends):
        return two
    if not shared:
        return two if any(map(any, covered)) else ("", "")
    if (lists_both and not any(has_table)) or _share_their_nodes(ends):
        return "", ""
    raise ValueError(
        f"{source.column} and {dest.column} of {source.table.name} share {counted(shared, 'id')}; "
        f"pass --kinds {','.join(two).replace(' ', '_')} if they number different things, or "
        "--kinds node if they name the same nodes"
    )


def _share_their_nodes(ends: Ends) -> bool:
    """Only numbers meet by chance, and then also in a row now and then, and in either order."""
    if not all(fullmatch(end.distinct, r"\d*").all() for end in ends):
        return True
    loops, by_chance = _loops(ends)
    source, dest = (pd.to_numeric(end.keys) for end in ends)
    is_sorted = (source < dest).all() and source.max() > dest.median()
    return not loops and (by_chance >= _EXPECTED_LOOPS or bool(is_sorted))


def _loops(ends: Ends) -> tuple[int, float]:
    """How many rows have one id at both ends, and how many would by chance."""
    source, dest = (end.keys for end in ends)
    meetings = (source.value_counts() * dest.value_counts()).sum()
    return int((source == dest).sum()), float(meetings / max(len(source), 1))


def _are_numbered_apart(ends: Ends) -> bool:
    """Whether each end counts from the start, to its own total, and they meet only by chance."""
    numbers = []
    for end in ends:
        cells = pd.Series(end.table.frame[end.column].unique()).astype(TEXT)
        if not len(cells) or not fullmatch(cells, r"\d{1,9}").all():
            return False
        numbers.append(values := cells.astype("int64"))
        if values.min() > 1 or len(values) < 0.8 * values.max():
            return False
    fewer, more = sorted(values.max() for values in numbers)
    if fewer > 0.9 * more:
        return False
    loops, by_chance = _loops(ends)
    return loops >= 2 and by_chance / 4 < loops < 4 * by_chance


def _check_one_kind(nodes: Sequence[Ids], ends: Ends) -> None:
    """Tables of users and of films must not be joined, however alike their ids are."""
    named = [
        (ids, {ids.declared} - {""} or ({ids.noun} | ids.file_words) & _THINGS) for ids in nodes
    ]
    for place, (first, nouns) in enumerate(named):
        for second, other in named[:place]:
            if nouns and other and not nouns & other and first.share_in(second):
                raise ValueError(
                    f"{second.table.name} and {first.table.name} share ids; pass --kinds with the "
                    f"kinds of {ends[0].column} and {ends[1].column}, such as --kinds "
                    f"{min(other)},{min(nouns)}, or --kinds node if they describe the same nodes"
                )


def _kind_of_table(ids: Ids, of_kind: dict[str, list[Ids]]) -> str | np.ndarray:
    if ids.noun in of_kind:
        return ids.noun
    if ids.declared:
        raise ValueError(f"no edge has an end of the kind {ids.noun}, which {ids.table.name} lists")
    # One table for all kinds has a column that says which each row is.
    for column in ids.table.columns if len(ids.table) else ():
        if column != ids.column and isinstance(ids.table.frame[column].iloc[0], str):
            codes, words = pd.factorize(ids.table.text(column))
            if 1 < len(words) <= len(of_kind):
                kinds = np.array([_noun(word, keep_all=True) for word in words], dtype=object)
                if set(kinds) <= set(of_kind):
                    return kinds[codes]
    found = [kind for kind in of_kind if ids.is_named(kind)]
    if len(found) != 1:
        found = [k for k in of_kind if any(end.share_in(ids) >= _COVERS for end in of_kind[k])]
    if len(found) > 1 and (nouns := ({ids.noun} | ids.file_words) & _THINGS):
        found = [kind for kind in found if (kind in _PEOPLE) == bool(nouns & _PEOPLE)]
    if len(found) != 1:
        names = " or ".join(f"{kind.replace(' ', '_')}_id" for kind in sorted(of_kind))
        raise ValueError(
            f"{ids.table.name} may list any of the kinds {listing(sorted(of_kind))}; name its "
            f"column of ids {names}, or pass --kinds node if all ids name the same nodes"
        )
    return found[0]


def _kind_of_end(
    end: Ids, kinds: Collection[str], listed: Sequence[tuple[Ids, str | np.ndarray]]
) -> str:
    found = {kind for kind in kinds if end.is_named(kind)}
    if len(found) != 1:
        found = {k for ids, k in listed if isinstance(k, str) and end.share_in(ids) >= _COVERS}
    if len(found) != 1:
        raise ValueError(
            f"{end.column} of {end.table.name} may be any of the kinds {listing(sorted(kinds))}; "
            "pass --kinds with the source's and the dest's kind for each --edges in turn"
        )
    return found.pop()


def kind_name(given: str) -> str:
    """As it stands in `Roles`: user for Users."""
    return _noun(given, keep_all=True)


def _noun(name: str, keep_all: bool = False) -> str:
    words = [_singular(_SHORT.get(word, word)) for word in name_words(name)]
    if keep_all:
        return " ".join(words) or name
    stems = (re.sub(r"(?<=...)id$", "", word) for word in words if word not in _EMPTY)
    return " ".join(_singular(stem) for stem in stems if stem.isalpha() and stem not in _EMPTY)


def _singular(word: str) -> str:
    for plural, ending in (("ies", "y"), ("es", ""), ("s", "")):
        if word.endswith(plural) and word.removesuffix(plural) + ending in _THINGS | _RELATED:
            return word.removesuffix(plural) + ending
    return word
