"""Compares mirrored tables with their database while it takes writes.

A version of silver is compared with a later snapshot of the database. Then silver catches up past that snapshot. A key
that differed is a finding only if no record has changed it meanwhile; else it was in flight, and is looked at again.
"""

from __future__ import annotations

import contextlib
import datetime
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lakehouse_orchestration.config.errors import LakehouseError, NeedsDecision
from lakehouse_orchestration.config.plurals import stated
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core import position, row_texts
from lakehouse_orchestration.core.columns import DROPPED, HELD, SKIPPED, TRUNCATE, has_op
from lakehouse_orchestration.core.comparison import mask
from lakehouse_orchestration.core.keys import Keys
from lakehouse_orchestration.ingest.batch import validated
from lakehouse_orchestration.ingest.context import ReadContext
from lakehouse_orchestration.ingest.erased_subjects import Erased
from lakehouse_orchestration.ingest.intake import Intake
from lakehouse_orchestration.ingest.open_table import open_for_write
from lakehouse_orchestration.ingest.sync import Synced, catch_up
from lakehouse_orchestration.operations.compare.differences import MAX_DIFFERENCES, Difference, Search
from lakehouse_orchestration.operations.compare.pairing import Pairing, pair
from lakehouse_orchestration.operations.mirrors.tending import tend, wait_for_connector
from lakehouse_orchestration.quality.results import SAMPLE_ROWS, CheckResult, keep_results
from lakehouse_orchestration.sources.databases import open_database
from lakehouse_orchestration.sources.databases.base import Database
from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.long_reads import long_read
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.tables import audit_trail, bronze, journal
from lakehouse_orchestration.tables.store import TableStore

CHECK = "compare"
# A key that changes during each of so many looks is left undecided.
_LOOKS = 4
_KINDS = {
    "changed": "differ from the database",
    "missing": "are only in the database",
    "extra": "are only in silver",
    "repeated": "are in the database more than once",
}


@dataclass
class Comparison:
    """Of one table. With a `reason`, it was not compared; with an `error`, it should have been."""

    table: Table
    rows: int = 0
    findings: dict[int, Difference] = field(default_factory=dict)
    # By cause, how many keys differ for a reason that is known.
    excused: Counter[str] = field(default_factory=Counter)
    pairing: Pairing | None = None
    reason: str | None = None
    error: LakehouseError | None = None
    is_cut_short: bool = False
    # When the database was last read, and the state of the table that it was compared with.
    read_at: datetime.datetime = field(default_factory=audit_trail.now)
    context: ReadContext | None = None
    # The keys to look at next. None stands for all.
    suspects: dict[int, Difference] | None = None

    @property
    def passed(self) -> bool:
        return not (self.findings or self.error)

    @property
    def counts(self) -> Counter[str]:
        return Counter(each.kind for each in self.findings.values())

    @property
    def notes(self) -> list[str]:
        columns = self.pairing.set_aside if self.pairing else {}
        return [
            *([f"not compared, since {self.reason}"] if self.reason else []),
            *(f"the column {name} is set aside, since {why}" for name, why in columns.items()),
            *(f"{stated(count, 'rows are')} set aside, since {why}" for why, count in self.excused.items()),
        ]

    def samples(self) -> list[dict[str, Any]]:
        found, shown = [], Counter[str]()
        for each in self.findings.values():
            shown[each.kind] += 1
            if self.pairing and shown[each.kind] <= SAMPLE_ROWS:
                row = (each.in_database or each.in_silver)[0]
                sample = {"finding": each.kind} | {name: row_texts.readable(row[name]) for name in self.pairing.key}
                found.append(sample | ({"columns": ", ".join(each.columns)} if each.columns else {}))
        return found

    def as_check(self) -> CheckResult:
        found = "; ".join(stated(count, f"rows {_KINDS[kind]}") for kind, count in self.counts.items())
        found += f"; the search ends at {MAX_DIFFERENCES:,}" if self.is_cut_short else ""
        verdict = f"{found}. Run `lakehouse compare {self.table.name} --repair` to correct them." if found else ""
        verdict = str(self.error or verdict or ("" if self.reason else f"All {self.rows:,} rows equal the database."))
        return CheckResult(
            name=CHECK,
            passed=self.passed,
            is_error=True,
            message=" ".join([verdict, *(f"{note[0].upper()}{note[1:]}." for note in self.notes)]).strip(),
            numbers={"rows": self.rows, **self.counts},
            samples=self.samples(),
        )


def comparable(project: Project) -> list[Table]:
    """The tables of the mirrors that have a database."""
    mirrors = project.settings.mirrors
    return [project.tables[name] for name, found in sorted(project.mirrored.items()) if mirrors[found.mirror].database]


def compare(engine: Engine, mirror: str, tables: Sequence[Table]) -> list[Comparison]:
    return _settled(engine, mirror, [Comparison(table) for table in tables])


def compare_again(engine: Engine, mirror: str, earlier: Sequence[Comparison]) -> list[Comparison]:
    """Only the keys that differed, unless the search had ended before it saw them all."""
    found = [
        Comparison(each.table)
        if each.is_cut_short
        else Comparison(each.table, excused=each.excused.copy(), suspects=dict(each.findings))
        for each in earlier
    ]
    return _settled(engine, mirror, found)


