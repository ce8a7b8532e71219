"""Where the table is among a file's first rows: its separator, and the end of any title."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from statistics import mode

from clevercsv.consistency import ConsistencyDetector
from clevercsv.dialect import SimpleDialect

from fastdiff.tables.reading._spelling import name_key

PREVIEW_ROWS = 200
_SEPARATORS = ("\t", ";", ",", "|", " ")  # a tie goes to the first
_SAMPLE_CHARACTERS = 1 << 16
_HEADER_REACH = 10  # rows of export details can span a narrow table
_COMMENT = re.compile(r"[#%]+( \S|$)|sep=")


@dataclass(frozen=True)
class Layout:
    separator: str
    lines_above: int
    header_width: int
    width: int  # of the widest row seen
    has_row_names: bool = False  # whose column R leaves out of the header


def find_separator(lines: Sequence[str], names: Collection[str]) -> str:
    """The separator that CleverCSV finds most consistent, or a comma for a single column."""
    rows = [line.strip(" \n") for line in lines if line.strip() and not _COMMENT.match(line)]
    # Quoted text says nothing, and a separator is in most rows: the others are titles.
    rows = re.sub(r'"[^"]*"', "q", "\n".join(rows)).split("\n")
    common = [each for each in _SEPARATORS if 2 * sum(each in row for row in rows) > len(rows)]
    if name_key(rows[0]) in map(name_key, names) and not any(s in rows[0] for s in common):
        common = [each for each in common if each not in "| "]  # one column, of names or lists
    if "\t" not in common and all(re.match(r"[^,;|]*::", row) for row in rows[len(rows) // 2 :]):
        return "::"  # as MovieLens has it
    # A whole row without the sign shows that the other rows have it inside their cells.
    usual = {each: mode(row.count(each) for row in rows[len(rows) // 2 :]) for each in common}
    whole = {each: [row for row in rows if row.count(each) == usual[each] > 0] for each in common}
    common = [s for s in common if all(s in row for o in common for row in whole[o])] or common
    if len(common) < 2 or (common[0] == "\t" and not re.search("[,;]\t", rows[-1])):
        return common[0] if common else ","
    sample = "\n".join(rows)[:_SAMPLE_CHARACTERS]
    dialects = [SimpleDialect(each, "", "") for each in common]
    scores = ConsistencyDetector(skip=False).compute_consistency_scores(sample, dialects)
    return str(max(dialects, key=lambda dialect: scores[dialect].Q or 0).delimiter)


def find_layout(lines: Sequence[str], separator: str, names: Collection[str]) -> Layout:
    """`names` are those that the header is expected to hold."""
    starts, rows = zip(*list(records(lines, separator)) or [(0, [""])], strict=True)
    widths, is_quoted = {len(row) for row in rows[1:]}, [lines[at][:1] == '"' for at in starts]
    if widths == {len(rows[0]) + 1} and all(is_quoted) and any(row[-1] for row in rows[1:]):
        return Layout(separator, starts[0], len(rows[1]), len(rows[1]), has_row_names=True)
    header = find_header(rows, names)
    return Layout(separator, starts[header], len(rows[header]), max(map(len, rows[header:])))


def records(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each after the number of lines above it."""
    if separator == " ":
        lines = (line.strip() for line in lines)
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True), 0
    with suppress(csv.Error):  # pandas names the fault when it parses the file
        for row in reader:
            if any(cell.strip() for cell in row):
                yield start, row
            start = reader.line_num


def find_header(rows: Sequence[Sequence[str]], names: Collection[str]) -> int:
    """The first row that spans the table, unless one near it has an expected name.

    Titles, export details and rows of group names leave some column blank.
    """
    filled = [{place for place, cell in enumerate(row) if cell.strip()} for row in rows]
    body = [columns for columns in filled if columns]
    body = body[len(body) // 2 :]
    uses = Counter(place for columns in body for place in columns)
    used = {place for place, count in uses.items() if 2 * count > len(body)}
    needed = used - {0} if len(used) > 1 else used  # pandas leaves its index unnamed
    spanning = [
        number
        for number, row in enumerate(rows)
        if filled[number]
        and (filled[number] >= needed or (needed == {0} and len(filled[number]) > 2))
        and not _COMMENT.match(row[0])
    ]
    first = spanning[0] if spanning else 0
    keys = {name_key(name) for name in names}

    def merit(number: int) -> tuple[int, int]:
        found = len(keys & {name_key(cell) for cell in rows[number]})
        is_sparse = 2 * len(filled[number]) <= len(used)
        if not found or is_sparse or (number > first and _is_like_data(rows, number)):
            return 0, number == first
        return found, len(filled[number])

    return max(range(min(first + _HEADER_REACH, len(rows))), key=merit, default=0)


def cell_shape(cell: str) -> str:
    """A cell's pattern, which is the same for 7.25 and -1.5, or for CHEMBL1 and CHEMBL20."""
    return re.sub(r"(^-)?\d+", "0", cell)


def _is_like_data(rows: Sequence[Sequence[str]], number: int) -> bool:
    """Whether a cell of the row recurs below it, but for its digits."""

    def shapes(row: Sequence[str]) -> set[tuple[int, str]]:
        cells = enumerate(cell.strip() for cell in row)
        return {(place, cell_shape(cell)) for place, cell in cells if cell}

    of_row = shapes(rows[number])
    return any(of_row & shapes(row) for row in rows[number + 1 :] if row != rows[number])
