"""The checks that read a whole silver table."""

from __future__ import annotations

import datetime
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.config.types import DataType, narrowing
from lakehouse_orchestration.core.arrow_types import whole, with_columns
from lakehouse_orchestration.core.columns import DELETES, DROPPED, HELD, RECORD_ID, UPSERT, has_op, position_field
from lakehouse_orchestration.core.comparison import is_among, is_set, mask, numbers, ranks, sorting_order
from lakehouse_orchestration.core.fold import winners
from lakehouse_orchestration.core.keys import Keys, codes, index_in
from lakehouse_orchestration.quality.registry import Checks
from lakehouse_orchestration.quality.results import CheckResult
from lakehouse_orchestration.quality.samples import count_and_samples, labelled
from lakehouse_orchestration.storage.arrow_schema import arrow_type, conformed
from lakehouse_orchestration.tables import journal
from lakehouse_orchestration.tables.key_slices import Rows, boundaries, sliced, slices_of
from lakehouse_orchestration.tables.read_files import read_files
from lakehouse_orchestration.tables.store import TableStore

CHECKS = Checks()


def reference_check(column: str) -> str:
    return "references_" + "".join(letter if letter.isascii() and letter.isalnum() else "_" for letter in column)


def declared_checks(table: Table) -> dict[str, str]:
    """Descriptions by name."""
    checks = {
        reference_check(column): f"Each {column} is in {parent}.{parent_column}."
        for column, (parent, parent_column) in table.references.items()
    }
    return checks | {name: check.description for name, check in CHECKS.of(table).items()}


def _result(name: str, parts: Iterable[pa.Table], *, good: str, bad: str, is_error: bool = False) -> CheckResult:
    count, samples = count_and_samples(parts)
    message = f"{count:,} {bad}" if count else good
    return CheckResult(
        name=name, passed=not count, is_error=is_error, message=message, numbers={"rows_failed": count}, samples=samples
    )


@CHECKS.add("No two rows have the same key.", lambda table: table.identity)
def key_unique(store: TableStore, table: Table) -> CheckResult:
    def doubled(keys: pa.Table) -> pa.Table:
        _, firsts, counts = np.unique(codes(keys.columns), return_index=True, return_counts=True)
        return keys.take(firsts[counts > 1]).append_column("_rows", pa.array(counts[counts > 1]))

    silver, key = store["silver"], table.identity
    parts = map(doubled, slices_of(silver, key, key))
    bad = f"keys have several rows: something else wrote to the table. {store.rebuild_advice}"
    return _result("key_unique", parts, good="Each key has one row.", bad=bad, is_error=True)


def _common_type(one: DataType, other: DataType) -> pa.DataType:
    """Types of which neither holds the other are compared by their text."""
    wider = next((new for old, new in ((one, other), (other, one)) if narrowing(old, new, "") is None), None)
    return arrow_type(wider) if wider else pa.string()


def references(store: TableStore, table: Table, column: str, parent_current_at: datetime.datetime) -> CheckResult:
    """A child counts only once its parent's table has caught up to some time after it."""
    parent, parent_column = table.references[column]
    parent_store, silver = TableStore(store.engine, parent), store["silver"]
    settled = parent_current_at - datetime.timedelta(seconds=table.checks.reference_grace)
    # A file's rows have no time of their own.
    recent = [name for name, file in read_files(store).items() if file.modified / 1e9 > settled.timestamp()]
    shown, kind = list(dict.fromkeys([*table.identity, column])), table.columns[column].data_type
    parents = parent_store["silver"] if parent_store.has("silver") else None
    parents = parents if parents and parent_column in parents.log.columns else None
    common = _common_type(kind, parents.log.columns[parent_column] if parents else kind)

    def as_child(rows: pa.Table) -> pa.Table:
        times, is_new_file = position_field(rows, "time"), is_among(position_field(rows, "topic"), recent)
        is_settled = np.where(is_set(times), mask(pc.less_equal(times, settled)), ~is_new_file)
        rows = rows.filter(is_settled & is_set(rows[column]))
        return rows.append_column("_value", conformed(rows[column], common))

    def as_parent(rows: pa.Table) -> pa.Table:
        return pa.table({"_value": conformed(rows[0], common)})

    names, cuts = [*shown, "_position"], as_parent(boundaries(silver, [column], [*shown, "_position"]))
    children = Rows({0: map(as_child, silver.scan(names))}, as_child(silver.stacked([], names)))
    known = Rows({0: map(as_parent, parents.scan([parent_column]) if parents else ())}, cuts.slice(0, 0))
    slices = sliced(cuts.take(sorting_order(cuts.columns)), children, known)
    orphans = (labelled(own.filter(index_in(own, values) < 0), shown) for own, values in slices)
    bad = (
        f"rows have a {column} that {parent}.{parent_column} lacks. Look for the parent with "
        f"`lakehouse quarantine list {parent}`, or in the source."
    )
    return _result(reference_check(column), orphans, good=f"Each {column} is in {parent}.", bad=bad)


