"""Folds ranges of keys as Spark tasks, which write the files that then go to silver and history."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from lakehouse_orchestration.core.keys import Keys
from lakehouse_orchestration.ingest import refold
from lakehouse_orchestration.ingest.context import WriteContext
from lakehouse_orchestration.ingest.held_after_fill import HeldAfterFill
from lakehouse_orchestration.spark.executors import Executors, Piece
from lakehouse_orchestration.storage.delta_protocol import features_in_use
from lakehouse_orchestration.tables import cluster_slices
from lakehouse_orchestration.writers.base import Transaction
from lakehouse_orchestration.writers.local import LocalWriter

# A layer's upserts, its deletes, and its key.
Difference = tuple[pa.Table, pa.Table, list[str]]
Inputs = Mapping[str, cluster_slices.Files]
_SMALL_TABLE_ROWS = 1_000_000


def fold_slices(
    executors: Executors,
    context: WriteContext,
    inputs: Inputs,
    transactions: Sequence[Transaction],
    write: Callable[..., Sequence[Difference] | None],
) -> HeldAfterFill:
    """`write` gets a `HeldAfterFill`, and then each input's rows in a range of keys. It writes to the transactions.

    What it returns, one for each transaction, is merged in this process.
    """

    def on_slice(*rows: pa.Table) -> list[Piece]:
        left = write(own := HeldAfterFill(context), *rows) or ()
        return [Piece(0, None, (own.found(), left, [each.prepared() for each in transactions]))]

    plan = cluster_slices.sliced(executors, context.table.identity, inputs, on_slice, refold.moved_keys(context))
    results: list[Any] = list(executors.results(plan))
    held = HeldAfterFill(context)
    # First, so that no merge searches the tasks' files.
    for _, left, _ in results:
        for transaction, difference in zip(transactions, left, strict=False):
            transaction.merge(*difference)
    for found, _, files in results:
        held.take(*found)
        for transaction, prepared in zip(transactions, files, strict=True):
            transaction.take(prepared)
    return held


def merge_slices(
    executors: Executors, context: WriteContext, inputs: Inputs, differences: Callable[..., Iterable[Difference]]
) -> tuple[HeldAfterFill, list[Transaction]]:
    """By Delta's MERGE, which takes as long as all the rest. A small table, as in a first load, can do without it:
    the tasks write the files of the new keys, and this process merges the few others.
    """
    store, layers = context.store, refold.folded_layers(context.table)
    is_small = all(
        isinstance(store.writer(layer), LocalWriter)
        and store[layer].log.rows <= _SMALL_TABLE_ROWS
        and "changeDataFeed" not in features_in_use(store[layer].log.metadata)
        for layer in layers
    )
    transactions = [(store.writer(layer) if is_small else store.on_spark(layer)).begin() for layer in layers]

    def write(held: HeldAfterFill, *rows: pa.Table) -> list[Difference]:
        left = []
        for layer, transaction, (upserts, deletes, on) in zip(
            layers, transactions, differences(held, *rows), strict=True
        ):
            if is_small:
                stored = Keys(store[layer].pick(Keys(upserts.select(on))).select(on))
                transaction.append(stored.leave_out(upserts))
                left.append((stored.pick(upserts), deletes, on))
            else:
                transaction.merge(upserts, deletes, on)
        return left

    return fold_slices(executors, context, inputs, transactions, write), transactions
