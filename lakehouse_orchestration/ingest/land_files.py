"""Brings the records of landing files into bronze. A file's path stands for a topic, and a line for an offset."""

from __future__ import annotations

import itertools
import logging
import time
from collections.abc import Iterator

import pyarrow as pa

from lakehouse_orchestration.config.errors import NeedsDecision
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.ingest.land import Landed, append, gap_error
from lakehouse_orchestration.sources.file_records import read_records
from lakehouse_orchestration.sources.files import FileProgress, LandingFile, RunningDigest, list_files, unread_files
from lakehouse_orchestration.sources.offsets import Gap
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.delta_log import FORMAT_PROPERTY
from lakehouse_orchestration.tables.read_files import FORMAT, MAX_IN_NOTE, move_to_segment, read_files
from lakehouse_orchestration.tables.store import TableStore
from lakehouse_orchestration.writers.store import WritableStore, locked

log = logging.getLogger(__name__)
# Until they land, its records are Python objects, which take several times this.
_MAX_BATCH_BYTES = 48 << 20


def waiting_files(store: TableStore, table: Table, settle_seconds: int = 0) -> list[LandingFile]:
    """The files with something unread, that have not been written to for `settle_seconds`."""
    files = unread_files(list_files(store.engine.project, table.source.files or ""), read_files(store))
    return [file for file in files if abs(time.time() - file.modified / 1e9) >= settle_seconds]


def _past_what_was_read(
    file: LandingFile, table: Table, saved: FileProgress
) -> tuple[Iterator[tuple[int, bytes]], RunningDigest] | None:
    """None if the records that were read are no longer the file's first."""
    records, digest = read_records(file.path, table, saved.records), RunningDigest()
    for _, record in itertools.islice(records, saved.records):
        digest.add(record)
    return (records, digest) if not saved.records or str(digest) == saved.digest else None


def changed_files(store: TableStore, table: Table) -> list[Gap]:
    read = read_files(store)
    known = [file for file in waiting_files(store, table) if file.name in read]
    changed = [file for file in known if _past_what_was_read(file, table, read[file.name]) is None]
    return [Gap(kind="changed", source=file.name) for file in changed]


class _Lander:
    def __init__(self, store: WritableStore, table: Table, landed: Landed) -> None:
        self.store, self.table, self.landed = store, table, landed
        self.rows: list[tuple[str, int, int, int, bytes]] = []
        self.size = 0
        self.is_unsaved = False

    def read(self, file: LandingFile) -> None:
        files = self.store.landed.files
        saved = read_files(self.store).get(file.name, FileProgress())
        rest = _past_what_was_read(file, self.table, saved)
        if rest is None:
            raise gap_error(self.table, [Gap(kind="changed", source=file.name)])
        (records, digest), count = rest, saved.records
        try:
            for number, record in records:
                digest.add(record)
                count += 1
                self.rows.append((file.name, saved.version, number, file.modified // 1000, record))
                self.size += len(record)
                if len(self.rows) >= self.table.source.batch_records or self.size >= _MAX_BATCH_BYTES:
                    files[file.name] = FileProgress(records=count, digest=str(digest), version=saved.version)
                    self.flush()
        except NeedsDecision:
            # Mending the file may change its earlier records too, so those not yet written are left.
            self.rows = [row for row in self.rows if row[0] != file.name]
            raise
        files[file.name] = FileProgress(
            size=file.size,
            modified=file.modified,
            stamp=file.stamp,
            records=count,
            digest=str(digest),
            version=saved.version,
            complete=True,
        )
        self.is_unsaved = True

    def flush(self) -> None:
        if len(self.store.landed.files) > MAX_IN_NOTE and (self.rows or self.is_unsaved):
            self.store.writer("bronze").set_properties({FORMAT_PROPERTY: str(FORMAT)})
            move_to_segment(self.store)
        if self.rows:
            names = ["topic", "partition", "offset", "timestamp", "value"]
            append(
                self.store,
                self.table,
                pa.table(list(map(pa.array, zip(*self.rows, strict=True))), names=names),
                self.landed,
            )
        elif self.is_unsaved:
            self.store.save_landed()
        self.rows, self.size, self.is_unsaved = [], 0, False


def land_files(engine: Engine, table: Table, landed: Landed, settle_seconds: int = 0) -> None:
    """A file that cannot be read fails the run, once the others are in."""
    with locked(engine, table.name) as store:
        store.ready_bronze(table)
        lander, problems = _Lander(store, table, landed), []
        for file in waiting_files(store, table, settle_seconds):
            try:
                lander.read(file)
            except NeedsDecision as error:
                problems.append(str(error))
        lander.flush()
        if not read_files(store) and not problems and not settle_seconds:
            log.warning("%s: no file matches %s yet", table.name, table.source.files)
    if problems:
        raise NeedsDecision("\n".join(problems))
