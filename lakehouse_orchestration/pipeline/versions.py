"""The versions that keys go through: from the journal, or from their stored rows where that gives the same."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from lakehouse_orchestration.changes import fold, inherit, keyed, schema
from lakehouse_orchestration.changes.keyed import Keys
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.layers import history, journal, silver
from lakehouse_orchestration.pipeline.work import Work

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def published(versions: DataFrame) -> DataFrame:
    return versions.where(f"_op <> '{fold.WITHHELD}'")


def wipes(work: Work) -> DataFrame | None:
    return journal.wipes(work.store, work.table, journal.read(work.store, lookup_only=True))


def from_changes(work: Work, changes: DataFrame) -> DataFrame:
    """`changes` are all that their keys ever had."""
    folder = work.folder
    return folder.versions(folder.complete(changes.where(fold.takes_part(work.table)), wipes(work)))


def from_journal(work: Work, keys: Keys | None = None) -> DataFrame:
    changes = journal.read(work.store)
    return from_changes(work, keys.pick(changes) if keys else changes)


def with_moved_keys(work: Work, keys: Keys, start: DataFrame) -> Keys:
    """`keys`, and every key that a chain of key changes with missing values links to one in `start`."""
    table = work.table
    if not work.progress.seen.moves:
        return keys
    moves = journal.read(work.store, lookup_only=True).where(inherit.IS_MOVE)
    links = moves.selectExpr(f"array({schema.key_of(table)}, _old_key) AS _ends").selectExpr(
        "_ends", "explode(_ends) AS _end"
    )
    links = links.localCheckpoint()
    reached, count = keyed.keys_of(start, table), 0
    while True:
        touched = keyed.join(links, reached, f"_l._end = {schema.key_of(table, '_r.')}", "left_semi")
        reached = touched.selectExpr("inline(_ends)").toDF(*table.key).distinct().localCheckpoint()
        before, count = count, reached.count()
        if count == before:
            break
    return (
        Keys(table, keyed.keys_of(keys.frame, table).unionByName(reached).distinct(), None, keys.are_few)
        if count
        else keys
    )


def carried_on(
    work: Work, changes: DataFrame, keys: Keys, journal_before: int, *, is_incomplete: bool
) -> tuple[DataFrame, Keys | None]:
    """The versions of a batch's keys, and those keys whose whole past had to be read for it."""
    store, table = work.store, work.table
    stored = (history.last_intervals if table.history else silver.stored_rows)(store, table, keys).localCheckpoint(
        eager=False
    )
    late = with_moved_keys(work, replace(keys, frame=_late_keys(work, changes, keys, stored, journal_before)), changes)
    late = replace(late, frame=late.frame.localCheckpoint(eager=False))
    # A transformed row cannot lend its values; the keys that would need that are among the late ones.
    folder = replace(work.folder, has_incomplete=is_incomplete and not work.transform.is_set)
    if not late.frame.count():
        return folder.versions(changes, stored), None
    changes, stored = (keyed.lacking_keys(rows, late.frame, table) for rows in (changes, stored))
    return folder.versions(changes, stored).unionByName(from_journal(work, late)), late


def _late_keys(work: Work, changes: DataFrame, keys: Keys, stored: DataFrame, journal_before: int) -> DataFrame:
    """The keys whose stored row does not sum up all that lies before their first new change."""
    table, seen = work.table, work.progress.seen
    names = list(map(sql.name, table.key))
    parts = [
        changes.selectExpr(*names, "_position", "if(_missing IS NULL, 'new', 'incomplete') AS _kind"),
        stored.selectExpr(*names, "_position", "'stored' AS _kind"),
    ]
    if seen.deletes or seen.incomplete:
        earlier = keys.pick(journal.read(work.store, lookup_only=True, version=journal_before))
        earlier = earlier.where(f"{schema.IS_DELETE} OR {fold.lends_values()}")
        parts.append(earlier.selectExpr(*names, "_position", f"if({schema.IS_DELETE}, 'stored', 'held') AS _kind"))
    rows = parts[0]
    for part in parts[1:]:
        rows = rows.unionByName(part)
    summary = keyed.per_key(
        rows,
        table,
        _first="min(if(_kind IN ('new', 'incomplete'), _position, NULL))",
        _stored="max(if(_kind = 'stored', _position, NULL))",
        _held="max(if(_kind = 'held', _position, NULL))",
        _is_incomplete="bool_or(_kind = 'incomplete')",
    )
    needs_past = "true" if work.transform.is_set else "_held IS NOT NULL AND (_stored IS NULL OR _held > _stored)"
    is_late = f"_first <= _stored OR (_is_incomplete AND {needs_past})"
    if (wiped_by := wipes(work)) is not None:
        summary = summary.crossJoin(wiped_by.selectExpr("max(_position) AS _wiped").hint("broadcast"))
        is_late += " OR _first <= _wiped OR _held <= _wiped"
    return keyed.keys_of(summary.where(is_late), table)
