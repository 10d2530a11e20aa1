"""Has Spark analyse a table file's SQL, so that a mistake is named before any record meets it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lakehouse_orchestration.changes import schema
from lakehouse_orchestration.changes.fields import readable_columns
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.engine.session import brief
from lakehouse_orchestration.project.errors import UsageError
from lakehouse_orchestration.project.table import Table

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def written_sql(table: Table) -> dict[str, str]:
    """Each expression by where it stands."""
    return {
        **{f"rule {rule.name}": rule.sql for rule in table.rules},
        **({"delete_when": table.delete_when} if table.delete_when else {}),
        **{f"transform.sql.{name}": expression for name, expression in table.transform.sql.items()},
    }


def analyse(spark: SparkSession, table: Table) -> None:
    from pyspark.errors import AnalysisException

    for place, expression in written_sql(table).items():
        columns = readable_columns(table) if place == "delete_when" else table.columns
        row = spark.range(0).selectExpr(*schema.shaped({name: each.data_type for name, each in columns.items()}, {}))
        try:
            # In a filter, since that refuses aggregates, windows and generators too.
            found = row.where(f"{sql.enclosed(expression)} IS NULL").selectExpr(sql.enclosed(expression)).dtypes[0][1]
        except AnalysisException as error:
            raise UsageError(f"tables/{table.name}.yaml: {place}: {brief(error).splitlines()[0]}") from None
        if found != "boolean" and not place.startswith("transform"):
            raise UsageError(
                f"tables/{table.name}.yaml: {place}: gives {found}; write a condition, such as amount >= 0"
            )
