"""Fills in the columns that a change leaves as they were: TOAST placeholders and partial updates."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lakehouse_orchestration.changes import keyed, schema, toast
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.project.table import Table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

IS_MOVE = "(_old_key IS NOT NULL AND _missing IS NOT NULL)"


def inheritable(table: Table) -> list[str]:
    return [
        name
        for name, column in table.columns.items()
        if name not in table.identity and (table.updates == "partial" or toast.placeholders("x", column.data_type))
    ]


def unreadable(name: str) -> str:
    """In a held change's `_missing`: the column did change, but to a value that does not fit."""
    return f"!{name}"


def _lacks(name: str, prefix: str = "") -> str:
    return f"coalesce(array_contains({prefix}_missing, {sql.literal(name)}), false)"


def inherit(changes: DataFrame, table: Table) -> DataFrame:
    """Each missing value becomes the key's last known one. A delete forgets them, and so does a change of key."""
    names = inheritable(table)
    told = []
    for index, name in enumerate(names):
        is_silent = f"{_lacks(name)} AND _old_key IS NULL"
        entry = sql.struct(
            {
                "known": f"NOT ({schema.IS_DELETE} OR {_lacks(name)} OR {_lacks(unreadable(name))})",
                "value": sql.name(name),
            }
        )
        told.append(f"last(if({is_silent}, NULL, {entry}), true) {keyed.so_far(table)} AS _told{index}")
    unknown = ", ".join(f"if(_told{index}.known, NULL, {sql.literal(name)})" for index, name in enumerate(names))
    filled = {name: f"_told{index}.value" for index, name in enumerate(names)}
    filled["_missing"] = f"if(_missing IS NULL, NULL, nullif(array_compact(array({unknown})), array()))"
    return keyed.replaced(changes.selectExpr("*", *told), filled).drop(*(f"_told{n}" for n in range(len(names))))


def follow_moves(changes: DataFrame, table: Table) -> DataFrame:
    """Give a row whose key changed the values that its old key had. Each round follows one link of a chain."""
    names, columns = inheritable(table), list(schema.change_columns(table))
    changes = changes.localCheckpoint()
    others, moves = changes.where(f"NOT {IS_MOVE}"), changes.where(IS_MOVE)
    unknown = moves.selectExpr("sum(size(_missing))").collect()[0][0]
    while unknown:
        donors = inherit(others.unionByName(moves), table).where(f"NOT {schema.IS_DELETE}")
        is_donor = f"_l._old_key = {schema.key_of(table, '_r.')} AND _r._position < _l._position"
        pairs = keyed.join(moves, donors, is_donor, "left")
        taken = {name: f"_l.{sql.name(name)}" for name in columns}
        taken |= {name: f"if({_lacks(name, '_l.')}, _r.{sql.name(name)}, {taken[name]})" for name in names}
        still_missing = "nullif(array_intersect(_l._missing, _r._missing), array())"
        taken["_missing"] = f"if(_r._op IS NULL, _l._missing, {still_missing})"
        rank = "row_number() OVER (PARTITION BY _l._position ORDER BY _r._position DESC) AS _rank"
        selected = pairs.selectExpr(*(f"{taken[name]} AS {sql.name(name)}" for name in columns), rank)
        moves = selected.where("_rank = 1").drop("_rank").localCheckpoint()
        before, unknown = unknown, moves.selectExpr("sum(size(_missing))").collect()[0][0]
        if unknown == before:
            break
    return others.unionByName(moves)
