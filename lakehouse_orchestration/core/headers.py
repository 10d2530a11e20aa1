"""Kafka records' headers. Debezium 3 puts several on every record, so few records have one that matters here."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow.compute as pc

from lakehouse_orchestration.core.arrow_types import whole
from lakehouse_orchestration.core.comparison import Mask, is_among, numbers

Headers = list[dict[str, Any]] | None


def header(headers: Headers, name: str) -> bytes | None:
    """Of one record."""
    return next((each["value"] for each in reversed(headers or ()) if each["key"] == name), None)


def has_header(headers: Any, name: str) -> Mask:
    """For a column of headers."""
    found = np.zeros(len(headers), bool)
    if headers.null_count < len(headers):
        present = np.flatnonzero(numbers(pc.list_value_length(headers)))
        own = whole(headers).take(present)
        found[present[numbers(pc.list_parent_indices(own))[is_among(own.flatten().field("key"), [name])]]] = True
    return found
