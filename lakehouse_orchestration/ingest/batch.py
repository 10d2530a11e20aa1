"""Bronze records that are decoded and validated, and what the table's progress keeps of them."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core import epochs, inherit, position, snapshot_marks
from lakehouse_orchestration.core.arrow_types import whole
from lakehouse_orchestration.core.binlog_restarts import note_restarts
from lakehouse_orchestration.core.columns import (
    DELETE,
    MARKER,
    RECORD_ID,
    TRUNCATE,
    UNPOSITIONED,
    UPSERT,
    has_op,
    position_field,
)
from lakehouse_orchestration.core.comparison import is_among, is_set, mask, numbers
from lakehouse_orchestration.core.keys import index_in
from lakehouse_orchestration.core.tombstones import is_tombstone
from lakehouse_orchestration.core.validate import Validated, validate
from lakehouse_orchestration.ingest.context import ReadContext
from lakehouse_orchestration.ingest.decoding import Decoding, schemas_for
from lakehouse_orchestration.quality.rules import fails
from lakehouse_orchestration.tables import quarantine
from lakehouse_orchestration.tables.progress import JournalSummary, covered_by

MAX_UNDECLARED = 200


@dataclass
class Batch:
    """`changes` and `records` go together row by row, so a record with several changes is repeated."""

    records: pa.Table
    validated: Validated
    table: Table

    @property
    def changes(self) -> pa.Table:
        return self.validated.changes

    @cached_property
    def outcomes(self) -> Counter[str]:
        return Counter({each["values"]: each["counts"] for each in self.changes["_op"].value_counts().to_pylist()})

    @cached_property
    def entries(self) -> pa.Table:
        return self.validated.journal_entries(self.table)

    @property
    def held(self) -> pa.Table:
        """Its rows for the quarantine."""
        held = quarantine.held(self.records, self.changes["_problem"])
        return held.filter(index_in(held, held.select(RECORD_ID)) == np.arange(len(held)))

    @cached_property
    def record_count(self) -> int:
        return len(self.records) - int(np.count_nonzero(numbers(self.changes["_part"])))

    @cached_property
    def is_incomplete(self) -> bool:
        return bool((is_set(self.changes["_missing"]) & has_op(self.changes, UPSERT)).any())

    @cached_property
    def has_snapshot(self) -> bool:
        return bool(position.in_snapshot(self.changes).any())

    @cached_property
    def undeclared(self) -> list[str]:
        return sorted(whole(self.changes["_undeclared"]).flatten().unique().to_pylist())


def validated(context: ReadContext, records: pa.Table, begun: Decoding | None = None) -> Batch:
    """`begun` may have been decoding these records since they were read."""
    engine, table = context.store.engine, context.table
    if begun and begun.table != table:
        begun.cancel()
        begun = None
    # So that the context's registry has seen their schemas, whose defaults the table takes on.
    schemas_for(records, context.registry)
    decoded = (begun or Decoding(engine, table, len(records)).add(records)).result()
    if len(decoded) > len(records):
        records = records.take(np.cumsum(numbers(decoded["_part"]) == 0) - 1)
    changes = position.placed(decoded, records, table, context.declaration)
    is_skipped = covered_by(context.store.landed.skips, records)
    return Batch(records, validate(changes, table, is_skipped, context.transform, partial(fails, engine, table)), table)


def summarize(context: ReadContext, batch: Batch) -> None:
    """Note in the progress which of the rarer things the journal now holds."""
    progress, seen, changes, table = context.progress, context.progress.seen, batch.changes, context.table

    def known(*values: int | None) -> list[int]:
        return [value for value in values if value is not None]

    first, last = pc.min_max(changes["_emitted"]).as_py().values()
    last_unpositioned = pc.max(changes["_emitted"].filter(is_among(changes["_snapshot"], [UNPOSITIONED]))).as_py()
    has_moves = bool(inherit.is_move(changes).any())
    seen.published += batch.outcomes[UPSERT] + batch.outcomes[DELETE]
    seen.by_kafka_order = seen.by_kafka_order or bool(position.is_in_kafka_order(changes, table).any())
    seen.first_emitted = min(known(seen.first_emitted, first), default=None)
    seen.last_emitted = max(known(seen.last_emitted, last), default=None)
    seen.last_unpositioned = max(known(seen.last_unpositioned, last_unpositioned), default=None)
    seen.deletes |= bool(batch.outcomes[DELETE] or mask(changes["_vacates"]).any() or is_tombstone(changes).any())
    seen.truncates |= bool(batch.outcomes[TRUNCATE])
    seen.incomplete |= (batch.is_incomplete or has_moves) and bool(table.key)
    seen.moves |= has_moves
    if batch.has_snapshot and table.key:
        seen.snapshots = position.with_new_snapshots(seen.snapshots, changes)
    if seen.snapshots:
        _note_streaming(seen.snapshots, snapshot_marks.sent_by_connector(changes))
    progress.undeclared = list(dict.fromkeys([*progress.undeclared, *batch.undeclared]))[:MAX_UNDECLARED]


def _note_streaming(snapshots: list[position.Snapshot], changes: pa.Table) -> None:
    if all(snapshot.is_placed for snapshot in snapshots):
        if epochs.lacks_marks(changes, snapshots):
            snapshots[-1].is_placed = False
        else:
            epochs.complete_by_streaming(snapshots, changes)


def place_snapshots(context: ReadContext, before: JournalSummary | None = None, last_applied: int = 0) -> bool:
    """Once the journal has what was summarized.

    True if a change of the batches up to `last_applied` has another epoch now than by the summary `before`.
    """
    seen, journal = context.progress.seen, context.store["journal"]
    if not seen.snapshots or all(snapshot.is_placed for snapshot in seen.snapshots):
        return False
    changes, has_moved = partial(journal.scan, epochs.EPOCH_COLUMNS), False
    seen.snapshots = snapshot_marks.placed_snapshots(seen.snapshots, changes, seen.restart_epochs)
    earlier = before if before and before.last_emitted is not None else None
    for part in changes() if earlier or any(map(epochs.awaits_streaming, seen.snapshots)) else ():
        epochs.complete_by_streaming(seen.snapshots, snapshot_marks.sent_by_connector(part))
        # The epoch of a tombstone counts for nothing.
        is_applied = ~has_op(part, MARKER) & (numbers(position_field(part, "batch")) <= last_applied)
        has_moved = has_moved or bool(earlier and (earlier.epochs(part) != seen.epochs(part))[is_applied].any())
    return has_moved


def count(context: ReadContext, batch: Batch) -> None:
    """For records that silver meets for the first time."""
    failures = Counter({name: int(failed.sum()) for name, failed in batch.validated.failures.items()})
    seen = context.progress.seen
    known = len(seen.restarts)
    note_restarts(seen.restarts, seen.restart_records, seen.binlog, batch.changes)
    if seen.snapshots and len(seen.restarts) > known:
        # A snapshot's epoch is above those of the changes before it, which may just have risen.
        seen.snapshots[-1].is_placed = False
    context.progress.records += batch.record_count
    context.progress.rule_failures = dict(Counter(context.progress.rule_failures) + failures)
