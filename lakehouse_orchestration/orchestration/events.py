"""What a sync did, in the form that Dagster shows."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

import dagster as dg

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.orchestration.naming import asset_key
from lakehouse_orchestration.orchestration.outcome import Column, Made, Stored
from lakehouse_orchestration.quality.results import CheckResult
from lakehouse_orchestration.storage.project import Project


def owners_of(*tables: Table) -> list[str]:
    """Dagster takes an e-mail address or a team."""
    named = sorted({owner for table in tables for owner in table.owners})
    return [each if "@" in each else "team:" + re.sub(r"[^\w-]", "_", each.removeprefix("team:")) for each in named]


def table_schema(columns: list[Column]) -> dg.TableSchema:
    return dg.TableSchema(
        [
            dg.TableColumn(own.name, own.type, own.description, dg.TableColumnConstraints(own.is_nullable))
            for own in columns
        ]
    )


def stored_metadata(stored: Stored) -> dict[str, Any]:
    link = {"spark_ui": dg.MetadataValue.url(stored.spark_ui)} if stored.spark_ui else {}
    return stored.metadata | {"dagster/column_schema": table_schema(stored.columns)} | link


def materializations(
    project: Project, table: Table, made: Iterable[Made]
) -> Iterator[tuple[dg.AssetKey, dict[str, Any], str]]:
    """The key, metadata and data version of each layer."""
    for layer, stored, version in made:
        yield asset_key(project, table.name, layer), stored_metadata(stored), version


def report_checks(project: Project, instance: dg.DagsterInstance, name: str, results: Iterable[CheckResult]) -> None:
    """For checks that were run outside a run."""
    for result in results:
        instance.report_runless_asset_event(dg.AssetCheckEvaluation(**check_fields(project, name, result)))


def _markdown_table(rows: list[dict[str, Any]]) -> str:
    def cell(value: Any) -> str:
        # Users' values stay text: no link, image or markup comes out of them.
        return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", " ".join(str("NULL" if value is None else value).split()))

    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [map(cell, names), ["---"] * len(names), *([cell(row.get(name, "")) for name in names] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def check_fields(project: Project, name: str, result: CheckResult) -> dict[str, Any]:
    """The arguments that AssetCheckResult and AssetCheckEvaluation share."""
    samples = {"rows": dg.MetadataValue.md(_markdown_table(result.samples))} if result.samples else {}
    numbers = {("rows_checked" if key == "rows" else key): value for key, value in result.numbers.items()}
    return {
        "asset_key": asset_key(project, name),
        "check_name": result.name,
        "passed": result.passed,
        "severity": dg.AssetCheckSeverity.ERROR if result.is_error else dg.AssetCheckSeverity.WARN,
        "description": result.message,
        "metadata": {**samples, **numbers},
    }
