"""A table's assets: its sources, and one step that lands bronze and applies it to silver."""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import dagster as dg

from lakehouse_orchestration.config.errors import Busy
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core.columns import BRONZE_COLUMNS
from lakehouse_orchestration.governance import registering
from lakehouse_orchestration.ingest.sync import sync
from lakehouse_orchestration.orchestration import days, naming
from lakehouse_orchestration.orchestration.engine_resource import LakehouseEngine
from lakehouse_orchestration.orchestration.events import check_fields, materializations, owners_of
from lakehouse_orchestration.orchestration.naming import asset_job, asset_key, group, named, sql_name
from lakehouse_orchestration.orchestration.outcome import BegunSync
from lakehouse_orchestration.orchestration.run_log import failure, reporting
from lakehouse_orchestration.quality import catalogue
from lakehouse_orchestration.quality.results import latest_results
from lakehouse_orchestration.quality.status_checks import holding_batches
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.tables import properties
from lakehouse_orchestration.tables.declaration import fingerprint, shape_of
from lakehouse_orchestration.tables.store import TableStore, layer_columns

SENSOR_TAG = "dagster/sensor_name"
_LINGER_SECONDS = 60


def source_specs(project: Project, table: Table) -> list[dg.AssetSpec]:
    if table.source.files:
        return [
            dg.AssetSpec(
                naming.key(project, "files", table.name),
                group_name=group(project, "sources"),
                kinds={"file"},
                owners=owners_of(table),
                description=f"`{table.source.files}`",
            )
        ]
    return [
        dg.AssetSpec(
            naming.key(project, "kafka", re.sub(r"\W", "_", topic)),
            group_name=group(project, "sources"),
            kinds={"kafka"},
            description=f"The topic `{topic}`.",
        )
        for topic in table.source.topic
    ]


def _spec(project: Project, table: Table, layer: str) -> dg.AssetSpec:
    descriptions = {
        "bronze": "Each source record once, as it came.",
        "silver": table.description or ("The live rows, one a key." if table.key else "One row for each record."),
        "history": "One row for each interval in which a key had the same values.",
        "quarantine": (
            f"Records that are held, each with its reason. `lakehouse quarantine list {table.name}` groups them."
        ),
    }
    key, kinds = (
        asset_key(project, table.name, layer),
        BRONZE_COLUMNS if layer == "bronze" else layer_columns(table)[layer],
    )
    comments = properties.comments(table, layer)
    schema = dg.TableSchema([dg.TableColumn(name, str(kind), comments.get(name)) for name, kind in kinds.items()])
    return dg.AssetSpec(
        key,
        deps=[source.key for source in source_specs(project, table)]
        if layer == "bronze"
        else [asset_key(project, table.name, "bronze")],
        group_name=group(project, key.path[-2]),
        description=descriptions[layer],
        kinds={"deltalake"},
        owners=owners_of(table),
        metadata={"dagster/table_name": sql_name(key), "dagster/column_schema": schema},
        code_version=None if layer == "bronze" else fingerprint(shape_of(table, table.transform.function)),
        skippable=True,
    )


def _lingering(context: dg.AssetExecutionContext) -> Callable[[], bool]:
    """A run takes seconds to start, so a sensor's run stays while records keep coming and no other run is waiting."""
    ends, queued = time.monotonic() + _LINGER_SECONDS, dg.RunsFilter(statuses=[dg.DagsterRunStatus.QUEUED])

    def again() -> bool:
        if SENSOR_TAG not in context.run.tags or time.monotonic() > ends or context.instance.get_runs_count(queued):
            return False
        time.sleep(1)
        return True

    return again


def table_assets(project: Project, table: Table, begun: BegunSync | None = None) -> dg.AssetsDefinition:
    silver, bronze = asset_key(project, table.name), asset_key(project, table.name, "bronze")

    @dg.multi_asset(
        name=named(project, f"sync_{table.name}_step"),
        specs=[_spec(project, table, layer) for layer in table.layers],
        check_specs=[
            dg.AssetCheckSpec(
                name, asset=silver, description=text, blocking=name in ("not_blocked", *holding_batches(table))
            )
            for name, text in catalogue.of_a_sync(table).items()
        ],
        can_subset=True,
    )
    def assets(context: dg.AssetExecutionContext, lakehouse_spark: LakehouseEngine) -> Iterator[Any]:
        engine, selected = lakehouse_spark.engine(project), context.selected_asset_keys
        with reporting(context.log):
            synced = begun.result() if begun else None
            if synced is None and TableStore(engine, table.name).is_paused:
                context.log.warning(f"{table.name} is paused. Run `lakehouse resume {table.name}` to continue it.")
                return
            synced = synced or sync(
                engine,
                table,
                lands=bronze in selected,
                applies=selected != {bronze},
                settle_seconds=project.settings.sensors.file_settle if SENSOR_TAG in context.run.tags else 0,
                again=_lingering(context),
            )
            registering.follow_table(project, table)
            for key, metadata, version in materializations(engine, table, synced):
                if key in selected:
                    yield dg.MaterializeResult(asset_key=key, metadata=metadata, data_version=dg.DataVersion(version))
            for day in days.built(
                project, days.days_key(project, table), days.days_of(project, synced.applied.extents)
            ):
                context.log_event(day)
            # A check that had no batch to look at keeps its last result; Dagster would show it as skipped.
            standing = latest_results(TableStore(engine, table.name)) if not synced.errors else {}
        for result in (standing | synced.applied.checks).values():
            if dg.AssetCheckKey(silver, result.name) in context.selected_asset_check_keys:
                yield dg.AssetCheckResult(**check_fields(project, table.name, result))
        if errors := [error for error in synced.errors if not isinstance(error, Busy)]:
            raise failure(errors)

    return assets


def sync_job(project: Project, table: Table) -> Any:
    keys = [asset_key(project, table.name, layer) for layer in table.layers]
    checks = [dg.AssetCheckKey(asset_key(project, table.name), name) for name in catalogue.of_a_sync(table)]
    return asset_job(
        project,
        f"sync_{table.name}",
        dg.AssetSelection.assets(*keys).without_checks() | dg.AssetSelection.checks(*checks),
        description=f"Brings bronze and silver of {table.name} up to date.",
    )


def of_tables(project: Project, tables: Iterable[Table], begun: BegunSync | None = None) -> dg.Definitions:
    tables = list(tables)
    sources = {spec.key: spec for table in tables for spec in source_specs(project, table)}
    return dg.Definitions(
        assets=[*sources.values(), *(table_assets(project, table, begun) for table in tables)],
        jobs=[sync_job(project, table) for table in tables],
    )
