"""What `lakehouse check` can tell beyond the files' form. Needs no JVM."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.config.yaml_files import nearest
from lakehouse_orchestration.core.fields import field_names
from lakehouse_orchestration.core.inference import Sample, guess_fields
from lakehouse_orchestration.core.schema_diff import can_hold
from lakehouse_orchestration.core.toast import WITHOUT_PLACEHOLDER, lacks_placeholder
from lakehouse_orchestration.ingest.context import TableContext
from lakehouse_orchestration.ingest.expressions import unknown_names, written_sql
from lakehouse_orchestration.ingest.open_table import refusal
from lakehouse_orchestration.ingest.samples import row_fields
from lakehouse_orchestration.ingest.transform import Transformer
from lakehouse_orchestration.operations.infer_table import MARK
from lakehouse_orchestration.operations.survey import survey
from lakehouse_orchestration.quality import gx
from lakehouse_orchestration.sources.broker import broker_server
from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.sources.registry import Registry
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.tables.store import TableStore

SHUTS_OUT = {
    "type_widening": "Trino 434, delta-rs's SQL and delta-rs's to_pyarrow_table()",
    "column_mapping": "delta-rs's to_pyarrow_table()",
    "deletion_vectors": "delta-rs's to_pyarrow_table()",
}
MAX_PARTITIONS = 2000


def mistakes(project: Project, table: Table) -> Iterator[str]:
    file = f"tables/{table.name}.yaml"
    for place in written_sql(table):
        yield from unknown_names(table, place)
    try:
        Transformer(Engine(project), table).load()
        for expectation in table.expectations:
            gx.built(table, expectation)
            if (column := expectation.arguments.get("column")) and str(column).split(".")[0] not in table.columns:
                yield (
                    f"{file}: expectation {expectation.name}: '{column}' is not a column; "
                    f"{nearest(str(column), list(table.columns))}"
                )
    except UsageError as error:
        yield str(error)


def unsettled(project: Project) -> Iterator[str]:
    """The doubts of `lakehouse add` that are still in the files."""
    for path in sorted(project.root.glob("tables/[!.]*.y*ml")):
        for number, line in enumerate(path.read_text(errors="replace").splitlines(), 1):
            if f"# {MARK}:" in line:
                yield f"tables/{path.name}:{number} is not settled; remove the comment once it is: {line.strip()}"


def toast_warnings(table: Table) -> Iterator[str]:
    for name, column in table.columns.items() if table.is_debezium and table.key else ():
        if lacks_placeholder(column.data_type):
            yield f"{table.name}: {name}: {WITHOUT_PLACEHOLDER}."


def layout_warnings(project: Project, table: Table) -> Iterator[str]:
    """By the declaration where that tells, and else by the stored rows."""
    store = TableStore(Engine(project), table.name)
    unique = [*(table.identity if len(table.identity) == 1 else ()), *table.references, *table.subject.values()]
    for column in table.layout.partition_by:
        is_many = column in unique or re.search(r"(?i)(^|_)(id|uuid|email)$", column)
        # Without --live, `check` asks no server.
        is_near = isinstance(project.storage, Path) and store.has("silver")
        count = None if is_many or not is_near else _distinct_values(store, column)
        if is_many or (count or 0) > MAX_PARTITIONS:
            how_many = f"at least {count:,}" if count else "too many"
            yield (
                f"{table.name}: layout.partition_by: {column} has {how_many} values, and each gets a folder of "
                "small files. Use cluster_by or zorder_by for it."
            )


def _distinct_values(store: TableStore, column: str) -> int:
    """It stops counting soon after there are too many."""
    values: set[object] = set()
    for rows in store["silver"].scan([column]) if column in store["silver"].log.columns else ():
        values.update(rows[column].unique().to_pylist())
        if len(values) > MAX_PARTITIONS:
            break
    return len(values)


def against_stored(project: Project, table: Table) -> tuple[list[str], list[str]]:
    """What is incompatible with the stored table or the source's newest schema, and what the next run will do."""
    context = TableContext(TableStore(Engine(project), table.name), table)
    problems, notes = drift(project, context.table)
    if refused := refusal(context):
        problems.insert(0, refused)
    elif context.progress.declaration not in (None, context.declaration):
        notes.insert(0, f"{table.name}: the declaration has changed, and the next run applies it.")
    return problems, notes


def drift(project: Project, table: Table) -> tuple[list[str], list[str]]:
    """How the columns differ from each topic's newest schema: what would hold records back, and the rest."""
    problems, notes = list[str](), list[str]()
    has_broker = project.settings.kafka or broker_server(project).running()
    for topic in table.source.topic:
        if not table.source.uses_registry:
            # A topic that has no records, or none with a schema, has nothing to compare with.
            with contextlib.suppress(UsageError):
                found = survey(Kafka(project), topic, per_end=5) if has_broker and table.is_debezium else []
                if found and found[0].described:
                    _compare(table, topic, found[0].described, problems, notes)
        elif (schema := Registry(project).latest(f"{topic}-value")) is None:
            notes.append(f"{table.name}: the registry has no subject {topic}-value to compare with.")
        else:
            try:
                _compare(table, f"{topic}-value", row_fields(schema, table), problems, notes)
            except ValueError as error:
                problems.append(f"tables/{table.name}.yaml: {topic}-value cannot be read: {error}")
    return ([], problems + notes) if table.schema_changes == "evolve" else (problems, notes)


def _compare(table: Table, subject: str, fields: list[dict[str, Any]], problems: list[str], notes: list[str]) -> None:
    written, file = guess_fields([Sample({}, fields)], table.source), f"tables/{table.name}.yaml"
    for name, column in table.columns.items():
        guesses = [written.pop(field) for field in field_names(table, name, column) if field in written]
        if not guesses and name not in table.transform.sql and not table.transform.function:
            is_needed = not table.is_nullable(name) and column.default is None
            (problems if is_needed else notes).append(f"{file}: {name} is not in {subject}, so it would be null.")
        elif (
            guesses
            and not guesses[0].doubt
            and not can_hold(column.data_type, guesses[0].type, has_unit=bool(column.unit))
        ):
            problems.append(f"{file}: {name} is {column.type}, which cannot hold every {guesses[0].type} of {subject}.")
    if others := [field for field in written if not field.startswith("__")]:
        (problems if table.new_columns == "quarantine" else notes).append(
            f"{file} lacks {', '.join(others)} of {subject}."
        )
