"""Folds ranges of keys as Spark tasks, which write the files that then go to silver and history."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from lakehouse_orchestration.ingest import refold
from lakehouse_orchestration.ingest.context import WriteContext
from lakehouse_orchestration.ingest.held_after_fill import HeldAfterFill
from lakehouse_orchestration.spark.executors import Executors, Piece
from lakehouse_orchestration.tables import cluster_slices
from lakehouse_orchestration.writers.base import Transaction


def fold_slices(
    executors: Executors,
    context: WriteContext,
    inputs: Mapping[str, cluster_slices.Files],
    transactions: Sequence[Transaction],
    write: Callable[..., None],
) -> HeldAfterFill:
    """`write` gets a `HeldAfterFill`, and then each input's rows in a range of keys. It writes to the transactions."""

    def on_slice(*rows: pa.Table) -> list[Piece]:
        write(own := HeldAfterFill(context), *rows)
        return [Piece(0, None, (own.found(), [each.prepared() for each in transactions]))]

    plan = cluster_slices.sliced(executors, context.table.identity, inputs, on_slice, refold.moved_keys(context))
    results: list[Any] = list(executors.results(plan))
    held = HeldAfterFill(context)
    for found, files in results:
        held.take(*found)
        for transaction, prepared in zip(transactions, files, strict=True):
            transaction.take(prepared)
    return held
