"""What a sync did, in the form that Dagster shows."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import dagster as dg

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.ingest.sync import Synced
from lakehouse_orchestration.orchestration.naming import asset_key
from lakehouse_orchestration.quality.results import CheckResult
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.tables import bronze
from lakehouse_orchestration.tables.store import TableStore
from lakehouse_orchestration.writers.choice import Choice, choice_for

_MAX_LANES = 100
_ON_CLUSTER = Choice("spark", "the backlog reached ingest.cluster_records, so the executors did the work")


def owners_of(*tables: Table) -> list[str]:
    """Dagster takes an e-mail address or a team."""
    named = sorted({owner for table in tables for owner in table.owners})
    return [each if "@" in each else "team:" + re.sub(r"[^\w-]", "_", each.removeprefix("team:")) for each in named]


def stored_metadata(engine: Engine, log: DeltaLog, table: Table | None = None) -> dict[str, Any]:
    declared, required = table.columns if table else {}, log.schema.required
    columns = [
        dg.TableColumn(
            name,
            str(kind),
            declared[name].description if name in declared else None,
            dg.TableColumnConstraints(name not in required),
        )
        for name, kind in log.columns.items()
    ]
    return {
        "dagster/row_count": log.rows,
        "dagster/column_schema": dg.TableSchema(columns),
        "dagster/uri": str(log.path),
        "delta_version": log.version,
        "files": len(log.files),
        "bytes": sum(file.size for file in log.files),
        **({"spark_ui": dg.MetadataValue.url(engine.ui)} if engine.ui else {}),
    }


def materializations(engine: Engine, table: Table, synced: Synced) -> Iterator[tuple[dg.AssetKey, dict[str, Any], str]]:
    """The key, metadata and data version of each layer. After an error, only of those that did change."""
    landed, applied, store = synced.landed, synced.applied, TableStore(engine, table.name)

    def offsets(parts: list[bronze.Extent]) -> dict[str, str]:
        return dict(list(bronze.offsets_of(parts).items())[:_MAX_LANES])

    project, choice = engine.project, _ON_CLUSTER if applied.records_on_cluster else synced.choice
    for layer in table.layers:
        has_changed = bool(landed.batches) if layer == "bronze" else applied.changed
        if (synced.errors and not has_changed) or not store.has(layer):
            continue
        log = store[layer].log
        metadata: dict[str, Any] = stored_metadata(engine, log, table if layer in ("silver", "history") else None)
        choice = choice or choice_for(store, table)
        metadata |= {"engine": choice.engine, "engine_reason": choice.reason}
        if layer == "bronze":
            metadata |= {"rows_inserted": landed.records, "offsets": offsets(landed.extents)}
        elif layer == "silver":
            metadata |= {f"rows_{verb}": count for verb, count in vars(applied.written).items()}
            metadata |= {"records": applied.outcomes.total(), "offsets": offsets(applied.extents)}
            metadata |= {"schema_changes": "; ".join(applied.schema_changes)} if applied.schema_changes else {}
        elif layer == "quarantine":
            metadata["rows_inserted"] = applied.outcomes["held"]
        revision = store.landed.batch if layer == "bronze" else store.progress.revision
        yield asset_key(project, table.name, layer), metadata, f"{log.id[:8]}-{revision}"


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
