"""Finds the rows of some keys in a table's files.

A file is scanned the first times that it is searched. One that outlives a batch then gets a key index, and a local
copy of the columns that are wanted of it, so that a search costs what it finds. Both are caches of this process. They
follow the log: a file that OPTIMIZE makes is a new file, and one that has left the table is forgotten.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from pyroaring import BitMap64

from lakehouse_orchestration.core import key_index
from lakehouse_orchestration.core.arrow_types import stacked
from lakehouse_orchestration.core.comparison import Indexes, extreme, sorting_order
from lakehouse_orchestration.core.keys import Keys
from lakehouse_orchestration.storage import deletion_vectors
from lakehouse_orchestration.storage.data_files import stored_rows
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.file_cache import RECENT_FILES, mapped
from lakehouse_orchestration.storage.log_actions import DataFile
from lakehouse_orchestration.storage.object_path import Location

# Parquet is read and written outside Python's global lock.
FILE_THREADS = ThreadPoolExecutor(min(8, os.cpu_count() or 1), "parquet")
# A batch searches a file twice: for the rows that it folds, and for those that it replaces.
_SCANS = 2
_SMALL_BYTES = 1 << 20


def may_hold(log: DeltaLog, files: Iterable[DataFile], keys: Keys) -> list[DataFile]:
    """By the files' statistics."""
    column = log.schema.physical_names[keys.names[0]]
    return [file for file in files if keys.may_be_between(*file.bounds(column))] if len(keys) else []


@dataclass
class _Known:
    """What this process keeps of one data file."""

    searches: int = 0
    indexes: dict[tuple[str, ...], pa.Table] = field(default_factory=dict)
    # By the names of their columns. With none, it has all.
    copies: dict[tuple[str, ...], pa.Table | None] = field(default_factory=dict)
    newest: pa.Array | None = None
    vector: tuple[deletion_vectors.Descriptor | None, BitMap64] = (None, BitMap64())


# By table: the schema that the rows were read with, and the files by their paths.
_known: dict[Location, tuple[str, dict[str, _Known]]] = {}


@dataclass(frozen=True)
class Found:
    """`rows` are those of the first file, then those of the second, and so on. `numbers` are their places in each."""

    rows: pa.Table
    numbers: list[tuple[DataFile, Indexes]]


class KeySearch:
    def __init__(self, log: DeltaLog) -> None:
        self._log, schema = log, log.metadata["schemaString"]
        read_with, files = _known.get(log.path, (schema, {}))
        self._files = {file.path: files[file.path] for file in log.files if read_with == schema and file.path in files}
        _known[log.path] = schema, self._files

    def _of(self, file: DataFile) -> _Known:
        return self._files.get(file.path) or self._files.setdefault(file.path, _Known())

    def deleted(self, file: DataFile) -> BitMap64:
        """The numbers of the rows that its deletion vector marks. The caller does not change them."""
        known, described = self._of(file), file.vector
        if (vector := known.vector)[0] != described:
            vector = known.vector = described, deletion_vectors.read(self._log.path, described)
        return vector[1]

    def remember_deleted(self, file: DataFile, numbers: BitMap64) -> None:
        self._of(file).vector = file.vector, numbers

    def pieces(self, file: DataFile, names: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """All of a file's rows in their order, with those that its deletion vector marks."""
        copies = self._of(file).copies
        rows = copies.get(tuple(names or ())) or copies.get(()) or RECENT_FILES.get(self._log, file)
        if rows is not None:
            yield rows.select(names) if names else rows
            return
        for rows in stored_rows(self._log, file, names):
            if not names and len(rows) == file.rows:
                RECENT_FILES.put(self._log, file, rows)
            yield rows

    def not_older_than(self, positions: pa.Array, keys: Keys) -> list[DataFile]:
        """The files that may hold one of the keys, less those whose every row is from before all the positions."""

        def newest_in(file: DataFile) -> pa.Array:
            known = self._of(file)
            known.searches += 1
            if known.newest is None:
                own = [extreme(rows[0], is_highest=True) for rows in self.pieces(file, ["_position"])]
                known.newest = extreme(pa.concat_arrays([pa.nulls(1, positions.type), *own]), is_highest=True)
            return known.newest

        files = may_hold(self._log, self._log.files, keys)
        is_known = all(self._of(file).newest is not None for file in files)
        newest = list((map if is_known else FILE_THREADS.map)(newest_in, files))
        # A stable order, so a file whose newest row equals the oldest position comes after it.
        order = sorting_order([pa.concat_arrays([extreme(positions, is_highest=False), *newest])]).tolist()
        return [files[place - 1] for place in sorted(order[order.index(0) + 1 :])] if files else []

    def find(self, files: Iterable[DataFile], keys: Keys, names: Sequence[str] | None = None) -> Found:
        """The live rows that have one of the keys. `names` must have the columns of the keys."""
        log, files = self._log, may_hold(self._log, files, keys)
        hashed = tuple(name for name in keys.names if not log.columns[name].children)
        is_indexed = bool(hashed) and any(self._of(file).searches >= _SCANS for file in files)
        wanted = np.unique(key_index.hashes_of(keys.rows.select(hashed))) if is_indexed else None

        def in_file(file: DataFile) -> tuple[Indexes, list[pa.Table]]:
            known = self._of(file)
            known.searches += 1
            if wanted is None or known.searches <= _SCANS:
                found = [np.zeros(0, bool), *map(keys.holds, self.pieces(file, keys.names))]
                numbers = np.flatnonzero(np.concatenate(found))
            else:
                numbers = key_index.candidates(self._index(file, hashed), wanted)
            if deleted := self.deleted(file):
                numbers = numbers[~np.fromiter(map(deleted.__contains__, numbers.tolist()), bool, len(numbers))]
            return numbers, self._take(file, numbers, names) if len(numbers) else []

        results = list(FILE_THREADS.map(in_file, files))
        columns = {name: log.columns[name] for name in names or log.columns}
        rows = stacked((rows for _, parts in results for rows in parts), columns).combine_chunks()
        # Two keys can have one hash.
        is_hit = keys.holds(rows) if is_indexed else np.ones(len(rows), bool)
        by_file = np.split(is_hit, np.cumsum([len(numbers) for numbers, _ in results]))
        hits = [(file, own[0][hit]) for file, own, hit in zip(files, results, by_file, strict=False) if hit.any()]
        return Found(rows if is_hit.all() else rows.filter(is_hit), hits)

    def _index(self, file: DataFile, names: tuple[str, ...]) -> pa.Table:
        indexes = self._of(file).indexes
        if names not in indexes:
            index = key_index.index_of(self.pieces(file, names))
            indexes[names] = (index.nbytes > _SMALL_BYTES and mapped([index])) or index
        return indexes[names]

    def _take(self, file: DataFile, numbers: Indexes, names: Sequence[str] | None) -> list[pa.Table]:
        known, parts, start = self._of(file), [], 0
        has_copy = known.copies.get(wanted := tuple(names or ())) or known.copies.get(())
        if known.indexes and not has_copy and RECENT_FILES.get(self._log, file) is None:
            known.copies[wanted] = mapped(stored_rows(self._log, file, names))
        for rows in self.pieces(file, names):
            for batch in rows.to_batches():
                own = numbers[numbers.searchsorted(start) : numbers.searchsorted(start + len(batch))]
                parts += [pa.table(batch.take(own - start))] if len(own) else []
                start += len(batch)
        return parts
