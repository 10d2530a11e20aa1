"""Debezium's placeholder for a large value that an update left unchanged."""

import base64
import hashlib
import uuid
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from lakehouse_orchestration.config.types import DataType
from lakehouse_orchestration.core.comparison import is_among
from lakehouse_orchestration.core.json_values import json_text
from lakehouse_orchestration.core.value_columns import Scalars, Structs

WITHOUT_PLACEHOLDER = (
    "PostgreSQL's connector sends NULL for a large value of this type that an update left unchanged; "
    "set REPLICA IDENTITY FULL on the source table"
)


@cache
def placeholders(marker: str) -> tuple[Any, ...]:
    """The values that it takes, in columns of different types in the source."""
    raw = marker.encode()
    as_bytes = base64.b64encode(raw).decode()
    name_uuid = str(uuid.UUID(bytes=hashlib.md5(raw, usedforsecurity=False).digest(), version=3))
    structured = ([marker], [as_bytes], list(raw), [name_uuid], {marker: marker})
    return (marker, as_bytes, *structured, *map(json_text, structured))


def can_be_placeholder(kind: DataType) -> bool:
    return kind.name in ("string", "binary") or kind.is_nested


def lacks_placeholder(kind: DataType) -> bool:
    """The types of PostgreSQL's other arrays, of vectors and of geometries."""
    if kind.name == "array":
        return kind.item.name not in ("string", "binary", "int", "bigint")
    return kind.name == "struct" and not {"wkb", "vector"}.isdisjoint(dict(kind.children))


def placeholders_among(values: Sequence[Any], marker: str) -> list[int]:
    forms = placeholders(marker)
    texts = {form for form in forms if isinstance(form, str)}
    if isinstance(values, Scalars):
        return np.flatnonzero(is_among(values.array, list(texts))).tolist() if values.kind is str else []
    if isinstance(values, Structs) and marker not in values.fields:
        return []
    try:
        if texts.isdisjoint(values):
            return []
    except TypeError:
        pass  # Some of the values are objects or arrays.
    structured = [form for form in forms if not isinstance(form, str)]
    return [index for index, value in enumerate(values) if value in (texts if type(value) is str else structured)]
