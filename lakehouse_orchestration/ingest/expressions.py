"""Finds the mistakes in a table file's SQL before any record meets them."""

from __future__ import annotations

from collections.abc import Iterator

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.sql_names import undeclared_types
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.config.yaml_files import nearest
from lakehouse_orchestration.core.fields import readable_columns
from lakehouse_orchestration.spark import sql
from lakehouse_orchestration.spark.session import Engine, brief

_NILADIC = ("current_user", "session_user", "user")


def written_sql(table: Table) -> dict[str, str]:
    """Each expression by where it stands."""
    return {
        **{f"rule {rule.name}": rule.sql for rule in table.rules},
        **({"delete_when": table.delete_when} if table.delete_when else {}),
        **{f"transform.sql.{name}": expression for name, expression in table.transform.sql.items()},
    }


def unknown_names(table: Table, place: str) -> Iterator[str]:
    for name in (
        undeclared_types(written_sql(table)[place], [*table.columns, *_NILADIC]) if place != "delete_when" else ()
    ):
        yield f"tables/{table.name}.yaml: {place}: '{name}' is not a column; {nearest(name, list(table.columns))}"


def analyse(engine: Engine, table: Table) -> None:
    """Spark is asked only about what is outside the subset."""
    for place, expression in written_sql(table).items():
        found = _type_of(engine, table, place, expression)
        if found not in ("boolean", "void") and not place.startswith("transform"):
            raise UsageError(
                f"tables/{table.name}.yaml: {place}: gives {found}; write a condition, such as amount >= 0"
            )


def _type_of(engine: Engine, table: Table, place: str, expression: str) -> str:
    from lakehouse_orchestration.core.sql.expression import NeedsSpark
    from lakehouse_orchestration.core.sql.translate import translate

    columns = readable_columns(table) if place == "delete_when" else table.columns
    try:
        return str(translate(expression, {name: column.data_type for name, column in columns.items()}).kind)
    except NeedsSpark as part:
        if str(part).startswith("the name ") and (unknown := next(unknown_names(table, place), None)):
            raise UsageError(unknown) from None
    if engine.project.settings.ingest.engine == "local":
        # The choice of engine refuses it, and names the part.
        return "boolean"
    from pyspark.errors import AnalysisException

    row = engine.spark.range(0).selectExpr(*(f"CAST(NULL AS {c.type}) AS {sql.name(n)}" for n, c in columns.items()))
    try:
        # In a filter, since that refuses aggregates, windows and generators too.
        return row.where(f"{sql.enclosed(expression)} IS NULL").selectExpr(sql.enclosed(expression)).dtypes[0][1]
    except AnalysisException as error:
        raise UsageError(f"tables/{table.name}.yaml: {place}: {brief(error).splitlines()[0]}") from None
