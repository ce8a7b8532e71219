"""What a user may say of how files are written."""

import re
from dataclasses import dataclass

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_MARKS = {"point": ".", ".": ".", "comma": ",", ",": ","}


@dataclass(frozen=True)
class Dialect:
    """A field that is None is detected from the file. docs/tables.md describes each."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    missing: tuple[str, ...] | None = None
    date_format: str | None = None

    def __post_init__(self) -> None:
        if self.delimiter is not None and not re.fullmatch(r'[^\w"\r\n]+|.', self.delimiter):
            raise ValueError(
                f"--separator must be tab, or signs like ; or ::, got {self.separator!r}"
            )
        if self.decimal not in (None, *_MARKS):
            raise ValueError(f"--decimal must be point or comma, got {self.decimal!r}")
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f"--encoding {self.encoding} is not a known encoding") from None

    @property
    def delimiter(self) -> str | None:
        return self.separator and _SEPARATORS.get(self.separator, self.separator)

    @property
    def decimal_mark(self) -> str | None:
        return self.decimal and _MARKS[self.decimal]
