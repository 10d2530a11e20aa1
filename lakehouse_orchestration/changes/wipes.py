"""Changes with no key or no position of their own: truncates, sweeps and floating snapshot rows."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lakehouse_orchestration.changes import keyed, order, schema
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.project.table import Table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def with_wipes(changes: DataFrame, wipes: DataFrame, table: Table) -> DataFrame:
    """Add a delete for each key that a truncate or a sweep finds alive."""
    firsts = keyed.per_key(changes, table, _first="min(_position)")
    pairs = keyed.join(firsts, wipes.hint("broadcast"), "_l._first < _r._position", "inner")
    given = {name: f"_l.{sql.name(name)}" for name in table.identity}
    given |= {name: f"_r.{name}" for name in ("_position", "_time", "_op", "_snapshot")}
    combined = changes.unionByName(pairs.selectExpr(*schema.shaped(schema.change_columns(table), given)))
    is_wipe = f"_op = '{schema.TRUNCATE}'"
    previous = f"last(if({is_wipe}, NULL, _position), true) {keyed.so_far(table)} AS _previous"
    reaches = order.same_topic(table, "_previous.topic", "_position.topic")
    is_spared = "_snapshot IS NOT NULL AND _previous.epoch = _position.epoch"
    kept = combined.selectExpr("*", previous).where(f"NOT {is_wipe} OR ({reaches} AND NOT ({is_spared}))")
    return keyed.replaced(kept.drop("_previous"), {"_op": f"if({is_wipe}, '{schema.DELETE}', _op)"})


def anchor_floating(changes: DataFrame, table: Table) -> DataFrame:
    """A floating row takes the log position of the furthest change to its key that was sent before it."""
    from pyspark.sql import functions as F

    furthest = f"max(_position) {keyed.so_far(table, '_emitted, _position.time, _position.offset')}"
    floats = f"_snapshot <=> '{schema.FLOATS}' AND _furthest.epoch = _position.epoch"
    source = F.expr(f"if({floats}, concat(_furthest.source, array(0L)), _position.source)")
    anchored = changes.selectExpr("*", f"{furthest} AS _furthest")
    return anchored.withColumn("_position", F.col("_position").withField("source", source)).drop("_furthest")
