"""Reads one column out of a record's fields."""

from __future__ import annotations

import json
from dataclasses import dataclass

from lakehouse_orchestration.changes import scalars, toast
from lakehouse_orchestration.changes.nested import NO_FIELDS, Nested, unpacked
from lakehouse_orchestration.changes.value import Value, text_of
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.project.column import Column
from lakehouse_orchestration.project.sql_names import undeclared_types
from lakehouse_orchestration.project.table import Table
from lakehouse_orchestration.sources.csv_rows import header_name


def readable_columns(table: Table) -> dict[str, Column]:
    """The declared columns, and the fields that only `delete_when` uses."""
    flags = undeclared_types(table.delete_when, table.columns) if table.delete_when else {}
    return table.columns | {name: Column.model_validate(kind) for name, kind in flags.items()}


def field_names(table: Table, name: str, column: Column) -> list[str]:
    """What records call a column. Those from before a rename use the old name."""
    fields = dict.fromkeys(filter(None, (column.source_field or name, column.renamed_from)))
    return [header_name(field) if table.source.encoding == "csv" else field for field in fields]


@dataclass(frozen=True)
class FieldReader:
    """Each of `stages` binds names that the next one uses, so that nothing is computed twice.

    The names hold `slot`, not the column's name, which could clash with them.
    """

    table: Table
    name: str
    column: Column
    slot: str
    variant: str
    schema: str

    @property
    def value(self) -> str:
        return f"_x{self.slot}"

    @property
    def _schema(self) -> str:
        return "NULL" if self.schema == "NULL" else f"_s{self.slot}"

    @property
    def _scalar(self) -> Value:
        return Value(f"_v{self.slot}", f"_t{self.slot}", self._schema, self.column, self.table.source)

    @property
    def _nested(self) -> Nested:
        return Nested(f"_p{self.slot}", self._schema, self.column.data_type, self.name, self.column, self.table.source)

    def stages(self) -> list[dict[str, str]]:
        target, slot, variant = self.column.data_type, self.slot, self.variant
        if self.column.default is not None and self.table.updates == "full" and self.name not in self.table.identity:
            variant = f"coalesce({variant}, parse_json({sql.literal(json.dumps(self.column.default))}))"
        text = text_of(f"_v{slot}", self.table.source)
        first = [
            {f"_v{slot}": variant} | ({} if self.schema == "NULL" else {self._schema: self.schema}),
            {f"_r{slot}": text},
            {f"_t{slot}": sql.case((self._is_placeholder, "NULL"), otherwise=f"_r{slot}")},
        ]
        if target.children:
            value = f"if(_m{slot} IS NULL, {self._nested.value()}, NULL)"
            rest = [{f"_p{slot}": unpacked(f"_v{slot}", f"_t{slot}")}, {f"_m{slot}": self._nested.misfit()}]
            return [*first, *rest, {self.value: value}]
        value = scalars.converted(f"_p{slot}", self._scalar, target)
        return [*first, {f"_p{slot}": scalars.prepared(self._scalar, target)}, {}, {self.value: value}]

    @property
    def _is_placeholder(self) -> str:
        forms = toast.placeholders(self.table.source.unavailable_value, self.column.data_type)
        return (
            f"coalesce(_r{self.slot} IN ({sql.literals(forms)}), false)"
            if forms and self.table.is_debezium
            else "false"
        )

    @property
    def is_missing(self) -> str:
        """Whether the record leaves the column as it was."""
        is_absent = f"_v{self.slot} IS NULL" if self.table.updates == "partial" else "false"
        return sql.any_of([self._is_placeholder, is_absent])

    @property
    def misfit(self) -> str:
        if self.column.data_type.children:
            return f"_m{self.slot}"
        complaint = scalars.complaint(self._scalar, self.column.data_type, self.name)
        return f"if({self.value} IS NULL AND _t{self.slot} IS NOT NULL, {complaint}, NULL)"

    @property
    def undeclared(self) -> str:
        return self._nested.undeclared() if self.column.data_type.contains("struct") else NO_FIELDS
