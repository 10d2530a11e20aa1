"""The few rows that a check shows of those that failed it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from lakehouse_orchestration.core.arrow_types import columns_of
from lakehouse_orchestration.core.columns import record_labels
from lakehouse_orchestration.quality.results import SAMPLE_ROWS
from lakehouse_orchestration.spark.json_rows import arrow_json_rows


def labelled(rows: pa.Table, names: Sequence[str]) -> pa.Table:
    """The columns `names` and, for as many rows as are shown, the record that each comes from."""
    labels = pa.concat_arrays([record_labels(rows[:SAMPLE_ROWS]), pa.nulls(len(rows[SAMPLE_ROWS:]), pa.string())])
    return pa.table(columns_of(rows, names) | {"_record": labels})


def samples_of(rows: pa.Table) -> list[dict[str, Any]]:
    def short(value: Any) -> Any:
        return value if value is None or len(str(value)) <= 200 else f"{str(value)[:200]}…"

    return [{name: short(value) for name, value in row.items()} for row in arrow_json_rows(rows[:SAMPLE_ROWS])]


def count_and_samples(parts: Iterable[pa.Table]) -> tuple[int, list[dict[str, Any]]]:
    count, samples = 0, list[dict[str, Any]]()
    for rows in parts:
        count += len(rows)
        samples += samples_of(rows[: SAMPLE_ROWS - len(samples)])
    return count, samples
