"""Windowed aggregates as assets, and the sensor that triggers them."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from lakehouse_orchestration.config.errors import LakehouseError
from lakehouse_orchestration.config.plurals import counted
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.gold.windows import Windowed, window_names, windows_of
from lakehouse_orchestration.governance import registering
from lakehouse_orchestration.ingest.stream import stream_lock
from lakehouse_orchestration.monitoring import alerts
from lakehouse_orchestration.operations.check_tables import check_before_gold
from lakehouse_orchestration.orchestration import naming
from lakehouse_orchestration.orchestration.backoff import reason_to_wait
from lakehouse_orchestration.orchestration.describing import stored
from lakehouse_orchestration.orchestration.engine_resource import LakehouseEngine
from lakehouse_orchestration.orchestration.events import owners_of, stored_metadata
from lakehouse_orchestration.orchestration.naming import asset_job, asset_key, group, named
from lakehouse_orchestration.orchestration.run_log import reporting
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.locks import is_locked
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.storage.watching import ProjectWatcher

JOB = "build_windows"
_CHECK = "late_rows"


def window_key(project: Project, name: str) -> dg.AssetKey:
    return naming.key(project, "gold", name)


def window_metadata(windowed: Windowed) -> dict[str, Any]:
    state = windowed.state
    own = {"late_rows": state.late_rows, "watermark": str(state.watermark)}
    return stored_metadata(stored(windowed.engine, DeltaLog(windowed.path))) | own


def _asset(project: Project, table: Table, name: str) -> dg.AssetsDefinition:
    @dg.multi_asset(
        name=named(project, f"window_{name}_step"),
        specs=[
            dg.AssetSpec(
                window_key(project, name),
                deps=[asset_key(project, table.name)],
                group_name=group(project, "gold"),
                kinds={"deltalake", "spark"},
                owners=owners_of(table),
                description=table.windows[name].description or f"Windows over silver.{table.name}, by event time.",
            )
        ],
        check_specs=[
            dg.AssetCheckSpec(
                _CHECK, asset=window_key(project, name), description="No row arrived later than the watermark allows."
            )
        ],
    )
    def windows(context: dg.AssetExecutionContext, lakehouse_spark: LakehouseEngine) -> Iterator[Any]:
        windowed = Windowed(lakehouse_spark.engine(project), table, name)
        with reporting(context.log):
            check_before_gold(windowed.engine, table)
            before, after = windowed.state, windowed.catch_up()
            registering.follow(project, [f"gold.{name}"])
            # In case a stream had failed at it.
            alerts.run_ended(project, f"windows_{name}", has_failed=False)
        late = after.late_rows - (before.late_rows if before.origin == after.origin else 0)
        advice = f" A longer watermark in tables/{table.name}.yaml builds the windows again with them." if late else ""
        yield dg.MaterializeResult(asset_key=window_key(project, name), metadata=window_metadata(windowed))
        yield dg.AssetCheckResult(
            passed=not late,
            severity=dg.AssetCheckSeverity.WARN,
            description=f"{counted(late, 'row')} came after their window had closed.{advice}",
            metadata={"rows_failed": late, "rows_failed_ever": after.late_rows},
        )

    return windows


def window_definitions(project: Project, watcher: ProjectWatcher) -> dg.Definitions:
    assets = [_asset(project, table, name) for table in project.tables.values() for name in table.windows]
    if not assets:
        return dg.Definitions()
    job = asset_job(project, JOB, dg.AssetSelection.assets(*assets), description="Brings the windows up to date.")

    @dg.sensor(
        name=named(project, "windows" if "windows" in project.tables else "windows_sensor"),
        job=job,
        minimum_interval_seconds=project.settings.gold.interval,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Triggers the windows whose silver has changed, unless `lakehouse stream` keeps them.",
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        try:
            now = watcher.current()
            tables = [table for table in now.tables.values() if not is_locked(now, stream_lock(table.name))]
            due = [each for each in windows_of(Engine(now), tables) if each.is_due() and not each.hold()]
        except LakehouseError as error:
            raise dg.Failure(str(error)) from None
        keys = [window_key(project, each.name) for each in due if each.name in window_names(project)]
        if not keys:
            return dg.SkipReason("None is due.")
        wait = reason_to_wait(context.instance, job.name, now.settings.sensors, watcher.changed_at, "lakehouse sync")
        return dg.SkipReason(wait) if wait else dg.RunRequest(asset_selection=keys)

    return dg.Definitions(assets=assets, jobs=[job], sensors=[sensor])
