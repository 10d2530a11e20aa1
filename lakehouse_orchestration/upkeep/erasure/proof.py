"""Opens the files themselves, past the log and with another reader than Spark, to look for an erased person."""

from __future__ import annotations

import contextlib
import json
import re
import string
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from lakehouse_orchestration.ingest.erased_subjects import Erased
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.files import files_under
from lakehouse_orchestration.storage.log_actions import open_parquet
from lakehouse_orchestration.storage.object_path import Location
from lakehouse_orchestration.upkeep.targets import Target

_CHUNK = 16 << 20


@dataclass
class Proof:
    """`rows` counts, by file, the rows that still name the person. `traces` are the files with one of their texts."""

    files: int = 0
    texts: int = 0
    rows: dict[Location, int] = field(default_factory=dict)
    traces: set[Location] = field(default_factory=set)


class Scan:
    def __init__(self, erased: Erased, texts: Iterable[str]) -> None:
        self._erased, self._proof = erased, Proof()
        self._spellings = {each.encode(): text for text in texts for each in _spellings(text)}
        choices = b"|".join(map(re.escape, sorted(self._spellings, key=len, reverse=True))) or rb"(?!)"
        self._pattern = re.compile(rb"(?<![\w-])(?:" + choices + rb")(?![\w-])")
        self._found: dict[str, set[Location]] = {}
        self._shared: set[str] = set()

    def table(self, target: Target, subject: dict[str, str]) -> None:
        # With column mapping, files have other names for the columns.
        stored = DeltaLog(target.path).schema.physical_names
        columns = {stored[column]: self._erased.of_kind(kind) for kind, column in subject.items() if column in stored}
        # Without a subject column, nothing shows that a row is someone else's.
        is_typed = bool(columns) and (target.layer in ("journal", "silver") or target.schema == "converted")
        for path in files_under(target.path):
            found = self._file(path, columns)
            if (
                is_typed
                and path.suffix == ".parquet"
                and "_delta_log" not in path.parts
                and path not in self._proof.rows
            ):
                # Someone else's row has it too.
                self._shared |= found

    def rows(self, place: Location, rows: Iterable[dict[str, Any]], subject: dict[str, str]) -> None:
        """For what is no file."""
        columns = {column: self._erased.of_kind(kind) for kind, column in subject.items()}
        for row in rows:
            if any(column in row and self._erased.hash_of(row[column]) in own for column, own in columns.items()):
                self._proof.rows[place] = self._proof.rows.get(place, 0) + 1
            for value in (value for value in row.values() if isinstance(value, str)):
                for text in self._pattern.findall(value.encode()):
                    self._found.setdefault(self._spellings[text], set()).add(place)

    def folder(self, folder: Location) -> None:
        for path in files_under(folder):
            self._file(path, {})

    def _file(self, path: Location, columns: dict[str, set[str]]) -> set[str]:
        self._proof.files += 1
        found: set[str] = set()
        # Ingest goes on meanwhile, and replaces small files.
        with contextlib.suppress(FileNotFoundError):
            for content in self._parquet(path, columns) if path.suffix == ".parquet" else _chunks(path):
                found |= {self._spellings[each] for each in self._pattern.findall(content)}
        for text in found:
            self._found.setdefault(text, set()).add(path)
        return found

    def _parquet(self, path: Location, columns: dict[str, set[str]]) -> Iterator[bytes]:
        import pyarrow

        try:
            file = open_parquet(path)
        except pyarrow.ArrowInvalid:
            # A write that began after the erasure is under way.
            return
        for batch in file.iter_batches(10_000):
            for name in columns.keys() & set(batch.schema.names):
                counts = batch[name].drop_null().value_counts().to_pylist()
                if rows := sum(n["counts"] for n in counts if self._erased.hash_of(n["values"]) in columns[name]):
                    self._proof.rows[path] = self._proof.rows.get(path, 0) + rows
            for column in batch.columns if self._spellings else ():
                yield b"\n".join(_texts(column))

    def result(self) -> Proof:
        own = set(self._spellings.values()) - self._shared
        self._proof.texts = len(own)
        self._proof.traces = {path for text in own for path in self._found.get(text, ())}
        return self._proof


def _spellings(text: str) -> set[str]:
    """As it is, in a raw JSON record, and in the Markdown that Dagster stores as JSON."""
    escaped = re.sub(f"([{re.escape(string.punctuation)}])", r"\\\1", text)
    return {text, json.dumps(text)[1:-1], json.dumps(escaped)[1:-1]}


def _chunks(path: Location) -> Iterator[bytes]:
    with path.open("rb") as file:
        tail = b""
        while chunk := file.read(_CHUNK):
            yield tail + chunk
            tail = chunk[-2000:]


def _texts(column: Any) -> Iterator[bytes]:
    import pyarrow

    kinds = pyarrow.types
    if kinds.is_struct(column.type):
        for child in column.flatten():
            yield from _texts(child)
    elif kinds.is_nested(column.type):
        yield from _texts(column.values)
    elif any(test(column.type) for test in (kinds.is_string, kinds.is_binary, kinds.is_large_string)):
        yield from column.drop_null().unique().cast(pyarrow.large_binary()).to_pylist()
