"""Query results as JSON values: decimals as strings at full scale, times in ISO 8601, bytes in base64."""

from __future__ import annotations

import base64
import datetime
import decimal
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def unique_names(names: list[str]) -> list[str]:
    unique: list[str] = []
    for name in names:
        candidate, count = name, 1
        while candidate in unique:
            count += 1
            candidate = f"{name}_{count}"
        unique.append(candidate)
    return unique


def json_rows(rows: DataFrame) -> Iterator[dict[str, Any]]:
    """Through Arrow, since `collect` would shift times to this process's zone."""
    return arrow_json_rows(rows.toDF(*unique_names(rows.columns)).toArrow())


def arrow_json_rows(table: Any) -> Iterator[dict[str, Any]]:
    for batch in table.to_batches(10_000):
        for row in batch.to_pylist(maps_as_pydicts="lossy"):
            yield {name: _json_value(value) for name, value in row.items()}


def _json_value(value: Any) -> Any:
    match value:
        case decimal.Decimal():
            return f"{value:f}"
        case datetime.date() | datetime.time():
            return value.isoformat()
        case datetime.timedelta():
            return f"PT{value.total_seconds():f}S"
        case bytes():
            return base64.b64encode(value).decode()
        case float() if not math.isfinite(value):
            return "NaN" if math.isnan(value) else f"{'-' if value < 0 else ''}Infinity"
        case dict():
            return {str(_json_value(key)): _json_value(inner) for key, inner in value.items()}
        case list() | tuple():
            return [_json_value(inner) for inner in value]
    return value
