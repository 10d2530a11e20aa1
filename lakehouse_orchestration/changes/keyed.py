"""Joins and windows over a table's key, in which NULL equals NULL."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.project.table import Table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def same_key(table: Table, left: str, right: str) -> str:
    # `=` where it will do, since it joins faster.
    return sql.all_of(
        f"{left}.{sql.name(name)} {'<=>' if table.is_nullable(name) else '='} {right}.{sql.name(name)}"
        for name in table.identity
    )


def keys_of(rows: DataFrame, table: Table) -> DataFrame:
    return rows.selectExpr(*map(sql.name, table.identity))


def join(left: DataFrame, right: DataFrame, condition: str, how: str) -> DataFrame:
    """`condition` calls the sides `_l` and `_r`."""
    from pyspark.sql import functions as F

    return left.alias("_l").join(right.alias("_r"), F.expr(condition), how)


def having_keys(rows: DataFrame, keys: DataFrame, table: Table) -> DataFrame:
    return join(rows, keys, same_key(table, "_l", "_r"), "left_semi")


@dataclass(frozen=True)
class Keys:
    """Some of a table's keys. `bounds` hold their first column, so that Delta can skip files."""

    table: Table
    frame: DataFrame
    bounds: tuple[int, int] | tuple[str, str] | None = None
    are_few: bool = False

    def within(self, prefix: str = "") -> str:
        if self.bounds is None:
            return "true"
        first, last = map(sql.literal, self.bounds)
        return f"{prefix}{sql.name(self.table.identity[0])} BETWEEN {first} AND {last}"

    def pick(self, rows: DataFrame) -> DataFrame:
        keys = keys_of(self.frame, self.table)
        return having_keys(rows.where(self.within()), keys.hint("broadcast") if self.are_few else keys, self.table)


def lacking_keys(rows: DataFrame, keys: DataFrame, table: Table) -> DataFrame:
    return join(rows, keys, same_key(table, "_l", "_r"), "left_anti")


def per_key(rows: DataFrame, table: Table, **aggregates: str) -> DataFrame:
    from pyspark.sql import functions as F

    grouped = rows.groupBy(*map(sql.name, table.identity))
    return grouped.agg(*(F.expr(expression).alias(name) for name, expression in aggregates.items()))


def in_order(table: Table, order: str = "_position") -> str:
    return f"OVER (PARTITION BY {sql.names(table.identity)} ORDER BY {order})"


def so_far(table: Table, order: str = "_position") -> str:
    return in_order(table, f"{order} ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW")


def winners(rows: DataFrame, table: Table) -> DataFrame:
    """One row a key: the newest change or, under `unique_by`, the first record."""
    rank = f"row_number() {in_order(table, '_position DESC' if table.key else '_position')} AS _rank"
    return rows.selectExpr("*", rank).where("_rank = 1").drop("_rank")


def replaced(rows: DataFrame, columns: dict[str, str]) -> DataFrame:
    from pyspark.sql import functions as F

    return rows.withColumns({name: F.expr(expression) for name, expression in columns.items()})
