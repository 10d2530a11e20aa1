"""The sensor that tends mirrors, and the check that compares their tables with the database."""

from collections.abc import Iterator

import dagster as dg

from lakehouse_orchestration.config.errors import LakehouseError
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.operations.compare.run import CHECK, comparable, compare
from lakehouse_orchestration.operations.mirrors.tending import tend
from lakehouse_orchestration.orchestration.engine_resource import LakehouseEngine
from lakehouse_orchestration.orchestration.events import check_fields
from lakehouse_orchestration.orchestration.naming import asset_job, asset_key, named, schedule
from lakehouse_orchestration.orchestration.run_log import failure, reporting
from lakehouse_orchestration.quality import catalogue
from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.storage.watching import ProjectWatcher


def mirror_definitions(watcher: ProjectWatcher) -> dg.Definitions:
    project = watcher.current()
    mirrors, times = project.settings.mirrors, project.settings.schedules
    by_mirror = {
        name: [each for each in comparable(project) if project.mirrored[each.name].mirror == name] for name in mirrors
    }
    checks = [_comparisons(project, name, tables) for name, tables in by_mirror.items() if tables]
    jobs = [asset_job(project, "compare", dg.AssetSelection.checks(*checks))] if checks else []
    schedules = [schedule(project, job, times.compare) for job in jobs]
    return dg.Definitions(
        sensors=[_sensor(watcher, name) for name in mirrors], asset_checks=checks, schedules=schedules
    )


def _sensor(watcher: ProjectWatcher, name: str) -> dg.SensorDefinition:
    kafka = Kafka(project := watcher.current())

    @dg.sensor(
        name=named(project, f"mirror_{name}"),
        minimum_interval_seconds=kafka.project.settings.sensors.interval,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description=f"Finds the new tables of the mirror {name}, and keeps its connector running.",
    )
    def sensor() -> dg.SkipReason:
        try:
            kafka.project = watcher.current()
            if name in kafka.project.settings.mirrors:
                tend(kafka, name)
        except LakehouseError as error:
            raise failure([error]) from None
        return dg.SkipReason("Each table has a sensor of its own.")

    return sensor


def _comparisons(project: Project, mirror: str, tables: list[Table]) -> dg.AssetChecksDefinition:
    specs = [
        dg.AssetCheckSpec(CHECK, asset=asset_key(project, each.name), description=catalogue.COMPARE[CHECK])
        for each in tables
    ]

    @dg.multi_asset_check(name=named(project, f"compare_{mirror}_step"), specs=specs, can_subset=True)
    def checks(
        context: dg.AssetCheckExecutionContext, lakehouse_spark: LakehouseEngine
    ) -> Iterator[dg.AssetCheckResult]:
        wanted = {key.asset_key for key in context.selected_asset_check_keys}
        with reporting(context.log):
            found = compare(
                lakehouse_spark.engine(project), mirror, [t for t in tables if asset_key(project, t.name) in wanted]
            )
        yield from (dg.AssetCheckResult(**check_fields(project, each.table.name, each.as_check())) for each in found)

    return checks
