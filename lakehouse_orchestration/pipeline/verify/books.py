"""Puts every bronze record in exactly one class, and checks the journal against bronze read afresh."""

from __future__ import annotations

from functools import reduce
from typing import TYPE_CHECKING

from lakehouse_orchestration.changes import fold, keyed, schema
from lakehouse_orchestration.changes.intervals import comparable
from lakehouse_orchestration.changes.schema import DELETE, DROPPED, HELD, MARKER, SKIPPED, TRUNCATE, UPSERT, VACATE
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.layers import bronze
from lakehouse_orchestration.pipeline import judging
from lakehouse_orchestration.pipeline.verify.findings import LOST_FROM_BRONZE, Finding, Report, findings
from lakehouse_orchestration.pipeline.work import Work
from lakehouse_orchestration.quality.constraints import reads_clock

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

_BY_THE_CLOCK = "records would fare otherwise today under a rule that reads the clock"
_EARLIER = "records were judged under an earlier declaration, and would fare otherwise today"


def _digests(work: Work) -> str:
    """One for each column, so that a difference can be traced to a column whose declaration changed."""
    values = (comparable(name, column.data_type) for name, column in work.table.columns.items())
    return f"array({', '.join(f'xxhash64({value}, {value} IS NULL)' for value in values)})"


def as_judged(work: Work, versions: DataFrame) -> DataFrame:
    """A fold applies today's rules to filled-in rows. For older ones, the quarantine has their verdict."""
    earlier = [each for each in work.progress.earlier_declarations if each != work.declaration]
    if earlier and work.progress.seen.incomplete:
        held = work.store.read("quarantine").select(*schema.RECORD_ID).distinct()
        paired = keyed.join(versions, held, bronze.same_record("_r", "_l._position"), "left")
        is_older = f"_declaration IN ({sql.literals(earlier)}) AND _op IN ('{UPSERT}', '{fold.WITHHELD}')"
        verdict = f"if({is_older}, if(_is_held, '{fold.WITHHELD}', '{UPSERT}'), _op)"
        versions = keyed.replaced(paired.selectExpr("_l.*", "_r.batch IS NOT NULL AS _is_held"), {"_op": verdict})
    return versions.localCheckpoint(eager=False)


def _ledger(work: Work, versions: DataFrame | None) -> DataFrame:
    """One row for each record that any layer knows."""
    from pyspark.sql import functions as F

    store, table = work.store, work.table
    entries = store.read("journal").where(f"_op <> '{VACATE}'")
    fresh = judging.judge_batch(work, bronze.read(store, 1, work.progress.batch)).judged
    if not table.identity:
        # Here silver's rows stand in for journal entries, and they are transformed.
        entries = entries.unionByName(
            store.read("silver").selectExpr("*", f"'{UPSERT}' AS _op"), allowMissingColumns=True
        )
        fresh = work.transform(fresh)
    told = f"struct(_op, {_digests(work)} AS digests, _declaration, xxhash64(_position, _missing) AS place)"
    parts = [
        store.read("bronze").selectExpr(*schema.RECORD_ID, "1 AS _bronze"),
        store.read("quarantine").selectExpr(*schema.RECORD_ID, "1 AS _quarantine"),
        fresh.selectExpr(*schema.ID_OF_CHANGE, f"{told} AS _fresh"),
        entries.selectExpr(*schema.ID_OF_CHANGE, f"{told} AS _entry"),
    ]
    fates = (
        _fates(work, versions)
        if versions is not None
        else entries.limit(0).selectExpr(*schema.ID_OF_CHANGE, "string(NULL) AS _fate")
    )
    rows = reduce(lambda one, other: one.unionByName(other, allowMissingColumns=True), [*parts, fates])
    measures = [f"count({name}) AS {name}s" for name in ("_bronze", "_quarantine", "_entry")]
    measures += [f"first({name}, true) AS {name}" for name in ("_fresh", "_entry", "_fate")]
    return rows.groupBy(*schema.RECORD_ID).agg(*map(F.expr, measures))


