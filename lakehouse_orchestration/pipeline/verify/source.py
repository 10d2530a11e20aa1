"""Bronze against its source, for what the source still holds."""

from __future__ import annotations

from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.layers import bronze
from lakehouse_orchestration.layers.store import TableStore
from lakehouse_orchestration.pipeline.verify.findings import (
    LANDED_TWICE,
    NOT_AS_SENT,
    NOT_LANDED,
    Finding,
    Report,
    findings,
)
from lakehouse_orchestration.project.table import Table
from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.sources.topic_reader import read_ranges

_PLACE = ("topic", "partition", "offset")
_DIGEST = "xxhash64(key, value, value IS NULL, key IS NULL, headers)"


def compare(store: TableStore, table: Table, report: Report) -> None:
    from pyspark.sql import functions as F

    landed, spark = store.landed, store.engine.spark
    report.notes += [
        Finding(what=f"{gap}; accepted by {gap.accepted_by} at {gap.accepted_at}", count=1) for gap in landed.gaps
    ]
    states = Kafka(store.engine.project).describe(table.source.topic) if table.source.topic else {}
    same = {
        topic: state
        for topic, state in states.items()
        if topic in landed.topics and landed.topics[topic].id == state.id
    }
    ranges = {
        (topic, number): (
            max(state.starts[number], landed.topics[topic].first_offsets.get(number, 0)),
            min(end, state.ends[number]),
        )
        for topic, state in same.items()
        for number, end in landed.topics[topic].offsets.items()
    }
    ranges = {lane: (start, end) for lane, (start, end) in ranges.items() if start < end}
    rows = bronze.read(store, 0, landed.batch).selectExpr(
        *_PLACE, "topic_id", "batch", f"if({bronze.IS_STUB}, NULL, {_DIGEST}) AS _digest"
    )
    if ranges:
        ids = sql.case(*((f"topic = {sql.literal(topic)}", sql.literal(state.id)) for topic, state in same.items()))
        held = read_ranges(spark, store.engine.project, ranges).selectExpr(
            *_PLACE, f"{ids} AS topic_id", f"{_DIGEST} AS _source", "timestamp AS _sent"
        )
        rows = rows.unionByName(held, allowMissingColumns=True)
    else:
        rows = rows.selectExpr("*", "bigint(NULL) AS _source", "timestamp(NULL) AS _sent")
    measures = (
        "count(batch) AS _copies",
        "max_by(_digest, batch) AS _digest",
        "max(_source) AS _source",
        "max(_sent) AS _sent",
    )
    used_again = sql.any_of(
        f"topic = {sql.literal(gap.source)} AND `partition` = {gap.partition} "
        f"AND `offset` BETWEEN {gap.first} AND {gap.last}"
        for gap in landed.gaps
        if gap.kind == "truncated"
    )
    finding = sql.case(
        (
            f"_copies = 0 AND _sent < {sql.literal(landed.expired.before)}" if landed.expired.records else "false",
            "NULL",
        ),
        ("_copies = 0", sql.literal(NOT_LANDED)),
        (f"_copies > 1 AND NOT {used_again}", sql.literal(LANDED_TWICE)),
        ("_digest <> _source", sql.literal(NOT_AS_SENT)),
    )
    grouped = rows.groupBy(*_PLACE, "topic_id").agg(*map(F.expr, measures))
    report.damage += findings(grouped.selectExpr("`offset`", "topic", "`partition`", f"{finding} AS _finding"))
