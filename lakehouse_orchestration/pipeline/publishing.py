"""Writes a judged batch to history and silver, by the cheapest way that equals a fold of the whole journal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lakehouse_orchestration.changes import fold, keyed, order, schema
from lakehouse_orchestration.changes.intervals import intervals
from lakehouse_orchestration.changes.keyed import Keys
from lakehouse_orchestration.changes.order import Snapshot
from lakehouse_orchestration.layers import history, journal, quarantine, silver
from lakehouse_orchestration.layers.progress import Seen
from lakehouse_orchestration.layers.silver import Written
from lakehouse_orchestration.pipeline import versions
from lakehouse_orchestration.pipeline.judging import Batch
from lakehouse_orchestration.pipeline.work import Work

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_FEW_KEYS = 200_000
_WITHHELD_REASON = "'with the values that it leaves unchanged, the row breaks a rule or lacks a required value'"


def publish(work: Work, batch: Batch, before: Seen, journal_before: int) -> Written:
    """The journal and the quarantine already hold the batch. `before` is what the table had seen without it."""
    table, seen = work.table, work.progress.seen
    if not table.identity:
        return silver.write(work.store, table, work.transform(batch.judged))
    changes = order.with_epochs(batch.entries, seen.snapshots).where(fold.takes_part(table))
    keys = Keys(table, changes, batch.key_bounds, are_few=batch.size <= _FEW_KEYS)
    is_incomplete = "incomplete" in batch.traits
    if before.last_emitted is None:
        return _write(work, versions.from_changes(work, changes), keys, None)
    if batch.outcomes[schema.TRUNCATE] or epochs_moved(before, seen):
        return recompute(work, None)
    may_reanchor = seen.last_floating is not None and batch.extremes.get("min_emitted", 0) <= seen.last_floating
    if seen.withheld or may_reanchor:
        return recompute(work, keys)
    has_wipes = seen.truncates or any(snapshot.swept for snapshot in seen.snapshots or ())
    if table.history or seen.incomplete or has_wipes:
        found, late = versions.carried_on(work, changes, keys, journal_before, is_incomplete=is_incomplete)
        return _write(work, found, keys if late is None or late.bounds else late, late)
    return _newest_wins(work, changes, keys, journal_before if before.deletes else None)


def epochs_moved(before: Seen, now: Seen) -> bool:
    """Whether a snapshot began before a change that has been applied, and so gives it another epoch."""
    if (before.snapshots is None) != (now.snapshots is None):
        return True
    new_starts = set(order.starts(now.snapshots)) - set(order.starts(before.snapshots))
    return before.last_emitted is not None and any(start <= before.last_emitted for start in new_starts)


def _newest_wins(work: Work, changes: DataFrame, keys: Keys, markers_version: int | None) -> Written:
    """With whole rows and no history, only a key's newest change counts."""
    store, table = work.store, work.table
    winners = keyed.winners(changes.where(f"{schema.IS_UPSERT} OR {schema.IS_DELETE}"), table)
    if markers_version is not None:
        markers = journal.read(store, lookup_only=True, version=markers_version).where(schema.IS_DELETE)
        is_deleted_later = f"{keyed.same_key(table, '_l', '_r')} AND _r._position > _l._position"
        winners = keyed.join(winners, markers.where(keys.within()), is_deleted_later, "left_anti")
    winners = work.transform(winners)
    if silver.cannot_match(store, keys):
        return silver.write(store, table, winners)
    return silver.merge(store, table, winners, wins=silver.is_newer(table), within=keys.within("t."))


def recompute(work: Work, keys: Keys | None) -> Written:
    """Make some keys, or all, what the journal says."""
    if keys is None:
        return _write(work, versions.from_journal(work), None, None, redoes_all=True)
    keys = versions.with_moved_keys(work, keys, keys.frame)
    return _write(work, versions.from_journal(work, keys), keys, keys)


def _write(
    work: Work, found: DataFrame, keys: Keys | None, redone: Keys | None, *, redoes_all: bool = False
) -> Written:
    """`keys` bound all that is touched. For the `redone` ones, `found` is their whole past."""
    store, table = work.store, work.table
    if table.history or work.progress.seen.incomplete or redone or redoes_all:
        found = found.localCheckpoint(eager=False)
    found = hold_withheld(work, found)
    within = keys.within("t.") if keys else "true"

    def stored(layer: str) -> DataFrame | None:
        return store.read(layer) if redoes_all else redone.pick(store.read(layer)) if redone else None

    if table.history:
        history.merge(store, table, intervals(found, table), redone=stored("history"), within=within)
    winners = keyed.winners(found, table)
    if not store["silver"].log.rows or (keys and silver.cannot_match(store, keys)):
        return silver.write(store, table, winners)
    if (rows := stored("silver")) is not None:
        gone = keyed.keys_of(keyed.lacking_keys(rows, found, table), table).distinct()
        winners = winners.unionByName(gone.selectExpr("*", f"'{schema.DELETE}' AS _op"), allowMissingColumns=True)
    return silver.merge(store, table, winners, wins=silver.differs(schema.row_columns(table)), within=within)


def hold_withheld(work: Work, found: DataFrame) -> DataFrame:
    """Keep the quarantine in step with the versions that cannot be published, and return the others."""
    store, seen = work.store, work.progress.seen
    if not (seen.withheld or (seen.incomplete and work.folder.breaks_constraints != "false")):
        return found
    withheld = found.where(f"_op = '{fold.WITHHELD}'").selectExpr("_position", f"{_WITHHELD_REASON} AS _problem")
    if seen.withheld:
        quarantine.release(store, found.selectExpr("_position.*").distinct().localCheckpoint())
    first, last = withheld.selectExpr("min(_position.batch)", "max(_position.batch)").collect()[0]
    if first is not None:
        seen.withheld = True
        quarantine.write(store, store.read("bronze").where(f"batch BETWEEN {first} AND {last}"), withheld)
    return versions.published(found)


def sweep(work: Work) -> Written | None:
    """Under `resnapshot: sweep`, remove the rows that a complete snapshot no longer holds."""
    return recompute(work, None) if mark_sweeps(work) else None


def due_sweeps(work: Work) -> list[Snapshot]:
    seen = work.progress.seen
    snapshots = (seen.snapshots or []) if work.table.source.resnapshot == "sweep" else []
    return [each for each in snapshots if each.swept != each.complete and (seen.first_emitted or 0) < each.started]


def mark_sweeps(work: Work) -> bool:
    due = due_sweeps(work)
    for snapshot in due:
        snapshot.swept = list(snapshot.complete)
    work.progress.revision += bool(due)
    return bool(due)
