"""Cuts a Parquet file into records, or a JSON Lines, JSON or CSV file, gzipped or not."""

from __future__ import annotations

import codecs
import contextlib
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from typing import IO, cast

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.config.source import MAX_RECORD_BYTES
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.config.text_files import marked_encoding
from lakehouse_orchestration.sources.csv_rows import csv_records
from lakehouse_orchestration.sources.parquet_rows import parquet_records
from lakehouse_orchestration.storage.object_path import Location

MAX_DOCUMENT_BYTES = 256 << 20
MAX_EXPANSION = 500
_FOREIGN = {
    b"PK\x03\x04": "an Excel workbook or a zip file",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"PAR1": "Parquet, which source.encoding: parquet reads",
}
_JSON_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*+"|[{}\[\],]|[^\s{}\[\],"]+|"')


class _BoundedGzip(gzip.GzipFile):
    def read1(self, size: int = -1) -> bytes:
        if self.fileobj and self.tell() > max(1 << 24, MAX_EXPANSION * cast("IO[bytes]", self.fileobj).tell()):
            raise OSError(f"it expands to over {MAX_EXPANSION} times its size, which is the limit; unpack it first")
        return super().read1(size)


def read_records(path: Location, table: Table, landed: int | None = None) -> Iterator[tuple[int, bytes]]:
    """Each record as JSON, with a rising number: its line or, in a JSON document, its place.

    With `landed`, the number of its records that bronze has, the file is refused if the others would load wrongly.
    """
    if table.source.encoding == "parquet":
        yield from parquet_records(path, table, landed)
        return
    try:
        with _open_text(path, table) as text:
            if table.source.encoding == "csv":
                records = csv_records(_lines(text, path), table, path, landed)
            else:
                records = _json_records(text, path)
            for number, record in records:
                yield number, record.encode(errors="surrogateescape")
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        raise NeedsDecision(f"{path} cannot be read: {error}. Replace the file, or move it away.") from None


@contextlib.contextmanager
def _open_text(path: Location, table: Table) -> Iterator[IO[str]]:
    with path.open("rb") as raw:
        is_gzip = raw.read(2) == b"\x1f\x8b"
        raw.seek(0)
        content = cast("IO[bytes]", _BoundedGzip(fileobj=raw, mode="rb")) if is_gzip else raw
        head = content.read(64)
        content.seek(0)
        if foreign := _FOREIGN.get(head[:4]):
            raise NeedsDecision(f"{path} is {foreign}. Save it as {table.source.encoding.upper()}, or move it away.")
        encoding = marked_encoding(head) or table.source.csv.charset or "utf-8"
        try:
            codecs.lookup(encoding)
        except LookupError:
            raise NeedsDecision(f"source.csv.charset: no such charset, '{encoding}'. Try windows-1252.") from None
        # Bytes that are no text pass through, and their record is quarantined.
        yield io.TextIOWrapper(content, encoding, errors="surrogateescape", newline="")


def _lines(text: IO[str], path: Location) -> Iterator[str]:
    number = 0
    while line := text.readline(2 * MAX_RECORD_BYTES):
        number += 1
        if len(line) == 2 * MAX_RECORD_BYTES:
            raise NeedsDecision(f"{path}:{number} is far longer than the limit of 16 MiB a record. Split the file.")
        yield line.lstrip("\ufeff").rstrip("\x1a")


def _json_records(text: IO[str], path: Location) -> Iterator[tuple[int, str]]:
    head = text.read(1 << 16)
    text.seek(0)
    if not _is_document(head):
        lines = (line.strip() for line in _lines(text, path))
        yield from ((number, line) for number, line in enumerate(lines, 1) if line)
        return
    document = text.read(MAX_DOCUMENT_BYTES + 1)
    if len(document) > MAX_DOCUMENT_BYTES:
        raise NeedsDecision(f"{path} is over the limit of 256 MiB for one JSON document. Save it as JSON Lines.")
    items = list(_document_items(document.rstrip("\x1a")))
    if items[-1:] == [None]:
        raise NeedsDecision(f"{path} is cut off: its array is never closed. Put the whole file in its place.")
    yield from enumerate(filter(None, items), 1)


def _is_document(head: str) -> bool:
    """An array, or objects that span lines. A broken first line does not make JSON Lines a document."""
    lines = [line.strip() for line in re.split(r"[\r\n]+", head.strip())]
    if lines[0].startswith("["):
        with contextlib.suppress(ValueError, RecursionError):
            json.loads(lines[0])
            return not any(line.startswith("{") for line in lines[1:2])
        return True
    return lines[0].startswith("{") and any(line.startswith(('"', ",")) for line in lines[1:2])


def _document_items(document: str) -> Iterator[str | None]:
    """The text of each item, untouched: parsing and printing it again could change its numbers.

    None comes last if the array is not closed.
    """
    depth, start, in_array = 0, 0, False
    for token in _JSON_TOKEN.finditer(document):
        mark = token[0]
        if depth == 0:
            if mark == "," or mark == ("]" if in_array else "["):
                in_array ^= mark != ","
                continue
            start = token.start()
        depth = max(0, depth + (mark in ("{", "[")) - (mark in ("}", "]")))
        if depth == 0:
            yield document[start : token.end()]
    if depth:
        yield document[start:]
    if in_array:
        yield None
