"""The journal: what became of each bronze record, with its typed values.

It is what silver cannot remember: deletes, truncates, and the past that a late change falls into. The partition
`_lookup = true` holds the few entries that every batch consults. An append-only table journals only the records
that are no row.
"""

from __future__ import annotations

import pyarrow as pa

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core import inherit
from lakehouse_orchestration.core.columns import DELETES, DROPPED, HELD, TRUNCATE, UPSERT, has_op
from lakehouse_orchestration.core.keys import Keys
from lakehouse_orchestration.core.tombstones import is_tombstone
from lakehouse_orchestration.core.truncates import sweeps
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.log_actions import DataFile
from lakehouse_orchestration.tables.store import TableStore


def as_stored(entries: pa.Table, table: Table) -> pa.Table:
    kept = entries if table.identity else entries.filter(~has_op(entries, UPSERT))
    return kept.append_column(
        "_lookup",
        pa.array(has_op(kept, *DELETES, TRUNCATE, HELD, DROPPED) | inherit.is_move(kept) | is_tombstone(kept)),
    )


def as_changes(store: TableStore, stored: pa.Table) -> pa.Table:
    """Entries with their epochs, which are not stored: a snapshot that is seen later can move them."""
    return store.progress.seen.with_epochs(stored.drop_columns("_lookup"))


def _lookup_files(log: DeltaLog) -> list[DataFile]:
    return [file for file in log.files if file.partition == (("_lookup", "true"),)]


def entries_of(store: TableStore, keys: Keys) -> pa.Table:
    return as_changes(store, store["journal"].pick(keys))


def lookups_of(store: TableStore, keys: Keys, log: DeltaLog) -> pa.Table:
    """As of the version `log`."""
    return as_changes(store, store["journal"].pick(keys, _lookup_files(log)))


def lookups(store: TableStore, *operations: str) -> pa.Table:
    """Those with one of the operations; with none given, the moves."""
    stored = store["journal"]
    parts = stored.scan(files=_lookup_files(stored.log))
    wanted = (rows.filter(has_op(rows, *operations) if operations else inherit.is_move(rows)) for rows in parts)
    return as_changes(store, stored.stacked(wanted))


def truncates(store: TableStore, table: Table) -> pa.Table:
    """Sweeps are among them."""
    swept = sweeps(table, store.progress.seen.snapshots)
    if not store.progress.seen.truncates:
        return swept
    # Searched like a key, so that the deletes around them are not read.
    stored = lookups_of(store, Keys(pa.table({"_op": [TRUNCATE]})), store["journal"].log)
    return pa.concat_tables([stored, swept])
