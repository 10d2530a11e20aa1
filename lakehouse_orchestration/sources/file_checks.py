"""Refuses a CSV or Parquet file whose rows would load without an error, but with wrong values."""

from __future__ import annotations

import re
from collections.abc import Sequence

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.config.source import header_name
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.config.types import INTEGER_DIGITS
from lakehouse_orchestration.storage.object_path import Location

_NUMERIC = (*INTEGER_DIGITS, "decimal", "float", "double")
_NUMBER = re.compile(
    r"\s*[+-]?(?:(?P<either>[1-9]\d{0,2}\.\d{3})|(?P<point>\d*\.\d+)"
    r"|(?P<comma>\d[\d.]*,\d+|\d{1,3}(?:\.\d{3}){2,}))\s*"
)


def _fields_of(table: Table, column: str) -> set[str]:
    names = filter(None, (table.field_of(column), table.columns[column].renamed_from))
    return set(map(header_name, names) if table.source.encoding == "csv" else names)


def refuse_missing_columns(names: Sequence[str], table: Table, path: Location) -> None:
    """They would be NULL in every row, and in a table with a key they would clear the stored values."""
    if table.updates == "partial" or table.source.format != "plain":
        return
    optional = {*table.source.optional_columns, *table.transform.sql}
    absent = [name for name in table.columns if _fields_of(table, name).isdisjoint(names)]
    missing = [name for name in absent if name not in optional and table.columns[name].default is None]
    declared = {field for column in table.columns for field in _fields_of(table, column)}
    others = [name for name in names if name and name not in declared]
    # A function may compute any column, so with one only what looks like a rename is refused.
    if missing and (others or not table.transform.function):
        raise NeedsDecision(
            f"{path} has no column {', '.join(missing[:20])}"
            + (f"; it has {', '.join(others[:20])} instead" if others else "")
            + ". Correct the file, or give the column's other name as 'from' or 'renamed_from'. To load it as NULL, "
            "list it under source.optional_columns."
        )


class DecimalMarks:
    """With no `decimal_mark`, `1.500` is read as one and a half, unless its file suggests that it is 1500."""

    def __init__(self, names: Sequence[str], table: Table, path: Location) -> None:
        numeric = [name for name, column in table.columns.items() if column.data_type.name in _NUMERIC]
        fields = {field for name in numeric for field in _fields_of(table, name)}
        self._places = [] if table.source.csv.decimal_mark else [n for n, name in enumerate(names) if name in fields]
        self._path = path
        # The first line and value of each of the pattern's groups.
        self._first: dict[str | None, tuple[int, str]] = {}

    def add(self, line: int, cells: Sequence[str]) -> None:
        for place in self._places:
            if place < len(cells) and not cells[place].isdecimal() and (number := _NUMBER.fullmatch(cells[place])):
                self._first.setdefault(number.lastgroup, (line, cells[place].strip()))

    def refuse_mixed(self) -> None:
        if "either" in self._first and "comma" in self._first:
            line, value = self._first["comma"]
            raise self._doubt(f"line {line} has {value}")

    def refuse_unproven(self, delimiter: str) -> None:
        """For a whole file. Spreadsheets separate by semicolons where the comma is the decimal mark."""
        if delimiter == ";" and "either" in self._first and "point" not in self._first:
            raise self._doubt("the file is separated by semicolons")

    def _doubt(self, cause: str) -> NeedsDecision:
        line, value = self._first["either"]
        return NeedsDecision(
            f"{self._path}:{line}: {value} could be {value.replace('.', '')}, since {cause}. "
            "Set source.csv.decimal_mark to ',' or '.'."
        )
