"""Compares the layers as Spark tasks: one for each range of keys, and then one for each run of batches."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import pyarrow as pa

from lakehouse_orchestration.core.columns import RECORD_ID, position_field
from lakehouse_orchestration.core.comparison import numbers
from lakehouse_orchestration.ingest import refold
from lakehouse_orchestration.ingest.context import ReadContext
from lakehouse_orchestration.ingest.decode_on_cluster import validated_in_task
from lakehouse_orchestration.operations.verify import reconcile, rows
from lakehouse_orchestration.operations.verify.findings import Findings
from lakehouse_orchestration.operations.verify.report import Report
from lakehouse_orchestration.operations.verify.source import SourceComparison
from lakehouse_orchestration.spark.executors import Executors, Gathered, Piece
from lakehouse_orchestration.tables import bronze
from lakehouse_orchestration.tables.cluster_slices import by_slot, in_shares, sliced


def compare_layers(
    executors: Executors,
    context: ReadContext,
    parts: Sequence[bronze.Extent],
    runs: Sequence[bronze.Group],
    report: Report,
    found: Findings,
) -> None:
    store, table = context.store, context.table
    scanned = ["journal", "quarantine", *([] if table.identity else ["silver"])]
    shares = [(layer, share) for layer in scanned for share in in_shares(store[layer].log.files)]

    def by_run(number: int) -> Iterator[Piece]:
        if number == len(shares):
            # A run that no layer mentions needs its task most of all.
            yield from (Piece(slot, "run", None) for slot in range(len(runs)))
            return
        layer, share = shares[number]
        for held in store[layer].scan(RECORD_ID, share) if layer == "quarantine" else ():
            yield from by_slot("held", held, bronze.group_numbers(held["batch"], runs))
        for entries in reconcile.entries_in(context, layer, share) if layer != "quarantine" else ():
            yield from by_slot("entries", entries, bronze.group_numbers(position_field(entries, "batch"), runs))

    def on_keys(entries: pa.Table, *stored: pa.Table) -> Iterator[Piece]:
        fates = rows.compare(context, own := Findings(), refold.versions_in(context, entries), *stored)
        yield from by_slot("fates", fates, bronze.group_numbers(fates["batch"], runs))
        yield Piece(0, None, ({}, own))

    def on_run(number: int, layers: Gathered) -> Iterator[Piece]:
        records, books, own = bronze.read(store, *runs[number]), Report(table=table.name), Findings()
        with SourceComparison(store, table, parts, own) as source:
            source.skip_to(runs[number][0])
            source.add(records)
        batch = validated_in_task(context, records.filter(numbers(records["batch"]) <= context.progress.batch))
        reconcile.balance(context, books, own, records, batch.changes, layers)
        yield Piece(0, None, (books.books, own))

    sources = [executors.tasks(len(shares) + 1, by_run)]
    if table.identity:
        inputs = {layer: (store[layer], store[layer].log.files) for layer in ("journal", *refold.folded_layers(table))}
        sources.append(sliced(executors, table.identity, inputs, on_keys, refold.moved_keys(context)))
    for books, own in executors.results(executors.reading_kafka().gathered(len(runs), on_run, *sources)):
        found.take(own)
        for name, count in books.items():
            report.books[name] += count
    with SourceComparison(store, table, parts, found) as source:
        source.skip_to(store.landed.batch + 1)
        source.finish(store["bronze"].stacked([]))
