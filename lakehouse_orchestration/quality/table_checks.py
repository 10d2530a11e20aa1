"""The checks that read a whole silver table."""

from __future__ import annotations

import datetime
from collections.abc import Callable
from typing import TYPE_CHECKING

from lakehouse_orchestration.changes import keyed, order, schema
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.layers import bronze, journal
from lakehouse_orchestration.layers.store import TableStore
from lakehouse_orchestration.project.table import Table
from lakehouse_orchestration.quality.results import CheckResult, count_and_samples

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def reference_check(column: str) -> str:
    return "references_" + "".join(letter if letter.isascii() and letter.isalnum() else "_" for letter in column)


def declared_checks(table: Table) -> dict[str, str]:
    """Descriptions by name."""
    checks = {
        reference_check(column): f"Each {column} is in {parent}.{parent_column}."
        for column, (parent, parent_column) in table.references.items()
    }
    if table.identity:
        checks["key_unique"] = f"No two rows have the same {', '.join(table.identity)}."
    if table.key:
        checks["stale_keys"] = "No key's newest change is quarantined or dropped."
    if table.key and (table.is_debezium or table.updates == "partial"):
        checks["unknown_values"] = "Every value was told by some record."
    if table.key and table.source.format == "debezium":
        checks["snapshot_leftovers"] = "The newest full snapshot holds every row that is older than it."
    return checks


def _result(name: str, rows: DataFrame | None, *, good: str, bad: str, is_error: bool = False) -> CheckResult:
    count, samples = (0, []) if rows is None else count_and_samples(rows)
    message = f"{count:,} {bad}" if count else good
    return CheckResult(
        name=name, passed=not count, is_error=is_error, message=message, numbers={"rows_failed": count}, samples=samples
    )


def key_unique(store: TableStore, table: Table) -> CheckResult:
    doubled = keyed.per_key(store.read("silver"), table, _rows="count(*)").where("_rows > 1")
    bad = f"keys have several rows: something else wrote to the table. {store.rebuild_advice}"
    return _result("key_unique", doubled, good="Each key has one row.", bad=bad, is_error=True)


def references(store: TableStore, table: Table, column: str, parent_current_at: datetime.datetime) -> CheckResult:
    """A child counts only once its parent's table has caught up to some time after it."""
    parent, parent_column = table.references[column]
    parent_store = TableStore(store.engine, parent)
    settled = parent_current_at - datetime.timedelta(seconds=table.checks.reference_grace)
    # A file's rows have no time of their own.
    recent = [name for name, file in store.landed.files.items() if file.modified / 1e9 > settled.timestamp()]
    is_settled = (
        f"coalesce(_position.time <= {sql.literal(settled)}, "
        f"_position.topic NOT IN ({sql.literals(['', *recent])}), true)"
    )
    orphans = store.read("silver").where(f"{sql.name(column)} IS NOT NULL AND {is_settled}")
    if parent_store.has("silver"):
        same = f"_l.{sql.name(column)} = _r.{sql.name(parent_column)}"
        orphans = keyed.join(orphans, parent_store.read("silver"), same, "left_anti")
    shown = orphans.selectExpr(
        *map(sql.name, dict.fromkeys([*table.identity, column])), f"{schema.RECORD_LABEL} AS _record"
    )
    bad = (
        f"rows have a {column} that {parent}.{parent_column} lacks. Look for the parent with "
        f"`lakehouse quarantine list {parent}`, or in the source."
    )
    return _result(reference_check(column), shown, good=f"Each {column} is in {parent}.", bad=bad)


def stale_keys(store: TableStore, table: Table) -> CheckResult:
    lookups, names = journal.read(store, lookup_only=True), list(map(sql.name, table.key))
    is_stuck = f"_op IN ('{schema.HELD}', '{schema.DROPPED}') AND _has_key"
    stuck = lookups.where(is_stuck).selectExpr(*names, "_position", "_op")
    if store.progress.seen.withheld:
        upserts = journal.read(store).where(schema.IS_UPSERT)
        withheld = keyed.join(upserts, store.read("quarantine"), bronze.same_record("_r", "_l._position"), "left_semi")
        stuck = stuck.union(withheld.selectExpr(*names, "_position", f"'{schema.HELD}'"))
    applied = (
        store.read("silver")
        .select(*names, "_position")
        .union(lookups.where(schema.IS_DELETE).select(*names, "_position"))
    )
    is_overtaken = f"{keyed.same_key(table, '_l', '_r')} AND _r._position > _l._position"
    stale = keyed.join(keyed.winners(stuck, table), applied, is_overtaken, "left_anti")
    if (wipes := journal.wipes(store, table, lookups)) is not None:
        stale = keyed.join(stale, wipes, "_r._position > _l._position", "left_anti")
    bad = (
        "keys show an older row, or none, because their newest change is held or dropped. "
        f"`lakehouse quarantine list {table.name}` says why."
    )
    shown = stale.selectExpr(*names, "_op AS _newest_is", f"{schema.RECORD_LABEL} AS _record")
    return _result("stale_keys", shown, good="Every key shows its newest change.", bad=bad)


def unknown_values(store: TableStore, table: Table) -> CheckResult:
    rows = store.read("silver").where("_missing IS NOT NULL").select(*map(sql.name, table.key), "_missing")
    bad = "rows show NULL for a value that no record has told."
    if table.is_debezium:
        bad += " Take a new snapshot, or set REPLICA IDENTITY FULL on the source table."
    return _result(
        "unknown_values", rows if store.progress.seen.incomplete else None, good="Every value is known.", bad=bad
    )


def snapshot_leftovers(store: TableStore, table: Table) -> CheckResult:
    seen = store.progress.seen
    is_left = sql.any_of(
        f"_position.epoch < {snapshot.started}L AND {order.same_topic(table, '_position.topic', sql.literal(topic))}"
        for snapshot in seen.snapshots or ()
        for topic in snapshot.complete
        if (seen.first_emitted or 0) < snapshot.started
    )
    rows = None if is_left == "false" else keyed.keys_of(store.read("silver").where(is_left), table)
    bad = (
        "rows are not in the newest full snapshot: they were deleted while the connector was down, or the snapshot "
        "was filtered. To remove them, set source.resnapshot to sweep."
    )
    return _result("snapshot_leftovers", rows, good="No row is left over from before a snapshot.", bad=bad)


OF_ONE_TABLE: dict[str, Callable[[TableStore, Table], CheckResult]] = {
    check.__name__: check for check in (key_unique, stale_keys, unknown_values, snapshot_leftovers)
}
