"""What a check found, and the newest result of each, kept beside the table."""

from __future__ import annotations

import contextlib
import datetime
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field, TypeAdapter

from lakehouse_orchestration.storage.files import write_atomically
from lakehouse_orchestration.storage.locks import claimed

if TYPE_CHECKING:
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
