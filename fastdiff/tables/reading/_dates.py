"""A column of times: numbers, or dates in a spelling that cannot be misread."""

import re

import numpy as np
import pandas as pd

from fastdiff.tables.reading._numbers import is_blank, read_numbers
from fastdiff.tables.reading._spelling import fullmatch
from fastdiff.tables.reading._table import Table

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_YEAR_FIRST = r"\d{4}[-/.]\d\d?(?:[-/.]\d\d?(?:[ t].*)?)?"
_YEAR_LAST = r"(\d\d?)[-/.](\d\d?)[-/.](\d\d|\d{4})((?:[ t].*)?)"
_SPELLED = rf"(?:\d\d?[-. ]+{_MONTH}|{_MONTH}(?: \d\d?,?)?)[-. ]+\d{{4}}(?:[ t].*)?"
_DATE = re.compile(f"{_YEAR_FIRST}|{_YEAR_LAST}|{_SPELLED}", re.IGNORECASE | re.ASCII)
_ENDS_IN_YEAR = r"\d{1,4}[.,]?(?:19|20)\d\d"
_ENDS_IN_SHORT_YEAR = r"(?:0[1-9]|[12]\d|3[01]){2}\d\d"
_YEAR_AND_TWO_DIGITS = r"(?:19|20)\d\d[0-5]\d"  # 202001 also ends in a year, but is in order
_YEAR_AND_COUNT = r"(?:19|20)\d\d[.,](?:[1-4]\d?|5[0-3]?|[6-9])"  # of months or weeks


def looks_like_dates(texts: pd.Series) -> bool:
    found = [bool(_DATE.fullmatch(text)) for text in texts.tolist() if text]
    return 2 * sum(found) > len(found)


def read_times(table: Table, column: str) -> tuple[np.ndarray, bool]:
    """The times, NaN for none, and whether they are dates, as seconds since 1970 in UTC."""
    pattern = table.dialect.date_format
    if pattern is None and table.frame[column].dtype.kind != "M":
        numbers = read_numbers(table, column)
        if numbers.mostly_valid:
            _check_not_dates(table, column)
            table.reject(numbers.invalid, "is not a number, as the other times are", column)
            return numbers.values, False

    codes, distinct = pd.factorize(table.text(column))
    texts = pd.Series(distinct)
    texts = texts.mask(is_blank(table, texts), "")
    if pattern and re.fullmatch("(%[dmyY])+", pattern):  # a spreadsheet drops the leading zero
        texts = texts.mask(texts != "", texts.str.zfill(len(pattern) + 2 * pattern.count("Y")))
    seconds = _seconds(texts, "mixed" if table.frame[column].dtype.kind == "M" else pattern)
    if pattern is None:
        day_first, month_first = (_year_last(texts, order) for order in (r"\2-\1", r"\1-\2"))
        lead = int(np.isnan(month_first).sum()) - int(np.isnan(day_first).sum())
        doubtful = np.flatnonzero(abs(day_first - month_first) > 0)
        if not lead and len(doubtful):
            row = int(np.argmax(codes == doubtful[0]))
            mark = texts[doubtful[0]].lstrip("0123456789")[0]
            forms = "%d/%m/%Y or %m/%d/%Y".replace("/", mark)
            reason = f"may have the day or the month first; pass --date-format {forms}"
            raise table.error(row, f"{column} {texts[doubtful[0]]!r} {reason}")
        seconds = np.fmax(seconds, day_first if lead > 0 else month_first)
    unread = np.isnan(seconds) & (texts != "").to_numpy()
    table.reject(unread[codes], "is not a date (--date-format names their form)", column)
    return seconds[codes], True


def spell_time(time: float, is_date: bool) -> str:
    if not is_date:
        return f"{time:.15g}"
    return str(pd.Timestamp(round(time), unit="s")).removesuffix(" 00:00:00")


def _check_not_dates(table: Table, column: str) -> None:
    """Refuses dates that would sort wrongly as numbers: 01.2024 would precede 12.2023."""
    texts = table.text(column)
    texts = texts[~is_blank(table, texts)].drop_duplicates()
    if fullmatch(texts, _YEAR_AND_TWO_DIGITS).all():
        return
    if fullmatch(texts, _ENDS_IN_YEAR).mean() > 0.5:
        forms = "%m.%Y or %d%m%Y"
    elif texts.str.startswith("0").any() and fullmatch(texts, _ENDS_IN_SHORT_YEAR).all():
        forms = "%d%m%y, %m%d%y or %y%m%d"
    elif fullmatch(texts, _YEAR_AND_COUNT).all() and texts.str.len().nunique() > 1:
        forms = "%Y.%m"
    else:
        return
    raise table.error(
        texts.index[0],
        f"{column} {texts.iloc[0]!r} looks like a date that may be out of order as a number; pass "
        f"--date-format, such as {forms}, or write the times as 2024-01-31",
    )


def _year_last(texts: pd.Series, month_day: str) -> np.ndarray:
    """A year of two digits is left unread: it could stand first as well."""
    chosen = fullmatch(texts.str.lower(), _YEAR_LAST.replace(r"\d\d|\d{4}", r"\d{4}"))
    pattern = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})"
    return _seconds(texts.where(chosen, "").str.replace(pattern, rf"\3-{month_day}", regex=True))


def _seconds(texts: pd.Series, pattern: str | None = None) -> np.ndarray:
    def parse(chosen: pd.Series, form: str) -> np.ndarray:
        times = pd.to_datetime(chosen, format=form, errors="coerce", utc=True)
        return (times - pd.Timestamp(0, unit="s", tz="UTC")).dt.total_seconds().to_numpy()

    if pattern:
        return parse(texts, pattern)
    lower = texts.str.lower()
    seconds = parse(texts.where(fullmatch(lower, _YEAR_FIRST), ""), "ISO8601")
    # Such as 31 Jan 2024, or 2024-1-5 3:00 PM. The slow parser would swap a month of 13 or more.
    loose = fullmatch(lower, _SPELLED) | lower.str.match(r"\d{4}-(?:0?\d|1[012])-\d\d? ")
    return np.fmax(seconds, parse(texts.where(loose & np.isnan(seconds), ""), "mixed"))
