"""Builds a project's Dagster definitions."""

from __future__ import annotations

import logging
from pathlib import Path

import dagster as dg

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.gold.models import Gold
from lakehouse_orchestration.gold.outputs import published_models
from lakehouse_orchestration.orchestration import naming, operations
from lakehouse_orchestration.orchestration.checks import scheduled_checks
from lakehouse_orchestration.orchestration.engine_resource import running_on
from lakehouse_orchestration.orchestration.mirrors import mirror_definitions
from lakehouse_orchestration.orchestration.monitoring import monitoring_definitions
from lakehouse_orchestration.orchestration.naming import group
from lakehouse_orchestration.orchestration.outputs import output_definitions
from lakehouse_orchestration.orchestration.resources import LakehouseSpark
from lakehouse_orchestration.orchestration.sensors import table_sensor
from lakehouse_orchestration.orchestration.table_syncs import of_tables
from lakehouse_orchestration.orchestration.upkeep import upkeep_definitions
from lakehouse_orchestration.orchestration.windows import window_definitions
from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.storage.outages import tolerating_outage
from lakehouse_orchestration.storage.project import Project, load_project
from lakehouse_orchestration.storage.watching import ProjectWatcher

log = logging.getLogger(__name__)


def build_definitions(project: Project | Path | str | None = None, environment: str | None = None) -> dg.Definitions:
    """Every asset, check, job, sensor and schedule of a project. It contacts neither Kafka nor Spark.

    Add your own with `dagster.Definitions.merge`. Their Spark session is the resource `lakehouse_spark`.
    """
    with tolerating_outage():
        project = project if isinstance(project, Project) else load_project(project, environment)
        return dg.Definitions.merge(common(project), without_resources(project))


def without_resources(project: Project) -> dg.Definitions:
    watcher, kafka = ProjectWatcher(project), Kafka(project)
    tables = of_tables(project, project.tables.values())
    jobs = zip(project.tables.values(), tables.jobs or (), strict=True)
    sensors = [table_sensor(watcher, kafka, table, job) for table, job in jobs]
    days = [operations.days_asset(project, table) for table in project.tables.values()]
    own = dg.Definitions(assets=days, sensors=sensors, jobs=operations.jobs(project))
    scheduled = scheduled_checks(project), mirror_definitions(watcher), upkeep_definitions(project)
    gold = window_definitions(project, watcher), _of_gold(project, watcher), output_definitions(project, watcher)
    return dg.Definitions.merge(tables, own, *scheduled, *gold, monitoring_definitions(watcher))


@dg.definitions
def lazy_definitions() -> dg.Definitions:
    return build_definitions()


def common(project: Project) -> dg.Definitions:
    return running_on(LakehouseSpark, project)


def _of_gold(project: Project, watcher: ProjectWatcher) -> dg.Definitions:
    try:
        loaded = Gold(project) if project.has_models else None
        if loaded is None or not loaded.models:
            return dg.Definitions()
        published_models(loaded)
    except UsageError as error:
        return _broken_gold(project, str(error))
    # Importing dagster-dbt takes two seconds.
    from lakehouse_orchestration.orchestration import gold

    assets = gold.gold_assets(loaded)
    job = gold.gold_job(project, assets)
    return dg.Definitions(assets=[assets], jobs=[job], sensors=[gold.gold_sensor(watcher, assets, job)])


def _broken_gold(project: Project, cause: str) -> dg.Definitions:
    """A mistake in a model must not stop ingest, so it becomes an asset that shows it."""
    log.error("%s", cause)

    @dg.asset(
        key=naming.key(project, "gold", "dbt_project_does_not_parse"),
        group_name=group(project, "gold"),
        description=f"```\n{cause}\n```",
    )
    def broken() -> None:
        raise dg.Failure(cause)

    return dg.Definitions(assets=[broken])
