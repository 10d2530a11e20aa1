"""Evaluates a table file's SQL on rows: in this process where it is in the subset, and else on Spark."""

from __future__ import annotations

from collections.abc import Mapping

import pyarrow as pa

from lakehouse_orchestration.config.types import DataType
from lakehouse_orchestration.core.convert.field import SparkFunctions
from lakehouse_orchestration.core.sql.expression import BOOLEAN, NeedsSpark
from lakehouse_orchestration.core.sql.translate import translate
from lakehouse_orchestration.storage.arrow_schema import arrow_type


def evaluate(
    sql: str, rows: pa.Table, columns: Mapping[str, DataType], kind: DataType, spark: SparkFunctions | None
) -> pa.Array:
    if not len(rows):
        return pa.array([], arrow_type(kind))
    try:
        expression = translate(sql, columns, kind)
    except NeedsSpark:
        assert spark, "the caller has found that the table needs no Spark"
        return spark.evaluate(sql, rows.select([name for name in rows.column_names if name in columns]), kind)
    return expression(rows)


def holds(sql: str, rows: pa.Table, columns: Mapping[str, DataType], spark: SparkFunctions | None) -> pa.Array:
    return evaluate(sql, rows, columns, BOOLEAN, spark)
