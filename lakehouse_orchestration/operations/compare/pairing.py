"""Pairs a table's columns with those of its source tables, and sets aside those that cannot be compared."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.config.types import parse_type
from lakehouse_orchestration.core import row_texts
from lakehouse_orchestration.core.comparison import Indexes
from lakehouse_orchestration.sources.databases.base import Database, SourceColumn, SourceTable


@dataclass(frozen=True)
class Pairing:
    """`columns` are by silver's names. One that silver lacks has the database's, and counts as NULL."""

    sources: Sequence[SourceTable]
    columns: dict[str, SourceColumn]
    key: list[str]
    # By column, why it is not compared.
    set_aside: dict[str, str]

    def texts(self, rows: pa.Table, names: Sequence[str]) -> list[pa.Array]:
        return [
            row_texts.texts(rows[name], str(self.columns[name].form))
            if name in rows.column_names
            else pa.nulls(len(rows), pa.string())
            for name in names
        ]

    def key_hashes(self, rows: pa.Table) -> Indexes:
        return row_texts.hashes(self.texts(rows, self.key))

    def texts_sql(self, database: Database, source: SourceTable, names: Sequence[str]) -> list[str]:
        """One shard may lack a column that the others have."""
        own = (source.columns.get(self.columns[name].name) for name in names)
        return [database.text_of(column) if column and column.form else "CAST(NULL AS CHAR)" for column in own]

    def key_hash_sql(self, database: Database, source: SourceTable) -> str:
        return database.hash_of(self.texts_sql(database, source, self.key))


def pair(table: Table, sources: Sequence[SourceTable], *, has_own_connector: bool) -> Pairing:
    """A column that the database has dropped is not looked at."""
    names = {table.field_of(name): name for name in table.columns}
    columns, set_aside = {}, {}
    for field, column in {name: own for source in sources for name, own in source.columns.items()}.items():
        name = names.get(field, field)
        if field not in names and (table.new_columns == "ignore" or field in table.columns):
            set_aside[field] = "it is not mirrored"
        elif name in table.transform.sql or (table.transform.function and name not in table.key):
            set_aside[name] = "it is transformed"
        elif column.native_type == "interval" and not has_own_connector:
            set_aside[name] = "by default, Debezium approximates an interval"
        elif column.form is None or (field in names and not _is_comparable(table.columns[name].type, column)):
            set_aside[name] = f"its type, {column.native_type}, is stored in a form that SQL cannot give"
        else:
            columns[name] = column
    return Pairing(sources, columns, [name for name in table.key if name in columns], set_aside)


def _is_comparable(declared: str, column: SourceColumn) -> bool:
    return row_texts.has_form(parse_type(declared), str(column.form), is_array=column.is_array)
