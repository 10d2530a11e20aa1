"""Verifies one table. It holds the table's lock only to pin a version of each layer."""

from __future__ import annotations

import logging
from concurrent.futures import Executor

import pyarrow as pa

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core.columns import RECORD_ID, position_field
from lakehouse_orchestration.core.comparison import numbers
from lakehouse_orchestration.ingest import refold
from lakehouse_orchestration.ingest.batch import validated
from lakehouse_orchestration.ingest.cluster import executors_for, or_in_process
from lakehouse_orchestration.ingest.context import ReadContext
from lakehouse_orchestration.ingest.decoding import Decoding
from lakehouse_orchestration.ingest.open_table import open_for_read
from lakehouse_orchestration.operations.verify import on_cluster, reconcile, rows
from lakehouse_orchestration.operations.verify.findings import Findings
from lakehouse_orchestration.operations.verify.report import Finding, Report, as_check
from lakehouse_orchestration.operations.verify.source import compared_meanwhile
from lakehouse_orchestration.quality.results import keep_results
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.long_reads import long_read
from lakehouse_orchestration.storage.spill import Spill
from lakehouse_orchestration.tables import bronze
from lakehouse_orchestration.tables.store import TableStore

log = logging.getLogger(__name__)


def verify(engine: Engine, declared: Table, process: Executor | None = None) -> Report:
    """`process` is another one, which takes over the comparison with Kafka."""
    report, found = Report(table=declared.name), Findings()
    if not any(map(TableStore(engine, declared.name).has, ("bronze", "silver"))):
        report.notes.append(Finding(what="the table has not been synced yet", count=1))
        return report
    context = open_for_read(engine, declared)
    store = context.store
    with long_read(engine.project), engine.explaining(declared.name):
        _compare_layers(context, report, found, process)
    report.notes += [
        Finding(what=f"{gap}; accepted by {gap.accepted_by} at {gap.accepted_at}", count=1) for gap in store.landed.gaps
    ]
    for finding in found.listed():
        (
            report.notes
            if finding.what in (reconcile.EARLIER, reconcile.REREAD, reconcile.BY_THE_CLOCK)
            else report.damage
        ).append(finding)
    report.records, report.rows, expired = store["bronze"].log.rows, store["silver"].log.rows, store.landed.expired
    if declared.source.topic and found.compared < report.records:
        compared = f"Kafka still has {found.compared:,} of the {report.records:,} records in bronze"
        report.notes.append(Finding(what=f"{compared}, and only those were compared with it", count=found.compared))
    if expired.records:
        covered = (
            f"superseded records from before {expired.before:%Y-%m-%d %H:%M} UTC have expired, and are not covered"
        )
        report.notes.append(Finding(what=f"{expired.records:,} {covered}", count=expired.records))
    lost = context.progress.records - (sum(report.books.values()) - report.books["waiting"] + expired.records)
    if lost > 0 and not report.damage:
        report.damage.append(Finding(what="records that silver has counted are in no layer", count=lost))
    keep_results(store, [as_check(report)])
    return report


def _compare_layers(context: ReadContext, report: Report, found: Findings, process: Executor | None) -> None:
    """First by slices of keys, and then by runs of batches, so that no layer is ever in memory whole."""
    store, table = context.store, context.table
    parts = bronze.extents(store, 0, store.landed.batch)
    runs = bronze.groups(parts, 0, store.landed.batch, table.source.batch_records)
    executors = executors_for(store.engine, table, store["bronze"].log.rows)
    # They cannot reach the embedded broker. And after a gap, an offset tells too little about the batches before.
    if executors and (context.project.settings.kafka or table.source.files) and not store.landed.gaps:
        with or_in_process(store.engine, table.name):
            on_cluster.compare_layers(executors, context, parts, runs, report, found)
            log.info("%s: compared the layers on the cluster", table.name)
            return

    def begin(records: pa.Table) -> tuple[pa.Table, pa.Table, Decoding]:
        is_met = numbers(records["batch"]) <= context.progress.batch
        met = records if is_met.all() else records.filter(is_met)
        return records, met, Decoding(store.engine, table, store["bronze"].log.rows).add(met)

    with Spill() as spill, compared_meanwhile(store, table, parts, runs, found, process):
        # Workers decode the next run while this process compares the one before.
        begun = map(begin, bronze.read_groups(store, runs))
        ahead = next(begun, None)
        for folded in refold.all_versions(context, *refold.folded_layers(table)) if table.identity else ():
            fates = rows.compare(context, found, *folded)
            spill.add("fates", fates, bronze.group_numbers(fates["batch"], runs))
        for layer in ("journal", *([] if table.identity else ["silver"])):
            for entries in reconcile.entries_in(context, layer):
                spill.add("entries", entries, bronze.group_numbers(position_field(entries, "batch"), runs))
        for held in store["quarantine"].scan(RECORD_ID):
            spill.add("held", held, bronze.group_numbers(held["batch"], runs))
        for number in range(len(runs)):
            assert ahead
            (records, met, decoding), ahead = ahead, next(begun, None)
            layers = {name: spill.take(name, number) for name in ("entries", "held", "fates")}
            reconcile.balance(context, report, found, records, validated(context, met, decoding).changes, layers)
