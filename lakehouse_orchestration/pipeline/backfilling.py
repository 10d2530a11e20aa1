"""Redoes days from bronze, a chunk at a time, beside live ingest."""

from __future__ import annotations

import contextlib
import datetime
import json
import logging
from collections import Counter
from collections.abc import Iterator

from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.engine.session import Engine
from lakehouse_orchestration.layers import bronze
from lakehouse_orchestration.layers.silver import Written
from lakehouse_orchestration.layers.store import TableStore
from lakehouse_orchestration.pipeline import redo
from lakehouse_orchestration.pipeline.opening import opened
from lakehouse_orchestration.pipeline.work import Work
from lakehouse_orchestration.project.errors import LakehouseError
from lakehouse_orchestration.project.files import write_atomically
from lakehouse_orchestration.project.table import Table

log = logging.getLogger(__name__)
Day = datetime.date


def records_by_day(store: TableStore, first: Day, last: Day) -> dict[Day, int]:
    """Of the records that silver has met, by their Kafka time in UTC. Needs no JVM."""
    import pyarrow.dataset

    counts = Counter[Day]()
    if store.has("bronze") and store["bronze"].log.rows:
        dataset = store["bronze"].log.table.to_pyarrow_dataset()
        for part in dataset.to_batches(
            columns=["timestamp"], filter=pyarrow.dataset.field("batch") <= store.progress.batch
        ):
            counts.update(
                {
                    each["values"]: each["counts"]
                    for each in part["timestamp"].cast(pyarrow.date32()).value_counts().to_pylist()
                }
            )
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
    with opened(engine, declared) as work:
        days, marker = records_by_day(work.store, first, last), work.store.state_folder / "backfill.json"
        task = [str(first), str(last), work.declaration]
        expired = work.store.landed.expired
    if expired.records and expired.before and first <= expired.before.date():
        covered = "bronze has only each key's newest change from before %s, so only those are redone"
        log.warning(f"%s: {covered}", declared.name, expired.before.date())
    total, done = sum(days.values()), ""
    with contextlib.suppress(FileNotFoundError, ValueError):
        saved = json.loads(marker.read_bytes())
        done = saved["done"] if saved["task"] == task else ""
    if done:
        log.info("%s: going on after %s, where an earlier backfill stopped", declared.name, done)
    for chunk in _chunks({day: count for day, count in days.items() if str(day) > done}, declared.source.batch_records):
        log.info("%s: redoing %s to %s", declared.name, chunk[0], chunk[-1])
        try:
            with opened(engine, declared) as work:
                written = _redo_days(work, chunk[0], chunk[-1])
        except LakehouseError as error:
            named = str(chunk[0]) if len(chunk) == 1 else ", ".join(map(str, chunk))
            raise type(error)(
                f"The backfill failed at {named}. {error}\nThe same command goes on from there."
            ) from None
        write_atomically(marker, json.dumps({"task": task, "done": str(chunk[-1])}))
        share = sum(count for day, count in days.items() if day <= chunk[-1]) / total
        log.info("%s: [%-20s] %3.0f%%, up to %s", declared.name, "#" * round(share * 20), share * 100, chunk[-1])
        yield chunk, sum(days[day] for day in chunk), written
    marker.unlink(missing_ok=True)


def _redo_days(work: Work, first: Day, last: Day) -> Written:
    """Every record of the keys that these days touch is judged again, so that a stricter rule takes effect too."""
    start = sql.literal(datetime.datetime.combine(first, datetime.time.min, datetime.UTC))
    end = sql.literal(datetime.datetime.combine(last, datetime.time.max, datetime.UTC))
    in_days = bronze.read(work.store, 1, work.progress.batch).where(f"timestamp BETWEEN {start} AND {end}")
    return redo.redo(work, redo.with_their_keys(work, in_days))[1]
