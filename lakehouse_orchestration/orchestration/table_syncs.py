"""The tables' assets as the code location has them: each step does its own sync."""

import time
from collections.abc import Callable, Iterable
from functools import partial

import dagster as dg

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.orchestration.describing import outline_of, reported_sync
from lakehouse_orchestration.orchestration.engine_resource import LakehouseEngine
from lakehouse_orchestration.orchestration.naming import asset_key
from lakehouse_orchestration.orchestration.outcome import SyncReport
from lakehouse_orchestration.orchestration.table_assets import table_definitions
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.tables.store import TableStore
from lakehouse_orchestration.tables.version_limits import seconds_to_rest

SENSOR_TAG = "dagster/sensor_name"
_LINGER_SECONDS = 60


def _lingering(context: dg.AssetExecutionContext, engine: Engine, table: Table) -> Callable[[], bool]:
    """A run takes seconds to start, so a sensor's run stays while records keep coming and no other run is waiting."""
    ends, queued = time.monotonic() + _LINGER_SECONDS, dg.RunsFilter(statuses=[dg.DagsterRunStatus.QUEUED])

    def again() -> bool:
        if SENSOR_TAG not in context.run.tags or time.monotonic() > ends or context.instance.get_runs_count(queued):
            return False
        time.sleep(1)
        return not seconds_to_rest(TableStore(engine, table.name))

    return again


def _sync(
    project: Project, table: Table, context: dg.AssetExecutionContext, resource: LakehouseEngine
) -> SyncReport | None:
    bronze, selected = asset_key(project, table.name, "bronze"), context.selected_asset_keys
    engine = resource.engine(project)
    return reported_sync(
        engine,
        table,
        lands=bronze in selected,
        applies=selected != {bronze},
        settle_seconds=project.settings.sensors.file_settle if SENSOR_TAG in context.run.tags else 0,
        again=_lingering(context, engine, table),
    )


def of_tables(project: Project, tables: Iterable[Table]) -> dg.Definitions:
    return table_definitions(project, [(table, outline_of(table), partial(_sync, project, table)) for table in tables])
