"""Bronze: each source record once, as it came."""

from __future__ import annotations

import datetime
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lakehouse_orchestration.changes import keyed, schema
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.engine.delta_log import DeltaLog
from lakehouse_orchestration.layers.store import BRONZE_COLUMNS, TableStore
from lakehouse_orchestration.sources.offsets import TopicProgress

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

MAX_BATCH_BYTES = 512 << 20
_READ_BUFFER_BYTES = 64 << 20
_ROWS_AT_A_TIME = "spark.sql.parquet.columnarReaderBatchSize"
# Parquet looks at its buffer after 100 rows at the earliest, which may be 16 MiB each.
_WRITE = {"parquet.page.size.row.check.min": "4", "parquet.enable.dictionary#value": "false"}
# What is left of an erased record. No producer can send a negative size.
_STUB = {"key": "NULL", "value": "NULL", "headers": "NULL", "size": "-1"}
IS_STUB = "(size <=> -1)"


@dataclass(frozen=True)
class Extent:
    """What one batch holds of one partition."""

    batch: int
    topic: str
    partition: int
    records: int
    first_offset: int
    last_offset: int
    oldest: datetime.datetime | None
    order_time: datetime.datetime | None
    size: int | None


def extents(store: TableStore, first_batch: int, last_batch: int) -> list[Extent]:
    """Read with no JVM, from a few narrow columns."""
    import pyarrow.dataset

    if first_batch > last_batch or not store["bronze"].log.rows:
        return []
    batch, lane = pyarrow.dataset.field("batch"), ["batch", "topic", "partition"]
    # Listing every file would take longer with each batch.
    in_range = f"batch >= {first_batch} AND batch <= {last_batch}"
    dataset = store["bronze"].log.table.to_pyarrow_dataset(file_pruning_predicate=in_range)
    found = []
    # In slices, so that memory does not grow with the backlog.
    for start in range(first_batch, last_batch + 1, 20):
        wanted = (batch >= start) & (batch <= min(start + 19, last_batch))
        rows = dataset.to_table(columns=[*lane, "offset", "timestamp", "order_time", "size"], filter=wanted)
        measures = [
            ("offset", "count"),
            ("offset", "min"),
            ("offset", "max"),
            ("timestamp", "min"),
            ("order_time", "max"),
            ("size", "sum"),
        ]
        grouped = rows.group_by(lane).aggregate(measures)
        ordered = grouped.select([*lane, *(f"{column}_{measure}" for column, measure in measures)])
        found += [Extent(*row.values()) for row in ordered.to_pylist()]
    return sorted(found, key=lambda extent: (extent.batch, extent.topic, extent.partition))


def offsets_of(parts: Sequence[Extent]) -> dict[str, str]:
    """First and last offset by `topic[partition]`."""
    firsts, lasts = dict[str, int](), dict[str, int]()
    for part in parts:
        firsts.setdefault(f"{part.topic}[{part.partition}]", part.first_offset)
        lasts[f"{part.topic}[{part.partition}]"] = part.last_offset
    return {lane: f"{first}-{lasts[lane]}" for lane, first in firsts.items()}


def with_order(records: DataFrame, topics: Mapping[str, TopicProgress], lanes: Sequence[tuple[str, int]]) -> DataFrame:
    """Add `order_time`, each partition's latest record time so far. With the offset it orders across partitions."""
    from pyspark.sql import functions as F

    def by_lane(values: Sequence[object]) -> str:
        return f"{sql.literal(list(values))}[_lane]"

    lane = f"int(array_position({sql.literal([f'{t}/{p}' for t, p in lanes])}, concat(topic, '/', partition))) - 1"
    floors = [max(topics[topic].order_times.get(number, 0), topics[topic].order_floor) for topic, number in lanes]
    latest = "max(timestamp) OVER (PARTITION BY _lane ORDER BY offset ROWS UNBOUNDED PRECEDING)"
    # A producer may set any time, and few readers cope with the year 50,000.
    timed = keyed.replaced(records, {"timestamp": "least(timestamp, TIMESTAMP '9999-12-31')", "_lane": lane})
    # By number, since two partitions that hash alike would be written by one core.
    return timed.repartitionById(len(lanes), F.col("_lane")).selectExpr(
        "*",
        f"greatest({latest}, timestamp_millis({by_lane(floors)})) AS order_time",
        f"{by_lane([topics[topic].id for topic, _ in lanes])} AS topic_id",
    )


