"""Full snapshots, and the epochs that they cut a table's changes into.

A log position cannot place a snapshot: a transaction that was open during it has a lower one, and a restored
database starts again. But a connector sends nothing else while it takes one. So each change belongs to the
newest snapshot that was sent before it, and positions are compared only within that epoch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from pydantic import BaseModel

from lakehouse_orchestration.changes import schema
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.project.table import Table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

# Past this, the "snapshots" are single rows with a position each, and are ordered by it.
MAX_SNAPSHOTS = 1000
_AFTER_SNAPSHOT_ROWS = f"array(0L, {2**63 - 1}L)"


class Snapshot(BaseModel):
    """Its rows share `position`. `started` is when the first was sent, in microseconds."""

    position: list[int]
    started: int
    complete: list[str] = []
    swept: list[str] = []


def with_new_snapshots(known: list[Snapshot] | None, changes: DataFrame) -> list[Snapshot] | None:
    if known is None:
        return None
    from pyspark.sql import functions as F

    ended = f"collect_set(if(_snapshot = '{schema.SNAPSHOT_END}', _position.topic, NULL)) AS complete"
    groups = changes.where(schema.IN_SNAPSHOT).groupBy("_position.source")
    found = groups.agg(F.expr("min(_emitted) AS started"), F.expr(ended)).limit(MAX_SNAPSHOTS + 1).collect()
    merged = {tuple(snapshot.position): snapshot.model_copy() for snapshot in known}
    for row in found:
        snapshot = merged.setdefault(tuple(row.source), Snapshot(position=row.source, started=row.started))
        snapshot.started = min(snapshot.started, row.started)
        snapshot.complete = sorted({*snapshot.complete, *row.complete})
    return None if len(merged) > MAX_SNAPSHOTS else sorted(merged.values(), key=lambda snapshot: snapshot.started)


def starts(snapshots: Sequence[Snapshot] | None) -> list[int]:
    return [snapshot.started for snapshot in snapshots or ()]


def with_epochs(changes: DataFrame, snapshots: Sequence[Snapshot] | None) -> DataFrame:
    from pyspark.sql import functions as F

    position = F.col("_position")
    if snapshots is None:
        return changes.withColumn("_position", position.withField("source", F.expr("slice(_position.source, 2, 9)")))
    if not snapshots:
        return changes
    epoch = sql.case(*((f"_emitted >= {start}L", f"{start}L") for start in reversed(starts(snapshots))), otherwise="0L")
    return changes.withColumn("_position", position.withField("epoch", F.expr(epoch)))


def same_topic(table: Table, one: str, other: str) -> str:
    """A truncate or a snapshot speaks only for its own topic."""
    return f"{one} = {other}" if len(table.source.topic) > 1 else "true"


def sweeps(spark: SparkSession, table: Table, snapshots: Sequence[Snapshot]) -> DataFrame | None:
    """Each accepted sweep, as a truncate that spares its snapshot's rows."""
    rows = [
        sql.struct({"started": f"{snapshot.started}L", "topic": sql.literal(topic)})
        for snapshot in snapshots
        for topic in snapshot.swept
    ]
    if not rows:
        return None
    time = "timestamp_micros(started)"
    position = f"struct(started, {_AFTER_SNAPSHOT_ROWS}, {time}, topic, 0, 0, 0)"
    given = {
        "_position": position,
        "_time": time,
        "_op": f"'{schema.TRUNCATE}'",
        "_snapshot": f"'{schema.SNAPSHOT_END}'",
    }
    listed = spark.range(1).selectExpr(f"inline(array({', '.join(rows)}))")
    return listed.selectExpr(*schema.shaped(schema.change_columns(table), given))