def _fates(work: Work, versions: DataFrame) -> DataFrame:
    """What became of each upsert and delete of a table with a key."""
    table = work.table
    newest_first = keyed.in_order(table, f"_op = '{fold.WITHHELD}', _position {'DESC' if table.key else ''}")
    # A redelivery repeats the position; Kafka's order cannot tell one from a change that was made twice.
    has_position = "true" if table.order_by else "size(_position.source) > 0"
    content = f"struct(_op, _position.epoch, _position.source, {_digests(work)})"
    is_repeat = f"{has_position} AND {content} = lag({content}) {newest_first}" if table.key else "true"
    fate = sql.case(
        (f"_op = '{fold.WITHHELD}'", "'quarantined'"),
        (f"row_number() {newest_first} = 1", "'applied'"),
        (is_repeat, "'duplicate'"),
        otherwise="'superseded'",
    )
    # A vacated key and a wiped one share their record with another change.
    is_own = f"_op <> '{VACATE}' AND _has_key IS NOT NULL"
    return versions.selectExpr("*", f"{fate} AS _fate").where(is_own).selectExpr(*schema.ID_OF_CHANGE, "_fate")


def _is_excused(work: Work) -> str:
    """Whether an entry differs from a fresh reading only where the declaration has changed since."""
    indexes = {name: index for index, name in enumerate(work.table.columns)}
    return sql.any_of(
        sql.all_of(
            [
                f"_entry._declaration = {sql.literal(declaration)}",
                f"_entry._op <> '{UPSERT}' OR _fresh._op <> '{UPSERT}' OR "
                + sql.all_of(
                    f"_entry.digests[{index}] = _fresh.digests[{index}]"
                    for name, index in indexes.items()
                    if name not in changed
                ),
            ]
        )
        for declaration, changed in work.progress.earlier_declarations.items()
    )


def balance(work: Work, versions: DataFrame | None, report: Report) -> None:
    progress, table = work.progress, work.table
    by_operation = {MARKER: "marker", HELD: "quarantined", DROPPED: "dropped", SKIPPED: "skipped", TRUNCATE: "applied"}
    by_operation[schema.ERASED] = "erased"
    kind = sql.case(
        ("_bronzes = 0", "NULL"),
        (f"batch > {progress.batch}", "'waiting'"),
        *((f"_entry._op = '{operation}'", f"'{name}'") for operation, name in by_operation.items()),
        (f"_entry._op IN ('{UPSERT}', '{DELETE}')", "coalesce(_fate, 'applied')"),
    )
    kept_in = "the journal" if table.identity else "silver"
    differs = "struct(_entry._op, _entry.digests, _entry.place) <> struct(_fresh._op, _fresh.digests, _fresh.place)"
    verdict_differs = "_entry._op <> _fresh._op AND _entry.digests = _fresh.digests AND _entry.place = _fresh.place"
    expired = work.store.landed.expired
    was_spare = f"_bronzes = 0 AND _quarantines = 0 AND NOT _fate <=> 'applied' AND batch <= {expired.last_batch}"
    has_expired = was_spare if expired.records else "false"
    finding = sql.case(
        ("batch IS NULL", f"'rows in {kept_in} come from no record'"),
        (has_expired, "NULL"),
        ("_bronzes = 0", f"'{LOST_FROM_BRONZE}'"),
        ("_class IS NULL", f"'bronze records are missing from {kept_in}'"),
        ("_entrys > 1 OR (_class = 'waiting' AND _entrys > 0)", f"'records are in {kept_in} more than once'"),
        ("_class = 'quarantined' AND _quarantines = 0", "'held records are missing from the quarantine'"),
        ("_quarantines > int(_class = 'quarantined')", "'records are in the quarantine twice, or without cause'"),
        (f"{differs} AND {_is_excused(work)}", f"'{_EARLIER}'"),
        (verdict_differs if any(map(reads_clock, table.rules)) else "false", f"'{_BY_THE_CLOCK}'"),
        (differs, f"'records in {kept_in} differ from what bronze says'"),
    )
    ledger = _ledger(work, versions).selectExpr("*", f"{kind} AS _class")
    ledger = ledger.selectExpr("`offset`", "topic", "`partition`", "_class", f"{finding} AS _finding").localCheckpoint(
        eager=False
    )
    groups = ledger.groupBy("_class", "_finding").count().collect()
    for group in groups:
        if group["_class"]:
            report.books[group["_class"]] += group["count"]
    for found in findings(ledger.drop("_class")) if any(group["_finding"] for group in groups) else ():
        (report.notes if found.what in (_EARLIER, _BY_THE_CLOCK) else report.damage).append(found)
    report.records = work.store["bronze"].log.rows
    met = sum(report.books.values()) - report.books["waiting"] + expired.records
    if expired.records:
        covered = (
            f"superseded records from before {expired.before:%Y-%m-%d %H:%M} UTC have expired, and are not covered"
        )
        report.notes.append(Finding(what=f"{expired.records:,} {covered}", count=expired.records))
    if met < progress.records and not report.damage:
        report.damage.append(
            Finding(what="records that silver has counted are in no layer", count=progress.records - met)
        )
