"""A key's ordered versions as SCD type 2 intervals."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lakehouse_orchestration.changes import keyed, schema
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.project.table import Table
from lakehouse_orchestration.project.types import DataType, parse_type

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def history_columns(table: Table) -> dict[str, DataType]:
    """`_opened_by` is the position of the interval's first change, and `_position` that of its last."""
    validity = {"_valid_from": "timestamp", "_valid_to": "timestamp", "_is_current": "boolean"}
    own = {name: parse_type(kind) for name, kind in validity.items()} | {"_opened_by": schema.position_type(table)}
    return schema.declared_columns(table) | own | schema.row_columns(table)


def comparable(name: str, data_type: DataType, prefix: str = "") -> str:
    """Spark cannot compare maps."""
    column = prefix + sql.name(name)
    exact = "map('timestampFormat', 'yyyy-MM-dd HH:mm:ss.SSSSSS', 'timestampNTZFormat', 'yyyy-MM-dd HH:mm:ss.SSSSSS')"
    return f"to_json({column}, {exact})" if data_type.contains("map") else column


def intervals(versions: DataFrame, table: Table) -> DataFrame:
    """`versions` are upserts and deletes. One with `_opened_by` carries on a stored interval.

    An interval starts no earlier than the one before it, so none overlap when the source's clock runs backwards.
    """
    tracked = [
        comparable(name, column.data_type) for name, column in table.columns.items() if name not in table.untracked
    ]
    state = f"if({schema.IS_UPSERT}, {schema.numbered(tracked or ['0'])}, NULL)"
    in_order, so_far = keyed.in_order(table), keyed.so_far(table)
    marked = versions.selectExpr("*", f"_opened_by IS NOT NULL OR NOT {state} <=> lag({state}) {in_order} AS _opens")
    started = marked.selectExpr(
        "*",
        f"max(if(_opens, _time, NULL)) {so_far} AS _valid_from",
        f"last(if(_opens, coalesce(_opened_by, _position), NULL), true) {so_far} AS _opener",
    )
    ended = started.selectExpr(
        "*", f"lead(_opens, 1, true) {in_order} AS _closes", f"lead(_valid_from) {in_order} AS _valid_to"
    )
    columns = history_columns(table)
    given = schema.kept(list(columns)) | {"_is_current": "_valid_to IS NULL", "_opened_by": "_opener"}
    return ended.where(f"{schema.IS_UPSERT} AND _closes").selectExpr(*schema.shaped(columns, given))
