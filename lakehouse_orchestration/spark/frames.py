"""Between Arrow tables and Spark's DataFrames."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from lakehouse_orchestration.config.errors import SqlFailure
from lakehouse_orchestration.config.types import DataType, parse_type
from lakehouse_orchestration.spark import sql
from lakehouse_orchestration.spark.session import Engine, brief
from lakehouse_orchestration.storage.arrow_schema import arrow_type, conformed
from lakehouse_orchestration.storage.object_path import Location

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

ROW_NUMBER = "_row_number"


def read_table(spark: SparkSession, path: Location, version: int | None = None) -> DataFrame:
    reader = spark.read.format("delta")
    return (reader if version is None else reader.option("versionAsOf", version)).load(str(path))


def as_frame(spark: SparkSession, rows: pa.Table) -> DataFrame:
    """Left to itself, PySpark would give a timestamp_ntz a time zone."""
    from pyspark.sql.pandas.types import from_arrow_schema

    return spark.createDataFrame(rows, from_arrow_schema(rows.schema, prefer_timestamp_ntz=True))


def numbered(rows: pa.Table) -> pa.Table:
    return rows.append_column(ROW_NUMBER, pa.array(np.arange(len(rows))))


class SparkEvaluator:
    """Computes on Spark, for rows that are in this process, what the core cannot."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def evaluate(self, expression: str, rows: pa.Table, kind: DataType) -> pa.Array:
        from pyspark import errors

        frame = as_frame(self._engine.spark, numbered(rows))
        try:
            found = frame.selectExpr(ROW_NUMBER, f"CAST({sql.enclosed(expression)} AS {kind}) AS result").toArrow()
        except (
            errors.ArithmeticException,
            errors.DateTimeException,
            errors.NumberFormatException,
            errors.ArrayIndexOutOfBoundsException,
        ) as error:
            raise SqlFailure(brief(error).splitlines()[0]) from None
        return conformed(found.sort_by(ROW_NUMBER)["result"].combine_chunks(), arrow_type(kind))

    def parse_times(self, texts: pa.Array, pattern: str) -> pa.Array:
        expression = f"try_to_timestamp(text, {sql.literal(pattern)})"
        return self.evaluate(expression, pa.table({"text": texts}), parse_type("timestamp"))

    def to_utc(self, times: pa.Array, zone: str) -> pa.Array:
        expression = f"to_utc_timestamp(time, {sql.literal(zone)})"
        return self.evaluate(expression, pa.table({"time": times}), parse_type("timestamp"))