def append(
    store: TableStore, records: DataFrame, columns: Sequence[str], screen: Callable[[DataFrame], DataFrame]
) -> int:
    """Commit one batch with `store.landed`, which already counts it. Returns the number of records."""
    given = schema.kept(list(columns)) | {"batch": str(store.landed.batch), "size": "length(value)"}
    rows = screen(records.selectExpr(*schema.shaped(BRONZE_COLUMNS, given)))
    return store["bronze"].write(rows, store.landed.model_dump(mode="json"), **_WRITE).get("numOutputRows", 0)


def with_stubs(rows: DataFrame, ids: DataFrame) -> DataFrame:
    """`rows`, with no payload in those that `ids` name."""
    marked = keyed.join(rows, ids.hint("broadcast"), same_record("_l", "_r"), "left")
    given = {name: f"_l.{sql.name(name)}" for name in BRONZE_COLUMNS}
    given |= {name: f"if(_r.batch IS NULL, {given[name]}, {value})" for name, value in _STUB.items()}
    return marked.selectExpr(*schema.shaped(BRONZE_COLUMNS, given))


def has_stubs(store: TableStore) -> bool:
    return any((size or 0) < 0 for size in store["bronze"].log.file_statistic("min.size"))


def leave_stubs(store: TableStore, ids: DataFrame) -> None:
    _merge(store, ids, f"UPDATE SET {', '.join(f'{name} = {value}' for name, value in _STUB.items())}")


def remove(store: TableStore, ids: DataFrame) -> None:
    _merge(store, ids, "DELETE")


def _merge(store: TableStore, ids: DataFrame, action: str) -> None:
    bronze = store["bronze"]
    bronze.settings = read_settings(bronze.log)
    bronze.merge(ids, f"ON {same_record('s', 't')} WHEN MATCHED THEN {action}", store.landed.model_dump(mode="json"))


def read_settings(log: DeltaLog) -> dict[str, str]:
    """Spark reads 4,096 rows at a time, however large they are."""
    largest = max([1, *(size or 0 for size in log.file_statistic("max.size"))])
    return _WRITE | {_ROWS_AT_A_TIME: str(max(1, min(4096, _READ_BUFFER_BYTES // largest)))}


def read(store: TableStore, first_batch: int, last_batch: int) -> DataFrame:
    spark = store.engine.spark
    spark.conf.set(_ROWS_AT_A_TIME, read_settings(store["bronze"].log)[_ROWS_AT_A_TIME])
    return store["bronze"].read(spark).where(f"batch BETWEEN {first_batch} AND {last_batch}")


def same_record(record: str, position: str) -> str:
    """Whether a bronze or quarantine row is the record that a change's `_position` names."""
    return sql.all_of(f"{record}.`{name}` = {position}.`{name}`" for name in schema.RECORD_ID)


def groups(parts: Sequence[Extent], first_batch: int, last_batch: int, max_records: int) -> list[tuple[int, int]]:
    """The batches in runs of at most `max_records`. A batch is never split, since its landing bounded it."""
    records, sizes = Counter[int](), Counter[int]()
    for part in parts:
        records[part.batch] += part.records
        sizes[part.batch] += part.size or 0
    runs: list[tuple[int, int]] = []
    run_records = run_bytes = 0
    for batch in range(first_batch, last_batch + 1):
        run_records, run_bytes = run_records + records[batch], run_bytes + sizes[batch]
        if runs and run_records <= max_records and run_bytes <= MAX_BATCH_BYTES:
            runs[-1] = (runs[-1][0], batch)
        else:
            runs.append((batch, batch))
            run_records, run_bytes = records[batch], sizes[batch]
    return runs
