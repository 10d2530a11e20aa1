"""Upkeep as jobs and schedules."""

from collections.abc import Sequence

import dagster as dg

from lakehouse_orchestration.config.errors import Busy, LakehouseError
from lakehouse_orchestration.governance import audit, registering
from lakehouse_orchestration.ingest.broker_trimming import trim_when_due
from lakehouse_orchestration.orchestration import naming
from lakehouse_orchestration.orchestration.engine_resource import LakehouseEngine
from lakehouse_orchestration.orchestration.naming import named, schedule
from lakehouse_orchestration.orchestration.run_log import failure, reporting
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.upkeep import maintenance, targets
from lakehouse_orchestration.upkeep.health import health_of
from lakehouse_orchestration.upkeep.maintenance import Planner

MAINTAIN, _BACKUP_LOGS = "maintain", "backup_logs"
_JOBS: dict[str, tuple[Sequence[Planner], str]] = {
    "optimize": (maintenance.OPTIMIZE, "Compacts, orders and checkpoints the tables that need it."),
    "vacuum": (maintenance.VACUUM, "Removes what is past retention and no known reader needs."),
    _BACKUP_LOGS: (
        [*maintenance.BACKUP, *maintenance.WITHIN_LIMITS],
        "Keeps busy tables within their limits, copies each Delta log to upkeep.log_backup, and finds damage.",
    ),
    MAINTAIN: (maintenance.EVERYTHING, "All upkeep, by need."),
}


class OfTables(dg.Config):
    tables: list[str] = []


def _job(project: Project, name: str) -> dg.JobDefinition:
    planners, description = _JOBS[name]

    @dg.op(name=named(project, f"{name}_step"), out=dg.Out(dg.Nothing))
    def step(context: dg.OpExecutionContext, config: OfTables, lakehouse_spark: LakehouseEngine) -> None:
        engine, errors = lakehouse_spark.engine(project), dict[str, LakehouseError]()
        busy = set[str]()
        with reporting(context.log):
            for target in targets.select(project, config.tables):
                done = []
                try:
                    for task in () if target.lock in busy else maintenance.maintain(engine, target, planners):
                        context.log.info(str(task))
                        done.append(str(task))
                except Busy as error:
                    context.log.warning(str(error))
                    busy.add(target.lock)
                except LakehouseError as error:
                    # One table's failure leaves the others running.
                    errors[str(error)] = error
                if done or name != _BACKUP_LOGS:
                    numbers = health_of(project, target).numbers
                    context.log_event(
                        dg.AssetObservation(_key(project, target), "\n".join(done), _named(target, numbers))
                    )
            if not config.tables:
                trim_when_due(project)
                audit.collect(project)
                for target in targets.audit_targets(project):
                    list(maintenance.maintain(engine, target, maintenance.BACKUP))
                registering.follow(project, [audit.TABLE] if name == _BACKUP_LOGS else None)
        if errors:
            raise failure(list(errors.values()))

    @dg.job(name=named(project, name), description=description, executor_def=dg.in_process_executor)
    def made() -> None:
        step()

    return made


def _key(project: Project, target: targets.Target) -> dg.AssetKey:
    """The journal and a training set's labels are no assets, so their numbers go with the table that they serve."""
    schema, name = target.name.split(".")
    return naming.key(project, {"journal": "silver", "labels": "training"}.get(schema, schema), name)


def _named(target: targets.Target, numbers: dict[str, int | float]) -> dict[str, int | float]:
    if target.schema in ("journal", "labels"):
        return {f"{target.schema}_{name}": numbers[name] for name in ("files", "bytes")}
    return numbers


def upkeep_definitions(project: Project) -> dg.Definitions:
    jobs, times = [_job(project, name) for name in _JOBS], project.settings.schedules
    schedules = [
        schedule(project, job, getattr(times, name)) for name, job in zip(_JOBS, jobs, strict=True) if name != MAINTAIN
    ]
    return dg.Definitions(jobs=jobs, schedules=schedules)
