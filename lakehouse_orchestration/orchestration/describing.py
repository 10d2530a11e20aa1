"""What Dagster is to show of a table and of its sync, as plain values. It needs the ingest code, and no Dagster."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core.columns import BRONZE_COLUMNS
from lakehouse_orchestration.governance import registering
from lakehouse_orchestration.ingest.sync import Synced, sync
from lakehouse_orchestration.orchestration.outcome import Column, Made, Outline, Span, Stored, SyncReport
from lakehouse_orchestration.quality import catalogue
from lakehouse_orchestration.quality.results import latest_results
from lakehouse_orchestration.quality.status_checks import holding_batches
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.tables import bronze, properties
from lakehouse_orchestration.tables.declaration import fingerprint, shape_of
from lakehouse_orchestration.tables.store import TableStore, layer_columns
from lakehouse_orchestration.writers.choice import Choice, choice_for

_MAX_LANES = 100
_ON_CLUSTER = Choice("spark", "the backlog reached ingest.cluster_records, so the executors did the work")


def outline_of(table: Table) -> Outline:
    def columns(layer: str) -> list[Column]:
        kinds = BRONZE_COLUMNS if layer == "bronze" else layer_columns(table)[layer]
        comments = properties.comments(table, layer)
        return [Column(name, str(kind), comments.get(name)) for name, kind in kinds.items()]

    return Outline(
        columns={layer: columns(layer) for layer in table.layers},
        code_version=fingerprint(shape_of(table, table.transform.function)),
        checks=catalogue.of_a_sync(table),
        blocking=["not_blocked", *holding_batches(table)],
    )


def stored(engine: Engine, log: DeltaLog, table: Table | None = None) -> Stored:
    declared, required = table.columns if table else {}, log.schema.required
    columns = [
        Column(name, str(kind), declared[name].description if name in declared else None, name not in required)
        for name, kind in log.columns.items()
    ]
    metadata = {
        "dagster/row_count": log.rows,
        "dagster/uri": str(log.path),
        "delta_version": log.version,
        "files": len(log.files),
        "bytes": sum(file.size for file in log.files),
    }
    return Stored(columns, metadata, engine.ui)


def layers_made(engine: Engine, table: Table, synced: Synced) -> Iterator[Made]:
    """After an error, only those that did change."""
    landed, applied, store = synced.landed, synced.applied, TableStore(engine, table.name)

    def offsets(parts: list[bronze.Extent]) -> dict[str, str]:
        return dict(list(bronze.offsets_of(parts).items())[:_MAX_LANES])

    choice = _ON_CLUSTER if applied.records_on_cluster else None
    for layer in table.layers:
        has_changed = bool(landed.batches) if layer == "bronze" else applied.changed
        if (synced.errors and not has_changed) or not store.has(layer):
            continue
        log, choice = store[layer].log, choice or choice_for(store, table)
        own = stored(engine, log, table if layer in ("silver", "history") else None)
        own.metadata |= {"engine": choice.engine, "engine_reason": choice.reason}
        if layer == "bronze":
            own.metadata |= {"rows_inserted": landed.records, "offsets": offsets(landed.extents)}
        elif layer == "silver":
            own.metadata |= {f"rows_{verb}": count for verb, count in vars(applied.written).items()}
            own.metadata |= {"records": applied.outcomes.total(), "offsets": offsets(applied.extents)}
            own.metadata |= {"schema_changes": "; ".join(applied.schema_changes)} if applied.schema_changes else {}
        elif layer == "quarantine":
            own.metadata["rows_inserted"] = applied.outcomes["held"]
        revision = store.landed.batch if layer == "bronze" else store.progress.revision
        yield Made(layer, own, f"{log.id[:8]}-{revision}")


def spans_of(synced: Synced) -> set[Span]:
    parts = synced.applied.extents
    return {(part.oldest.date(), (part.order_time or part.oldest).date()) for part in parts if part.oldest}


def reported_sync(engine: Engine, table: Table, **options: Any) -> SyncReport | None:
    """None for a paused table. The `options` are those of `sync`."""
    if TableStore(engine, table.name).is_paused:
        return None
    synced = sync(engine, table, **options)
    registering.follow_table(engine.project, table)
    made = list(layers_made(engine, table, synced))
    # A check that had no batch to look at keeps its last result; Dagster would show it as skipped.
    standing = {} if synced.errors else latest_results(TableStore(engine, table.name))
    return SyncReport(made, spans_of(synced), list((standing | synced.applied.checks).values()), synced.errors)
