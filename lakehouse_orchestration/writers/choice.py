"""The one place that decides what runs in this process, and what on Spark."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from lakehouse_orchestration.config.column import leaf_types
from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.config.types import DataType
from lakehouse_orchestration.core.columns import declared_columns
from lakehouse_orchestration.core.convert.time_patterns import converter_of, parser_of
from lakehouse_orchestration.core.fields import readable_columns
from lakehouse_orchestration.core.pandas_rows import outside_pandas
from lakehouse_orchestration.spark import remote_engine
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.delta_protocol import (
    CONSTRAINT,
    HARMLESS_IF_UNUSED,
    WRITTEN_FEATURES,
    features_in_use,
    unimplemented,
)
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.tables.store import TableStore


@dataclass(frozen=True)
class Choice:
    engine: str
    reason: str


def outside_subset(sql: str, columns: Mapping[str, DataType], kind: DataType | None = None) -> str | None:
    """The part of an expression that only Spark evaluates, if there is one."""
    # Importing sqlglot is left to the tables that need it.
    from lakehouse_orchestration.core.sql.expression import NeedsSpark
    from lakehouse_orchestration.core.sql.translate import translate

    try:
        translate(sql, columns, kind)
    except NeedsSpark as part:
        return str(part)
    return None


def decoding_needs(table: Table) -> Iterator[str]:
    """What Spark must compute while records are decoded."""
    if table.delete_when:
        kinds = {name: column.data_type for name, column in readable_columns(table).items()}
        if part := outside_subset(table.delete_when, kinds):
            yield f"delete_when has {part}"
    for name, column in table.columns.items():
        for encoding in (column.encoding_of(path) for path, _ in leaf_types(column.data_type)):
            if encoding.format and not parser_of(encoding.format):
                yield f"{name} has the format {encoding.format}"
            if encoding.timezone and not converter_of(encoding.timezone):
                yield f"{name} has the timezone {encoding.timezone}"


def evaluation_needs(table: Table) -> Iterator[str]:
    """What Spark must compute for a batch."""
    yield from decoding_needs(table)
    columns = declared_columns(table)
    if table.transform.python:
        yield "transform.python takes a DataFrame"
    for name, sql in table.transform.sql.items():
        if part := outside_subset(sql, columns, columns[name]):
            yield f"transform.sql.{name} has {part}"
    for rule in table.rules:
        if part := outside_subset(rule.sql, columns):
            yield f"the rule {rule.name} has {part}"
    for expectation in outside_pandas(table):
        yield f"the expectation {expectation.name} is not one that runs on pandas"


def storage_needs(project: Project) -> Iterator[str]:
    """Why Spark must write every table."""
    if project.settings.ingest.engine == "spark":
        yield "ingest.engine is spark"
    if writers := foreign_log_store(project):
        yield f"the storage is also written by {writers}"


def foreign_log_store(project: Project) -> str | None:
    """The one by which other writers commit, if it does not exclude the commits of this process."""
    with contextlib.suppress(FileNotFoundError):
        writers = remote_engine.writers_record(project).read_text() if project.settings.is_on_s3 else None
        return writers if writers != remote_engine.CONDITIONAL_WRITERS else None
    return None


def unwritten_features(log: DeltaLog) -> list[str]:
    """In words. With any, this process can make no commit at all."""
    return unimplemented(log.protocol, WRITTEN_FEATURES | (HARMLESS_IF_UNUSED - features_in_use(log.metadata)))


def writing_needs(log: DeltaLog) -> Iterator[str]:
    """Why Spark must write this Delta table."""
    for feature in unwritten_features(log):
        yield f"{log.path.parent.name}.{log.path.name} has {feature}"
    if "delta.invariants" in log.schema.marks:
        yield "a column has an invariant"
    for key, condition in log.properties.items():
        if key.startswith(CONSTRAINT) and (part := outside_subset(condition, log.columns)):
            yield f"the constraint {key.removeprefix(CONSTRAINT)} has {part}"


def allowed(project: Project, name: str, need: str | None) -> str | None:
    """`need`, unless the settings rule Spark out."""
    if need and project.settings.ingest.engine == "local":
        raise UsageError(
            f"{name} needs Spark, since {need}. Change that, or set ingest.engine to auto in lakehouse.yaml."
        )
    return need


def cluster_can_take(project: Project, table: Table, records: int) -> bool:
    """Whether the core runs on the executors for so many records. A task has neither Spark nor project files."""
    settings, least = project.settings, project.settings.ingest.cluster_records
    if not settings.spark.remote or settings.ingest.engine == "local" or least is None or records < least:
        return False
    return not (table.transform.function or any(evaluation_needs(table)))


def choice_for(store: TableStore, table: Table) -> Choice:
    """For `status` and Dagster: whether a batch of this table uses Spark at all."""
    needs = [*storage_needs(store.engine.project), *evaluation_needs(table)]
    needs += [need for layer in store.paths if store.has(layer) for need in writing_needs(store[layer].log)]
    return Choice("spark", needs[0]) if needs else Choice("local", "nothing in the table needs Spark")