@CHECKS.add("No key's newest change is quarantined or dropped.", lambda table: table.key)
def stale_keys(store: TableStore, table: Table) -> CheckResult:
    stuck, names = journal.lookups(store, HELD, DROPPED), [*table.key, "_position"]
    stuck = stuck.filter(mask(stuck["_has_key"]))
    if store.progress.seen.held_after_fill:
        held = journal.as_changes(store, store["journal"].made_from(Keys(store["quarantine"].read(RECORD_ID))))
        held = held.filter(has_op(held, UPSERT))
        stuck = pa.concat_tables([stuck, with_columns(held, {"_op": pa.repeat(HELD, len(held))})])
    keys = Keys(stuck.select(table.key))
    markers = journal.lookups_of(store, keys, store["journal"].log)
    applied = (store["silver"].pick(keys), markers.filter(has_op(markers, *DELETES)))
    parts = [rows.select(names).append_column("_newest_is", pa.nulls(len(rows), pa.string())) for rows in applied]
    newest = winners(pa.concat_tables([*parts, stuck.select(names).append_column("_newest_is", stuck["_op"])]), table)
    stale = newest.filter(is_set(newest["_newest_is"]))
    ranked = ranks(pa.concat_arrays([whole(each["_position"]) for each in (stale, journal.truncates(store, table))]))
    stale = stale.filter(ranked[: len(stale)] >= ranked[len(stale) :].max(initial=-1))
    bad = (
        "keys show an older row, or none, because their newest change is held or dropped. "
        f"`lakehouse quarantine list {table.name}` says why."
    )
    shown = labelled(stale, [*table.key, "_newest_is"])
    return _result("stale_keys", [shown], good="Every key shows its newest change.", bad=bad)


@CHECKS.add(
    "The source has sent every column of every row.",
    lambda table: table.key and (table.is_debezium or table.has_partial_updates),
)
def unknown_values(store: TableStore, table: Table) -> CheckResult:
    parts = store["silver"].scan([*table.key, "_missing"]) if store.progress.seen.incomplete else ()
    bad = "rows show NULL for a column that the source never sent."
    if table.is_debezium:
        bad += " Take a new snapshot, or set REPLICA IDENTITY FULL on the source table."
    unknown = (rows.filter(is_set(rows["_missing"])) for rows in parts)
    return _result("unknown_values", unknown, good="Every value is known.", bad=bad)


@CHECKS.add(
    "The newest full snapshot holds every row that is older than it.",
    lambda table: table.key and table.source.format == "debezium",
)
def snapshot_leftovers(store: TableStore, table: Table) -> CheckResult:
    seen = store.progress.seen
    later = [each for each in seen.snapshots or () if each.complete and (seen.first_emitted or 0) < each.started]

    def left_over(rows: pa.Table) -> pa.Table:
        epochs, is_left = numbers(position_field(rows, "epoch")), np.zeros(len(rows), bool)
        for snapshot in later:
            is_covered = is_among(position_field(rows, "topic"), snapshot.complete) | (len(table.source.topic) <= 1)
            is_left |= is_covered & (epochs < snapshot.started)
        return rows.select(table.key).filter(is_left)

    parts = map(left_over, store["silver"].scan([*table.key, "_position"]) if later else ())
    bad = (
        "rows are not in the newest full snapshot: they were deleted while the connector was down, or the snapshot "
        "was filtered. To remove them, set source.resnapshot to sweep."
    )
    return _result("snapshot_leftovers", parts, good="No row is left over from before a snapshot.", bad=bad)
