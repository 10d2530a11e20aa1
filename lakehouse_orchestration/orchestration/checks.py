"""The asset checks that read whole tables, with their jobs and schedules."""

from collections.abc import Callable, Iterator
from typing import Any

import dagster as dg

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.operations.check_tables import check_table
from lakehouse_orchestration.operations.verify.report import as_check
from lakehouse_orchestration.operations.verify.run import verify
from lakehouse_orchestration.orchestration.engine_resource import LakehouseEngine
from lakehouse_orchestration.orchestration.events import check_fields
from lakehouse_orchestration.orchestration.naming import asset_job, asset_key, named, schedule
from lakehouse_orchestration.orchestration.run_log import reporting, unless_busy
from lakehouse_orchestration.quality import catalogue
from lakehouse_orchestration.quality.results import CheckResult
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.tables.store import TableStore
from lakehouse_orchestration.upkeep import health
from lakehouse_orchestration.upkeep.targets import layers_of


def _verified(engine: Engine, table: Table) -> list[CheckResult]:
    return [as_check(verify(engine, table))] if TableStore(engine, table.name).has("bronze") else []


def _checked(engine: Engine, table: Table) -> list[CheckResult]:
    """The logs first, since the other checks cannot read a damaged one."""
    found = {each.name: health.health_of(engine.project, each) for each in layers_of(engine.project, table)}
    results = health.checks_of(found, table.name) if found else []
    return results if any(each.problem for each in found.values()) else [*results, *check_table(engine, table)]


def _checks(
    project: Project,
    table: Table,
    step: str,
    described: dict[str, str],
    run: Callable[[Engine, Table], list[CheckResult]],
) -> dg.AssetChecksDefinition:
    @dg.multi_asset_check(
        name=named(project, f"{step}_{table.name}_step"),
        specs=[
            dg.AssetCheckSpec(name, asset=asset_key(project, table.name), description=text)
            for name, text in described.items()
        ],
        can_subset=True,
    )
    def checks(
        context: dg.AssetCheckExecutionContext, lakehouse_spark: LakehouseEngine
    ) -> Iterator[dg.AssetCheckResult]:
        results = []
        with reporting(context.log), unless_busy():
            results = run(lakehouse_spark.engine(project), table)
        wanted = {key.name for key in context.selected_asset_check_keys}
        yield from (
            dg.AssetCheckResult(**check_fields(project, table.name, result))
            for result in results
            if result.name in wanted
        )

    return checks


def scheduled_checks(project: Project) -> dg.Definitions:
    tables, times = project.tables.values(), project.settings.schedules
    kinds: dict[str, tuple[str, list[Any]]] = {
        "table_checks": (
            times.table_checks,
            [_checks(project, t, "check", catalogue.scheduled(t) | health.CHECKS, _checked) for t in tables],
        ),
        "verify": (times.verify, [_checks(project, table, "verify", catalogue.VERIFY, _verified) for table in tables]),
    }
    schedules = [
        schedule(project, asset_job(project, name, dg.AssetSelection.checks(*checks)), cron)
        for name, (cron, checks) in kinds.items()
        if checks
    ]
    return dg.Definitions(asset_checks=[each for _, checks in kinds.values() for each in checks], schedules=schedules)
