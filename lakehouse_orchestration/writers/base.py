"""What both writers do."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.config.plurals import counted
from lakehouse_orchestration.config.types import DataType
from lakehouse_orchestration.storage.commits import Note
from lakehouse_orchestration.storage.log_actions import DataFile
from lakehouse_orchestration.storage.object_path import Location
from lakehouse_orchestration.tables.properties import FileOptions
from lakehouse_orchestration.tables.stored import StoredTable


@dataclass
class Written:
    inserted: int = 0
    updated: int = 0
    deleted: int = 0

    def __iadd__(self, other: Written) -> Self:
        self.inserted += other.inserted
        self.updated += other.updated
        self.deleted += other.deleted
        return self


def count_rows(files: Iterable[DataFile]) -> int:
    return sum(file.live_rows for file in files)


def refuse_miscount(table: Location, expected: int, written: int) -> None:
    """Every rewrite calls this before it commits."""
    if written != expected:
        raise NeedsDecision(
            f"A rewrite of files of {table} should have given {counted(expected, 'row')} by the Delta log, but gave "
            f"{written:,}, so it was not committed. A data file or its statistics may be damaged. Run `lakehouse "
            "verify` on the table."
        )


@dataclass(frozen=True)
class Replacement:
    """The new form of a table whose rows are all replaced."""

    columns: Mapping[str, DataType]
    partition_by: Sequence[str]


@dataclass(frozen=True)
class Prepared:
    """The files that a copy of a transaction has written in another process, and what its writer knows of them."""

    paths: Sequence[Location]
    details: Any

    def discard(self) -> None:
        for path in self.paths:
            path.unlink(missing_ok=True)


class Transaction(abc.ABC):
    """One guarded commit, whose rows may come a part at a time. It either appends or merges.

    Without a change feed, the in-process writer's may also take appended rows after its merges.
    """

    @abc.abstractmethod
    def append(self, rows: pa.Table) -> None: ...

    @abc.abstractmethod
    def merge(self, upserts: pa.Table, deletes: pa.Table, on: Sequence[str]) -> None:
        """Each has whole rows. A value of the columns `on` is in at most one upsert of the transaction."""

    @abc.abstractmethod
    def prepared(self) -> Prepared:
        """Ends a copy of the transaction, which was made before it had rows. Only Spark's copies may merge."""

    @abc.abstractmethod
    def take(self, prepared: Prepared) -> None:
        """Makes the rows of a copy part of this commit."""

    @abc.abstractmethod
    def commit(self, note: Note | None = None) -> Written:
        """With a `note`, it commits even if no row changes."""


class Writer(abc.ABC):
    def __init__(self, stored: StoredTable, options: FileOptions) -> None:
        self.stored, self.options = stored, options

    @abc.abstractmethod
    def begin(self, replacement: Replacement | None = None) -> Transaction: ...

    def append(
        self, parts: Iterable[pa.Table], note: Note | None = None, replacement: Replacement | None = None
    ) -> Written:
        transaction = self.begin(replacement)
        for rows in parts:
            transaction.append(rows)
        return transaction.commit(note)

    def rewrite(self, parts: Iterable[pa.Table], note: Note | None, replacement: Replacement) -> None:
        """`parts` are all of the table's rows in their new form."""
        transaction, expected, written = self.begin(replacement), self.stored.log.rows, 0
        for rows in parts:
            transaction.append(rows)
            written += len(rows)
        refuse_miscount(self.stored.path, expected, written)
        transaction.commit(note)

    def merge(self, upserts: pa.Table, deletes: pa.Table, on: Sequence[str], note: Note | None = None) -> Written:
        transaction = self.begin()
        transaction.merge(upserts, deletes, on)
        return transaction.commit(note)

    def delete(self, rows: pa.Table, on: Sequence[str], note: Note | None = None) -> Written:
        return self.merge(rows.slice(0, 0), rows, on, note)

    def set_properties(self, wanted: Mapping[str, str | None]) -> None:
        """None removes one."""
        properties = self.stored.log.properties
        if changed := {key: value for key, value in wanted.items() if properties.get(key) != value}:
            self._set_properties(changed)

    @abc.abstractmethod
    def _set_properties(self, changed: Mapping[str, str | None]) -> None: ...

    @abc.abstractmethod
    def set_comments(self, description: str | None, comments: Mapping[str, str]) -> None: ...

    @abc.abstractmethod
    def add_columns(self, columns: Mapping[str, DataType]) -> None:
        """`columns` are all that the table is to have, in their order."""

    @abc.abstractmethod
    def add_constraint(self, name: str, condition: str) -> None:
        """The caller has found that the stored rows meet it."""

    @abc.abstractmethod
    def drop_constraint(self, name: str) -> None: ...

    @abc.abstractmethod
    def allow_null(self, column: str) -> None: ...

    @abc.abstractmethod
    def restore(self, version: int) -> None: ...

    @abc.abstractmethod
    def compact(self) -> None:
        """Merge small files, if that is cheap enough to follow each batch."""
