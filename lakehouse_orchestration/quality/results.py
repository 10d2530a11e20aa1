"""What a check found, and the newest result of each, kept beside the table."""

from __future__ import annotations

import contextlib
import datetime
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pyarrow as pa
from pydantic import BaseModel, Field, TypeAdapter

from lakehouse_orchestration.core.arrow_types import columns_of
from lakehouse_orchestration.core.columns import record_labels
from lakehouse_orchestration.spark.json_rows import arrow_json_rows
from lakehouse_orchestration.storage.files import write_atomically
from lakehouse_orchestration.storage.locks import claimed
from lakehouse_orchestration.tables.store import TableStore

SAMPLE_ROWS = 10
ERASED_MESSAGE = "An erasure has removed what this check observed."


class CheckResult(BaseModel):
    """`message` says what was found and, for a failure, what to do."""

    name: str
    passed: bool
    message: str
    is_error: bool = False
    numbers: dict[str, int | float | str] = {}
    samples: list[dict[str, Any]] = []
    # The rows and the declaration that it is about.
    version: int = 0
    revision: int = 0
    declaration: str | None = None
    at: datetime.datetime = Field(default_factory=lambda: datetime.datetime.now(datetime.UTC))


_Results = TypeAdapter(dict[str, CheckResult])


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


def latest_results(store: TableStore) -> dict[str, CheckResult]:
    with contextlib.suppress(FileNotFoundError, ValueError):
        return _Results.validate_json((store.state_folder / "checks.json").read_bytes())
    return {}


def keep_results(store: TableStore, results: Iterable[CheckResult]) -> None:
    stamp = {
        "version": store["silver"].log.version,
        "revision": store.progress.revision,
        "declaration": store.progress.declaration,
    }
    stamped = {result.name: result.model_copy(update=stamp) for result in results}
    _update(store, lambda kept: kept | stamped)


def drop_samples(store: TableStore) -> None:
    def bare(result: CheckResult) -> CheckResult:
        numbers = {name: value for name, value in result.numbers.items() if name != "observed_value"}
        message = result.message if numbers == result.numbers else ERASED_MESSAGE
        return result.model_copy(update={"samples": [], "numbers": numbers, "message": message})

    _update(store, lambda kept: {name: bare(result) for name, result in kept.items()})


def _update(store: TableStore, change: Callable[[dict[str, CheckResult]], dict[str, CheckResult]]) -> None:
    with claimed(store.engine.project, f"{store.name}.checks"):
        write_atomically(store.state_folder / "checks.json", _Results.dump_json(change(latest_results(store))).decode())
