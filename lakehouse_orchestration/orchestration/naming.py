"""The names of a project's assets, groups and jobs. With a key prefix, several can live in one code location."""

from typing import Any

import dagster as dg

from lakehouse_orchestration.storage.project import Project


def key(project: Project, *path: str) -> dg.AssetKey:
    return dg.AssetKey([*filter(None, [project.settings.dagster.key_prefix]), *path])


def asset_key(project: Project, table: str, layer: str = "silver") -> dg.AssetKey:
    return key(project, "silver", f"{table}_history") if layer == "history" else key(project, layer, table)


def sql_name(asset: dg.AssetKey) -> str:
    return ".".join(asset.path[-2:])


def named(project: Project, name: str) -> str:
    return "_".join(filter(None, [project.settings.dagster.key_prefix, name]))


def group(project: Project, name: str) -> str:
    return project.settings.dagster.groups.get(name) or named(project, name)


def asset_job(project: Project, name: str, selection: dg.AssetSelection, description: str | None = None) -> Any:
    # One process a run: each further one would pay for its imports again.
    return dg.define_asset_job(
        named(project, name), selection, description=description, executor_def=dg.in_process_executor
    )


def schedule(project: Project, job: Any, cron: str) -> dg.ScheduleDefinition:
    return dg.ScheduleDefinition(
        name=f"{job.name}_schedule",
        job=job,
        cron_schedule=cron,
        execution_timezone=project.settings.schedules.timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
