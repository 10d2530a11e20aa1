"""A column of any type. Structs, arrays and maps are taken apart into columns of single values."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import is_, length_hint
from typing import Any

import numpy as np
import pyarrow as pa

from lakehouse_orchestration.core.comparison import where
from lakehouse_orchestration.core.convert.field import Field, fields_of, schema_of
from lakehouse_orchestration.core.convert.scalars import convert_scalars
from lakehouse_orchestration.core.json_values import (
    ABSENT,
    field_of,
    integer_of,
    json_text,
    parse,
    sorted_names,
    text_of,
    written,
)
from lakehouse_orchestration.core.objects import Objects
from lakehouse_orchestration.core.value_columns import kinds_of
from lakehouse_orchestration.storage.arrow_schema import arrow_type


@dataclass
class Converted:
    """By row: why a value does not fit, and the paths of its fields that the type lacks."""

    values: pa.Array
    misfits: dict[int, str]
    undeclared: dict[int, list[str]]


def convert(values: Sequence[Any], field: Field) -> Converted:
    """A value is NULL if any part of it does not fit."""
    if not field.target.children:
        return _convert(values, field)
    # A JSON column or a CSV cell holds its structure as text.
    if str in kinds_of(values):
        values = [_unpacked(value) if type(value) is str else value for value in values]
    found = _convert(values, field)
    fits = np.ones(len(values), bool)
    fits[list(found.misfits)] = False
    return replace(found, values=where(fits, found.values))


def _unpacked(text: str) -> Any:
    return text if (parsed := parse(text)) is ABSENT else parsed


def _convert(values: Sequence[Any], field: Field) -> Converted:
    if not field.target.children:
        return Converted(*convert_scalars(values, field), {})
    found, has_other_shape = (_struct if field.target.name == "struct" else _collection)(values, field)
    for index in has_other_shape:
        if values[index] is not None and values[index] is not ABSENT:
            found.misfits[index] = f"{field.label} does not fit {field.target}\n{json_text(values[index])[:200]}"
    return found


def _struct(values: Sequence[Any], field: Field) -> tuple[Converted, list[int]]:
    objects, declared = Objects(values), dict(field.target.children)
    others, lowered = objects.other_names(declared), {name.lower() for name in declared}
    undeclared = {index: [f"{field.label}.{name}" for name in names] for index, names in others.items()}
    children, misfits = [], dict[int, str]()
    for name, target in declared.items():
        place = {"label": f"{field.label}.{name}", "path": f"{field.path}.{name}".lstrip(".")}
        schema = schema_of(fields_of(field.schema), name)
        child = _convert(objects[name], replace(field, target=target, schema=schema, is_nested=True, **place))  # type: ignore[arg-type]
        children.append(child.values)
        misfits = child.misfits | misfits
        for index, paths in child.undeclared.items():
            undeclared[index] = [*undeclared.get(index, ()), *paths]
    built = pa.StructArray.from_arrays(
        children, fields=list(arrow_type(field.target)), mask=pa.array(~objects.is_object)
    )
    by_case = [index for index, names in others.items() if any(name.lower() in lowered for name in names)]
    return Converted(built, misfits, undeclared), [*np.flatnonzero(~objects.is_object).tolist(), *by_case]


def _collection(values: Sequence[Any], field: Field) -> tuple[Converted, list[int]]:
    is_map, kind = field.target.name == "map", arrow_type(field.target)
    if is_map or kinds_of(values) != {list}:
        values = [_entries(value, field) if is_map else value if type(value) is list else None for value in values]
    parts = list(values)
    items = list(itertools.chain.from_iterable(filter(None, parts)))
    offsets = np.cumsum([0, *map(length_hint, parts)])
    schema = field_of(field.schema, "values" if is_map else "items")
    inner = replace(field, label=f"{field.label}[]", target=field.target.item, schema=schema or None, is_nested=True)
    child = _convert([value for _, value in items] if is_map else items, inner)
    parents = np.repeat(np.arange(len(parts)), np.diff(offsets))
    misfits = {int(parents[index]): child.misfits[index] for index in sorted(child.misfits, reverse=True)}
    undeclared: dict[int, list[str]] = {}
    for index in sorted(child.undeclared):
        parent = int(parents[index])
        undeclared[parent] = list(dict.fromkeys([*undeclared.get(parent, ()), *child.undeclared[index]]))
    starts, nulls = (
        pa.array(offsets, pa.int32()),
        np.fromiter(map(is_, parts, itertools.repeat(None)), bool, len(parts)),
    )
    if is_map:
        keys = pa.array([key for key, _ in items], kind.key_type)
        built = pa.MapArray.from_arrays(starts, keys, child.values, type=kind, mask=pa.array(nulls))
    else:
        built = pa.ListArray.from_arrays(starts, child.values, type=kind, mask=pa.array(nulls))
    return Converted(built, misfits, undeclared), np.flatnonzero(nulls).tolist()


def _entries(value: Any, field: Field) -> list[tuple[Any, Any]] | None:
    """None unless each key fits, and is there once. Connect writes a map whose keys are no strings as pairs."""
    entries: list[tuple[Any, Any]]
    if type(value) is dict:
        entries = [(name, value[name]) for name in sorted_names(value)]
    elif type(value) is list and all(type(pair) is list and len(pair) == 2 for pair in value):
        is_text = arrow_type(field.target).key_type == pa.string() and field.source.encoding not in ("avro", "protobuf")
        entries = [(text_of(key, written) if is_text else text_of(key), item) for key, item in value]
    else:
        return None
    key_type = arrow_type(field.target).key_type
    if key_type != pa.string():
        limit = 1 << key_type.bit_width - 1
        numbered = [(integer_of(key), item) for key, item in entries]
        entries = [(key if key is not None and -limit <= key < limit else None, item) for key, item in numbered]
    return entries if len({key for key, _ in entries} - {None}) == len(entries) else None
