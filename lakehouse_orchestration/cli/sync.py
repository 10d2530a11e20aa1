from __future__ import annotations

import logging
from typing import TYPE_CHECKING, Annotated

import typer

from lakehouse_orchestration.cli import workers
from lakehouse_orchestration.cli.building import build_gold, tell, update_outputs
from lakehouse_orchestration.cli.context import Tables, exit_for, going_on, project_of
from lakehouse_orchestration.cli.mirror import tend_mirrors
from lakehouse_orchestration.config.errors import LakehouseError
from lakehouse_orchestration.config.plurals import counted
from lakehouse_orchestration.orchestration.outcome import counts

if TYPE_CHECKING:
    from lakehouse_orchestration.storage.project import Project

log = logging.getLogger(__name__)


def sync(
    context: typer.Context,
    tables: Tables = None,
    gold: Annotated[bool, typer.Option(help="Also build the dbt models.")] = True,
) -> None:
    """Load all new records into bronze and silver, and then build gold.

    Example: lakehouse sync orders
    """
    project = project_of(context)
    errors = []
    if project.settings.mirrors:
        errors, project = tend_mirrors(project, tables), project_of(context)
    errors += sync_tables(project, tables)
    exit_for(errors + (build_gold(project, tables or None) if gold else update_outputs(project, tables or None)))


def sync_tables(project: Project, names: list[str] | None, *, prints: bool = True) -> list[LakehouseError]:
    tables, errors = project.select(names), list[LakehouseError]()
    if not tables and project.settings.mirrors:
        log.warning("No mirror has found a table yet. `lakehouse status` says which topics are waiting.")
    elif not tables:
        log.warning("%s has no table file. Draft one with `lakehouse add TOPIC`.", project.root / "tables")
    for table, ran in zip(tables, workers.synced(project, tables), strict=True):
        if (silver := ran.built.get(f"silver.{table.name}")) and prints:
            held = ran.built[f"quarantine.{table.name}"]["rows_inserted"]
            rows = counted(int(silver["dagster/row_count"]), "row")
            print(f"silver.{table.name}: {counts(silver)}, {held:,} quarantined; {rows}", flush=True)
        elif not (silver or ran.error):
            log.warning("%s is paused. Run `lakehouse resume %s` to continue it.", table.name, table.name)
        with going_on(errors):
            tell(ran)
    return errors
