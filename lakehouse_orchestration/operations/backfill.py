"""Redoes days from bronze, a chunk at a time, beside live ingest."""

from __future__ import annotations

import contextlib
import datetime
import json
import logging
from collections import Counter
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.config.errors import LakehouseError
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core.comparison import mask, numbers
from lakehouse_orchestration.ingest import redo
from lakehouse_orchestration.ingest.context import WriteContext
from lakehouse_orchestration.ingest.open_table import open_for_write
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.files import remove_files, write_atomically
from lakehouse_orchestration.tables import bronze
from lakehouse_orchestration.tables.store import TableStore
from lakehouse_orchestration.writers.base import Written

log = logging.getLogger(__name__)
Day = datetime.date


def records_by_day(store: TableStore, first: Day, last: Day) -> dict[Day, int]:
    """Of the records that silver has met, by their Kafka time in UTC."""
    counts = Counter[Day]()
    for rows in bronze.scan(store, 1, store.progress.batch, ["batch", "timestamp"]) if store.has("bronze") else ():
        counts.update({each["values"]: each["counts"] for each in _days(rows).value_counts().to_pylist()})
    return {day: counts[day] for day in sorted(filter(None, counts)) if first <= day <= last}


def _chunks(days: dict[Day, int], max_records: int) -> list[list[Day]]:
    chunks: list[list[Day]] = []
    for day, count in days.items():
        if not chunks or sum(map(days.__getitem__, chunks[-1])) + count > max_records:
            chunks.append([])
        chunks[-1].append(day)
    return chunks


def backfill(engine: Engine, declared: Table, first: Day, last: Day) -> Iterator[tuple[list[Day], int, Written]]:
    """Yields each chunk's days, records and changes. A repeat after a kill leaves out the days that were done."""
    with open_for_write(engine, declared) as context:
        days, marker = records_by_day(context.store, first, last), context.store.state_folder / "backfill.json"
        task = [str(first), str(last), context.declaration]
        expired = context.store.landed.expired
    if expired.records and expired.before and first <= expired.before.date():
        covered = "bronze has only each key's newest change from before %s, so only those are redone"
        log.warning(f"%s: {covered}", declared.name, expired.before.date())
    total, done = sum(days.values()), ""
    with contextlib.suppress(FileNotFoundError, ValueError):
        saved = json.loads(marker.read_bytes())
        done = saved["done"] if saved["task"] == task else ""
    if done:
        log.info("%s: continuing after %s, where an earlier backfill stopped", declared.name, done)
    for chunk in _chunks({day: count for day, count in days.items() if str(day) > done}, declared.source.batch_records):
        log.info("%s: redoing %s to %s", declared.name, chunk[0], chunk[-1])
        try:
            with open_for_write(engine, declared) as context:
                written = _redo_days(context, chunk[0], chunk[-1])
        except LakehouseError as error:
            named = str(chunk[0]) if len(chunk) == 1 else ", ".join(map(str, chunk))
            raise type(error)(
                f"The backfill failed at {named}. {error} Run the same command again to continue from there."
            ) from None
        write_atomically(marker, json.dumps({"task": task, "done": str(chunk[-1])}))
        share = sum(count for day, count in days.items() if day <= chunk[-1]) / total
        log.info("%s: [%-20s] %3.0f%%, up to %s", declared.name, "#" * round(share * 20), share * 100, chunk[-1])
        yield chunk, sum(days[day] for day in chunk), written
    remove_files([marker])


def _days(records: pa.Table) -> pa.ChunkedArray:
    return records["timestamp"].cast(pa.timestamp("us")).cast(pa.date32())


def _redo_days(context: WriteContext, first: Day, last: Day) -> Written:
    """Every record of the keys that these days touch is validated again, so that a stricter rule takes effect too."""
    stored, start, end = context.store["bronze"], str(first), f"{last}U"
    # The log spells times in ISO 8601, which sorts as text.
    files = [
        file
        for file in stored.log.files
        if (file.bounds("timestamp")[0] or "") < end and (file.bounds("timestamp")[1] or end) >= start
    ]

    def in_days(rows: pa.Table) -> pa.Table:
        is_wanted = mask(pc.and_(pc.greater_equal(_days(rows), first), pc.less_equal(_days(rows), last)))
        return rows.filter(is_wanted & (numbers(rows["batch"]) <= context.progress.batch))

    return redo.redo(context, map(in_days, stored.scan(files=files)), whole_keys=True)
