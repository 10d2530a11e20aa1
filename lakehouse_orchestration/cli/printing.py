"""Rows on standard output, and the log on standard error."""

from __future__ import annotations

import csv
import json
import logging
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_NUMBER = re.compile(r"[+-]?\d[\d,]*(\.\d+)?([eE][+-]?\d+)?|-Infinity")


class ToStandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        print(prefix + record.getMessage(), file=sys.stderr)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def harmless(value: Any) -> str:
    """A value cannot move the cursor or recolour the terminal."""
    return _CONTROL.sub(
        lambda found: found[0].encode("unicode_escape").decode(), "NULL" if value is None else _text(value)
    )


def print_table(names: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    from rich.cells import cell_len

    lines = [list(map(harmless, row)) for row in (names, *rows)]
    columns = list(zip(*lines, strict=True))
    widths = [max(map(cell_len, column)) for column in columns]
    are_numbers = [all(cell in ("NULL", "") or _NUMBER.fullmatch(cell) for cell in column[1:]) for column in columns]
    for line in (lines[0], ["-" * width for width in widths], *lines[1:]):
        spaces = (" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        padded = (
            space + cell if is_number else cell + space
            for cell, space, is_number in zip(line, spaces, are_numbers, strict=True)
        )
        print("  ".join(padded).rstrip())


def print_csv(names: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    def cell(value: Any) -> str:
        text = "" if value is None else _text(value)
        # A spreadsheet would run it as a formula.
        return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) and not _NUMBER.fullmatch(text) else text

    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerows(map(cell, row) for row in (names, *rows))