def _settled(engine: Engine, mirror: str, found: list[Comparison]) -> list[Comparison]:
    """The tables are of one mirror, and take each step together, since waiting for its connector takes seconds."""
    tend(kafka := Kafka(engine.project), mirror)
    unsettled = found
    with long_read(engine.project), contextlib.closing(Intake(kafka)) as intake:
        for look in range(_LOOKS + 1):
            wait_for_connector(kafka, mirror)
            with open_database(mirror, engine.project.settings.mirrors[mirror], engine.project.root) as database:
                for each in unsettled:
                    try:
                        _step(engine, intake, database, each, may_look=look < _LOOKS)
                    except LakehouseError as error:
                        each.error, each.suspects = error, {}
            if not (unsettled := [each for each in unsettled if each.suspects != {}]):
                break
    for each in found:
        if (store := TableStore(engine, each.table.name)).has("silver"):
            keep_results(store, [each.as_check()])
    return found


def _step(engine: Engine, intake: Intake, database: Database, found: Comparison, *, may_look: bool) -> None:
    """Catches up, judges the last look by what has come since, and looks again at what was in flight."""
    context = _caught_up(engine, intake, found.table)
    if found.context and found.suspects:
        _judge(found, context)
    if found.suspects == {}:
        return
    if not may_look:
        if found.suspects is None:
            raise NeedsDecision(f"{found.table.name} was truncated or altered during each comparison. Try again.")
        found.excused["they changed every time that they were compared"] += len(found.suspects)
        found.suspects = {}
        return
    labels = engine.project.mirrored[found.table.name].sources
    sources = [each for each in database.catalog() if each.label in labels]
    pairing = found.pairing = pair(context.table, sources, has_own_connector=bool(database.mirror.connector))
    found.context, found.rows, found.read_at = context, context.store["silver"].log.rows, audit_trail.now()
    if not (sources and pairing.key):
        no_key = "its key cannot be compared" if context.table.key else "it is an append-only log"
        found.reason, found.suspects = no_key if sources else "the database has no such table", {}
        return
    search = Search(database, context.store["silver"], pairing, context.table.key)
    database.begin_snapshot()
    try:
        if found.suspects is None:
            found.suspects, found.findings, found.excused = search.everywhere(), {}, Counter()
            found.is_cut_short = len(found.suspects) >= MAX_DIFFERENCES
        else:
            found.suspects = search.among(found.suspects)
    finally:
        database.query("ROLLBACK")


def _caught_up(engine: Engine, intake: Intake, table: Table) -> ReadContext:
    if TableStore(engine, table.name).is_paused:
        raise NeedsDecision(
            f"{table.name} is paused, so it cannot be compared. Run `lakehouse resume {table.name}` first."
        )
    catch_up(engine, table, intake, synced := Synced())
    if synced.errors:
        raise synced.errors[0]
    with open_for_write(engine, table) as context:
        context.store.pin()
    return context


def _judge(found: Comparison, now: ReadContext) -> None:
    assert found.context and found.pairing and found.suspects
    changed = _changed_since(found.context, now, found.pairing)
    if changed is None:
        found.suspects = None
        return
    settled = {key: each for key, each in found.suspects.items() if key not in changed}
    held = _held_keys(now, found.pairing) if settled else set()
    erased = Erased(now.project) if now.table.subject else None
    subjects = {column: erased.of_kind(kind) for kind, column in now.table.subject.items()} if erased else {}
    for key, each in settled.items():
        if key in held:
            found.excused["their newest record is quarantined, dropped by a rule, or skipped"] += 1
        elif (
            erased
            and not each.in_silver
            and any(
                erased.hash_of(row.get(column)) in hashes
                for row in each.in_database
                for column, hashes in subjects.items()
            )
        ):
            found.excused["they belong to erased people"] += 1
        else:
            found.findings[key] = each
    found.suspects = {key: each for key, each in found.suspects.items() if key in changed}
    if found.is_cut_short and not found.findings:
        # The rest of the table has not been looked at.
        found.suspects = None


def _changed_since(then: ReadContext, now: ReadContext, pairing: Pairing) -> set[int] | None:
    """The hashes of the keys that records have changed in between. None if that may be any."""
    seen, earlier = now.progress.seen, then.progress.seen
    if (now.declaration, seen.snapshots, now.progress.rewrites) != (
        then.declaration,
        earlier.snapshots,
        then.progress.rewrites,
    ):
        return None
    changed: set[int] = set()
    parts = bronze.scan(now.store, then.progress.batch + 1, now.progress.batch)
    for records in bronze.in_batches(parts, now.table.source.batch_records):
        entries = validated(now, records).entries
        if has_op(entries, TRUNCATE).any():
            return None
        changed.update(pairing.key_hashes(entries.filter(mask(entries["_has_key"]))).tolist())
    return changed


def _held_keys(context: ReadContext, pairing: Pairing) -> set[int]:
    store, table, operations = context.store, context.table, (HELD, DROPPED, SKIPPED)
    # Skipped records are not among the entries that the journal keeps at hand.
    parts = store["journal"].scan([*table.key, "_op"]) if store.landed.skips else [journal.lookups(store, *operations)]
    keys = store["journal"].stacked(
        (rows.filter(has_op(rows, *operations)).select(table.key) for rows in parts), table.key
    )
    if not len(keys):
        return set()
    entries = journal.entries_of(store, Keys(keys))
    order, starts = position.in_order(entries, table)
    newest = entries.take(order[np.roll(starts, -1)])
    return set(pairing.key_hashes(newest.filter(has_op(newest, *operations))).tolist())
