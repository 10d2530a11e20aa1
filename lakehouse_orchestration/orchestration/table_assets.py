"""A table's assets: its sources, and one step that lands bronze and applies it to silver."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import dagster as dg

from lakehouse_orchestration.config.errors import Busy
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.orchestration import days, naming
from lakehouse_orchestration.orchestration.engine_resource import LakehouseEngine
from lakehouse_orchestration.orchestration.events import check_fields, materializations, owners_of, table_schema
from lakehouse_orchestration.orchestration.naming import asset_job, asset_key, group, named, sql_name
from lakehouse_orchestration.orchestration.outcome import Outline, SyncReport
from lakehouse_orchestration.orchestration.run_log import failure, reporting
from lakehouse_orchestration.storage.project import Project

# It does the sync, or waits for one that is under way. A paused table gives None.
Syncing = Callable[[dg.AssetExecutionContext, LakehouseEngine], SyncReport | None]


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


def _spec(project: Project, table: Table, outline: Outline, layer: str) -> dg.AssetSpec:
    descriptions = {
        "bronze": "Each source record once, as it came.",
        "silver": table.description or ("The live rows, one a key." if table.key else "One row for each record."),
        "history": "One row for each interval in which a key had the same values.",
        "quarantine": (
            f"Records that are held, each with its reason. `lakehouse quarantine list {table.name}` groups them."
        ),
    }
    key = asset_key(project, table.name, layer)
    return dg.AssetSpec(
        key,
        deps=[source.key for source in source_specs(project, table)]
        if layer == "bronze"
        else [asset_key(project, table.name, "bronze")],
        group_name=group(project, key.path[-2]),
        description=descriptions[layer],
        kinds={"deltalake"},
        owners=owners_of(table),
        metadata={"dagster/table_name": sql_name(key), "dagster/column_schema": table_schema(outline.columns[layer])},
        code_version=None if layer == "bronze" else outline.code_version,
        skippable=True,
    )


def _assets(project: Project, table: Table, outline: Outline, syncing: Syncing) -> dg.AssetsDefinition:
    silver = asset_key(project, table.name)

    @dg.multi_asset(
        name=named(project, f"sync_{table.name}_step"),
        specs=[_spec(project, table, outline, layer) for layer in table.layers],
        check_specs=[
            dg.AssetCheckSpec(name, asset=silver, description=text, blocking=name in outline.blocking)
            for name, text in outline.checks.items()
        ],
        can_subset=True,
    )
    def assets(context: dg.AssetExecutionContext, lakehouse_spark: LakehouseEngine) -> Iterator[Any]:
        with reporting(context.log):
            report = syncing(context, lakehouse_spark)
        if report is None:
            context.log.warning(f"{table.name} is paused. Run `lakehouse resume {table.name}` to continue it.")
            return
        for warning in report.warnings:
            context.log.warning(warning)
        for key, metadata, version in materializations(project, table, report.made):
            if key in context.selected_asset_keys:
                yield dg.MaterializeResult(asset_key=key, metadata=metadata, data_version=dg.DataVersion(version))
        for day in days.applied(project, table, report.spans):
            context.log_event(day)
        for result in report.checks:
            if dg.AssetCheckKey(silver, result.name) in context.selected_asset_check_keys:
                yield dg.AssetCheckResult(**check_fields(project, table.name, result))
        if errors := [error for error in report.errors if not isinstance(error, Busy)]:
            raise failure(errors)

    return assets


def _job(project: Project, table: Table, outline: Outline) -> Any:
    keys = [asset_key(project, table.name, layer) for layer in table.layers]
    checks = [dg.AssetCheckKey(asset_key(project, table.name), name) for name in outline.checks]
    return asset_job(
        project,
        f"sync_{table.name}",
        dg.AssetSelection.assets(*keys).without_checks() | dg.AssetSelection.checks(*checks),
        description=f"Brings bronze and silver of {table.name} up to date.",
    )


def table_definitions(project: Project, tables: list[tuple[Table, Outline, Syncing]]) -> dg.Definitions:
    sources = {spec.key: spec for table, _, _ in tables for spec in source_specs(project, table)}
    return dg.Definitions(
        assets=[*sources.values(), *(_assets(project, *each) for each in tables)],
        jobs=[_job(project, table, outline) for table, outline, _ in tables],
    )
