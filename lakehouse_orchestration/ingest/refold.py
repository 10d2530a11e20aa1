"""Folds keys again from all that the journal has of them."""

from __future__ import annotations

from collections.abc import Iterator

import pyarrow as pa

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core import fold
from lakehouse_orchestration.core.columns import old_keys
from lakehouse_orchestration.core.keys import Keys, distinct
from lakehouse_orchestration.core.late_keys import linked_keys
from lakehouse_orchestration.ingest.context import ReadContext
from lakehouse_orchestration.tables import journal
from lakehouse_orchestration.tables.key_slices import Rows, boundaries, sliced


def _folded(context: ReadContext, changes: pa.Table, truncates: pa.Table) -> pa.Table:
    return fold.fold_changes(fold.with_whole_past(changes, context.table, truncates), context.table, context.row_logic)


def versions_of(context: ReadContext, keys: Keys, *unwritten: pa.Table) -> pa.Table:
    """`keys` must have those that `with_linked` adds. `unwritten` are entries that the journal does not have yet."""
    entries = pa.concat_tables([journal.entries_of(context.store, keys), *map(keys.pick, unwritten)])
    return _folded(context, entries, journal.truncates(context.store, context.table))


def with_linked(context: ReadContext, keys: pa.Table, start: pa.Table) -> Keys:
    """`keys`, and every key that a chain of key changes with missing values links to one in `start`."""
    if context.progress.seen.moves:
        keys = pa.concat_tables([keys, linked_keys(start, journal.lookups(context.store), context.table)])
    return Keys(distinct(keys))


def folded_layers(table: Table) -> list[str]:
    return ["silver", "history"] if table.history else ["silver"]


def moved_keys(context: ReadContext) -> Keys | None:
    """Those that must be folded together, since a value may follow a row from one to another."""
    if not context.progress.seen.moves:
        return None
    moves = journal.lookups(context.store)
    return Keys(pa.concat_tables([moves.select(context.table.key), old_keys(moves, context.table)]))


def versions_in(context: ReadContext, stored: pa.Table, truncates: pa.Table | None = None) -> pa.Table:
    """`stored` is all that the journal has of some keys."""
    truncates = journal.truncates(context.store, context.table) if truncates is None else truncates
    return _folded(context, journal.as_changes(context.store, stored), truncates)


def all_versions(context: ReadContext, *layers: str) -> Iterator[list[pa.Table]]:
    """For each slice of the table's keys: their versions, and then their stored rows in each of `layers`."""
    store, table = context.store, context.table
    truncates, cuts = journal.truncates(store, table), boundaries(store["journal"], table.identity)
    inputs = (Rows.of(store[layer], cuts) for layer in ("journal", *layers))
    for entries, *stored in sliced(cuts, *inputs, together=moved_keys(context)):
        yield [versions_in(context, entries, truncates), *stored]
