"""The model of one column in a table file."""

from __future__ import annotations

import datetime
import re
from typing import Any, Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from lakehouse_orchestration.config.types import TEMPORAL, DataType, parse_type
from lakehouse_orchestration.config.yaml_files import Declared, Misdeclared

Unit = Literal["days", "seconds", "millis", "micros", "nanos"]


class SourceEncoding(Declared):
    """How a value is written in a record that carries no schema."""

    unit: Unit | None = Field(
        None,
        description="The unit of a date or time that arrives as an integer. On a string column, the integer is a "
        "time of day.",
    )
    source_scale: int | None = Field(
        None,
        ge=0,
        le=1000,
        description="The source's scale for a decimal that arrives as base64. Defaults to the scale that the "
        "column had at the first sync.",
    )
    bits: int | None = Field(None, ge=1, le=4096, description="The width of a bit string.")
    format: str | None = Field(
        None, description="The pattern of a date or time that arrives as text, such as `dd/MM/yyyy`."
    )
    timezone: str | None = Field(None, description="The time zone of times that arrive without one. Defaults to UTC.")
    nanoseconds: Literal["quarantine", "cut"] = Field(
        "quarantine",
        description="What to do with a time that is finer than a microsecond. `cut` drops the extra digits.",
    )
    infinity: Literal["quarantine", "clamp"] = Field(
        "quarantine",
        description="What to do with PostgreSQL's infinite dates and times. `clamp` stores the year 1 or 9999.",
    )


class Column(SourceEncoding):
    type: str = Field(description="A Spark SQL type. Inside `{ }`, quote one that has a comma.")
    nullable: bool | None = Field(
        None, description="Whether it may be NULL. Defaults to false for key columns, and to true for others."
    )
    description: str | None = Field(None, description="Shown in Dagster and in catalogs.")
    source_field: str | None = Field(
        None,
        alias="from",
        min_length=1,
        description="The field's name in the records, if it differs from the column's.",
    )
    renamed_from: str | None = Field(None, description="The column's name before a rename.")
    default: JsonValue = Field(None, description="The value when the field is absent.")
    references: str | None = Field(
        None, pattern=r"^\w+\.[^.]+$", description="The `table.column` that each value should be in."
    )
    fields: dict[str, SourceEncoding] = Field({}, description="How a struct's fields are written, by dotted path.")

    @model_validator(mode="before")
    @classmethod
    def _shorthand(cls, data: Any) -> Any:
        return {"type": data} if isinstance(data, str) else data

    @field_validator("type")
    @classmethod
    def _canonical_type(cls, text: str) -> str:
        return str(parse_type(text))

    @field_validator("default", mode="before")
    @classmethod
    def _dates_as_text(cls, value: Any) -> Any:
        return value.isoformat() if isinstance(value, datetime.date) else value

    @model_validator(mode="after")
    def _keys_suit_the_type(self) -> Self:
        leaves = dict(leaf_types(self.data_type))
        for path in self.fields:
            if path not in leaves:
                raise Misdeclared(f"{self.type} has no such field", "fields", path)
        kinds = {leaf.name for leaf in leaves.values()}
        if self.unit and kinds.isdisjoint((*TEMPORAL, "string")):
            raise Misdeclared("is for dates, timestamps, and times of day in a string column", "unit")
        if self.format and kinds.isdisjoint(TEMPORAL):
            raise Misdeclared("is for dates and timestamps", "format")
        if self.format and re.search(r"[YD%]", re.sub(r"'[^']*'", "", self.format)):
            raise Misdeclared("use Spark's pattern letters, as in dd/MM/yyyy HH:mm:ss", "format")
        return self

    @property
    def data_type(self) -> DataType:
        return parse_type(self.type)

    def encoding_of(self, path: str) -> SourceEncoding:
        """How the leaf at `path` inside this column is written."""
        return self.fields.get(path, self)


def leaf_types(data_type: DataType, path: str = "") -> list[tuple[str, DataType]]:
    """Each scalar inside a type, by its dotted path of struct fields."""
    if data_type.name == "struct":
        return [
            leaf for name, child in data_type.children for leaf in leaf_types(child, f"{path}.{name}" if path else name)
        ]
    return leaf_types(data_type.item, path) if data_type.children else [(path, data_type)]
