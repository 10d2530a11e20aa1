"""A table's columns as the Delta log spells them, with the names that column mapping gives them in files."""

from __future__ import annotations

import itertools
import json
import uuid
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from lakehouse_orchestration.config.types import DataType, parse_type

Field = dict[str, Any]
PHYSICAL_NAME, COLUMN_ID = "delta.columnMapping.physicalName", "delta.columnMapping.id"
_DELTA_NAMES = {"tinyint": "byte", "smallint": "short", "int": "integer", "bigint": "long"}
_ITEMS = ("elementType", "keyType", "valueType")


@dataclass(frozen=True)
class DeltaSchema:
    fields: list[Field]

    @cached_property
    def columns(self) -> dict[str, DataType]:
        return {field["name"]: _from_delta(field["type"]) for field in self.fields}

    @cached_property
    def physical_names(self) -> dict[str, str]:
        return {field["name"]: physical_name(field) for field in self.fields}

    @cached_property
    def physical_types(self) -> dict[str, DataType]:
        """By each column's own name. The fields inside have the names that they have in files."""
        return {field["name"]: _from_delta(field["type"], is_physical=True) for field in self.fields}

    @cached_property
    def marks(self) -> set[str]:
        """The keys in the metadata of any field."""
        return {key for _, field in all_fields(self.fields) for key in field["metadata"]}

    @cached_property
    def late_types(self) -> set[str]:
        """Which of the types that need a table feature it has."""
        kinds = self.columns.values()
        return {name for name in ("timestamp_ntz", "variant") if any(kind.contains(name) for kind in kinds)}

    @property
    def comments(self) -> dict[str, str]:
        return {each["name"]: each["metadata"]["comment"] for each in self.fields if each["metadata"].get("comment")}

    @property
    def required(self) -> list[str]:
        """The NOT NULL columns."""
        return [field["name"] for field in self.fields if not field["nullable"]]


@lru_cache(2048)
def parsed_schema(text: str) -> DeltaSchema:
    return DeltaSchema(json.loads(text)["fields"])


def text_of(fields: list[Field]) -> str:
    return json.dumps({"type": "struct", "fields": fields}, separators=(",", ":"))


def schema_text(columns: Mapping[str, DataType], *, required: Collection[str], comments: Mapping[str, str]) -> str:
    fields = [new_field(name, kind) | {"nullable": name not in required} for name, kind in columns.items()]
    for field in (each for each in fields if each["name"] in comments):
        field["metadata"]["comment"] = comments[field["name"]]
    return text_of(fields)


def physical_name(field: Field) -> str:
    return str(field["metadata"].get(PHYSICAL_NAME, field["name"]))


def new_field(name: str, kind: DataType) -> Field:
    return {"name": name, "type": _to_delta(kind), "nullable": True, "metadata": {}}


def all_fields(fields: list[Field], path: str = "") -> Iterator[tuple[str, Field]]:
    """Nested ones too, each by its dotted path."""
    for field in fields:
        yield path + field["name"], field
        kinds = [field["type"]]
        while kinds:
            if isinstance(kind := kinds.pop(), dict):
                kinds += [kind[item] for item in _ITEMS if item in kind]
                yield from all_fields(kind.get("fields", []), f"{path}{field['name']}.")


def map_columns(fields: list[Field], old: list[Field], last_id: int) -> int:
    """Give each field its id and physical name: those that it has in `old`, or new ones. Returns the last id."""
    known, ids = dict(all_fields(old)), itertools.count(last_id + 1)
    for path, field in all_fields(fields):
        # A column that is in files already keeps the name that it has there.
        had = known[path]["metadata"] if path in known else {PHYSICAL_NAME: f"col-{uuid.uuid4()}"}
        field["metadata"] |= {
            PHYSICAL_NAME: had.get(PHYSICAL_NAME, field["name"]),
            COLUMN_ID: had.get(COLUMN_ID) or next(ids),
        }
    return next(ids) - 1


def _to_delta(kind: DataType) -> Any:
    match kind.name:
        case "struct":
            return {"type": "struct", "fields": [new_field(*child) for child in kind.children]}
        case "array":
            return {"type": "array", "elementType": _to_delta(kind.item), "containsNull": True}
        case "map":
            key, value = (_to_delta(child) for _, child in kind.children)
            return {"type": "map", "keyType": key, "valueType": value, "valueContainsNull": True}
    return _DELTA_NAMES.get(kind.name, str(kind))


def _from_delta(stored: Any, *, is_physical: bool = False) -> DataType:
    if isinstance(stored, str):
        return parse_type(stored)
    children = {
        "struct": [(physical_name(f) if is_physical else f["name"], f["type"]) for f in stored.get("fields", ())],
        "array": [("element", stored.get("elementType"))],
        "map": [("key", stored.get("keyType")), ("value", stored.get("valueType"))],
    }[stored["type"]]
    typed = ((name, _from_delta(child, is_physical=is_physical)) for name, child in children)
    return DataType(stored["type"], children=tuple(typed))
