"""Decodes and validates runs of bronze's batches as Spark tasks, which also write their share of each layer's files."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from lakehouse_orchestration.core import fold
from lakehouse_orchestration.core.arrow_types import with_columns
from lakehouse_orchestration.core.columns import RECORD_ID, UPSERT, has_op
from lakehouse_orchestration.core.comparison import is_set, where
from lakehouse_orchestration.ingest import add_columns
from lakehouse_orchestration.ingest.batch import Batch, validated
from lakehouse_orchestration.ingest.context import ReadContext
from lakehouse_orchestration.ingest.decoding import Decoding
from lakehouse_orchestration.quality.results import CheckResult
from lakehouse_orchestration.spark.executors import Executors
from lakehouse_orchestration.tables import bronze, journal
from lakehouse_orchestration.writers.base import Prepared, Transaction

_LEARNED = {"added_columns", "registry_defaults"}
# The results of a batch's checks. None if it is not to be applied on the cluster.
Examine = Callable[[Batch], list[CheckResult] | None]


@dataclass
class Decoded:
    """`outline` is the batch without its rows' values: all that the table's progress takes from it."""

    run: bronze.Group
    outline: Batch
    results: list[CheckResult]
    files: dict[str, Prepared]

    def join(self, transactions: Mapping[str, Transaction]) -> None:
        for layer, files in self.files.items():
            transactions[layer].take(files)

    def discard(self) -> None:
        for files in self.files.values():
            files.discard()


def validated_in_task(context: ReadContext, records: pa.Table) -> Batch:
    """With no thread of its own, since Spark gives each core a task."""
    return validated(context, records, Decoding(context.store.engine, context.table, 0).add(records))


def _outline(batch: Batch) -> Batch:
    # The last Kafka key tells which fields the source's primary key has.
    is_kept = np.zeros(len(batch.records), bool)
    is_kept[np.flatnonzero(is_set(batch.records["key"]) & has_op(batch.changes, UPSERT))[-1:]] = True
    kept = {name: where(is_kept, batch.records[name]) for name in ("key", "headers")}
    changes = batch.changes.drop_columns(list(batch.table.columns))
    records = with_columns(batch.records.select(RECORD_ID), kept)
    return Batch(records, replace(batch.validated, changes=changes), batch.table)


def decoded(
    executors: Executors,
    context: ReadContext,
    runs: Sequence[bronze.Group],
    transactions: Mapping[str, Transaction],
    examine: Examine,
) -> Iterator[Decoded | None]:
    """For each run in turn. None for one that changes the declaration, or that `examine` refuses.

    `transactions` are those of the journal with the quarantine, of the silver of an append-only table, or of all three.
    """

    def decode(number: int) -> Decoded | None:
        batch = validated_in_task(context, bronze.read(context.store, *runs[number]))
        before = context.progress.model_dump(include=_LEARNED)
        add_columns.extend_declaration(context, batch)
        if context.progress.model_dump(include=_LEARNED) != before or (results := examine(batch)) is None:
            return None
        if "journal" in transactions:
            transactions["journal"].append(journal.as_stored(batch.entries, context.table))
            transactions["quarantine"].append(batch.held)
        if "silver" in transactions:
            transactions["silver"].append(fold.live_rows(context.transform(batch.changes), context.table))
        files = {layer: transaction.prepared() for layer, transaction in transactions.items()}
        return Decoded(runs[number], _outline(batch), results, files)

    return executors.each(len(runs), decode)
