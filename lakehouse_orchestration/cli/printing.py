"""Rows on standard output, and the log on standard error."""

from __future__ import annotations

import contextlib
import csv
import json
import logging
import re
import sys
import threading
import time
import types
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

log = logging.getLogger(__name__)

_SILENT_SECONDS = 15
_silence = types.SimpleNamespace(since=0.0, is_asking=False)
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_NUMBER = re.compile(r"[+-]?\d[\d,]*(\.\d+)?([eE][+-]?\d+)?|-Infinity")


class ToStandardError(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.errors: deque[str] = deque(maxlen=100)

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.ERROR:
            self.errors.append(record.getMessage())
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        # A log on a full disk must not end a stream.
        with contextlib.suppress(OSError):
            print(prefix + record.getMessage(), file=sys.stderr)
        _silence.since = time.monotonic()


@contextlib.contextmanager
def signs_of_life() -> Iterator[None]:
    """One Spark job can take minutes, and says nothing meanwhile."""
    started, ended = time.monotonic(), threading.Event()

    def tell() -> None:
        while not ended.wait(1):
            if not _silence.is_asking and time.monotonic() - max(started, _silence.since) > _SILENT_SECONDS:
                log.info("Still working, after %.0f s", time.monotonic() - started)
                _silence.since = time.monotonic()

    threading.Thread(target=tell, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


def pairs(sample: dict[str, object]) -> str:
    return ", ".join(f"{name}={harmless(value)}" for name, value in sample.items())


def ask(question: str) -> str:
    print(question, end="", file=sys.stderr, flush=True)
    _silence.is_asking = True
    try:
        return sys.stdin.readline()
    finally:
        _silence.is_asking, _silence.since = False, time.monotonic()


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
