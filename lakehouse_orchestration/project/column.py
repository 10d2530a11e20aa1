"""The model of one column in a table file."""

from __future__ import annotations

import datetime
import re
from typing import Any, Literal, Self

from pydantic import Field, JsonValue, field_validator, model_validator

from lakehouse_orchestration.project.types import TEMPORAL, DataType, parse_type
from lakehouse_orchestration.project.yaml_files import Declared, Misdeclared

Unit = Literal["days", "seconds", "millis", "micros", "nanos"]


class Wire(Declared):
    """How a value is written in a record that carries no schema."""

    unit: Unit | None = None
    source_scale: int | None = Field(None, ge=0, le=1000)
    bits: int | None = Field(None, ge=1, le=4096)
    format: str | None = None
    timezone: str | None = None
    infinity: Literal["quarantine", "clamp"] = "quarantine"


class Column(Wire):
    type: str
    nullable: bool | None = None
    description: str | None = None
    source_field: str | None = Field(None, alias="from", min_length=1)
    renamed_from: str | None = None
    default: JsonValue = None
    references: str | None = Field(None, pattern=r"^\w+\.[^.]+$")
    fields: dict[str, Wire] = {}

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

    def wire(self, path: str) -> Wire:
        """The wire form of the leaf at `path` inside this column."""
        return self.fields.get(path, self)


def leaf_types(data_type: DataType, path: str = "") -> list[tuple[str, DataType]]:
    """Each scalar inside a type, by its dotted path of struct fields."""
    if data_type.name == "struct":
        return [
            leaf for name, child in data_type.children for leaf in leaf_types(child, f"{path}.{name}" if path else name)
        ]
    return leaf_types(data_type.item, path) if data_type.children else [(path, data_type)]
