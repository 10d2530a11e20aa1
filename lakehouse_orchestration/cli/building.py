"""Builds the gold that is behind, after any command that has changed silver."""

from __future__ import annotations

import contextlib
import logging
from typing import TYPE_CHECKING

from lakehouse_orchestration.cli.context import engine_of, going_on
from lakehouse_orchestration.config.errors import LakehouseError
from lakehouse_orchestration.config.plurals import counted
from lakehouse_orchestration.orchestration.outcome import Ran

if TYPE_CHECKING:
    from lakehouse_orchestration.storage.project import Project

log = logging.getLogger(__name__)


def build_gold(project: Project, names: list[str] | None) -> list[LakehouseError]:
    """The windows and models that are behind; with `names`, only those that rest on these tables."""
    # First, since they read only silver, and dbt may take minutes.
    errors = update_outputs(project, names)
    for build in (_build_windows, _build_models):
        with going_on(errors):
            ran = build(project, names) or Ran()
            for name, metadata in ran.built.items():
                rows = metadata.get("dagster/row_count")
                print(f"{name}: {'built' if rows is None else counted(int(rows), 'row')}")
            tell(ran)
    return errors + update_outputs(project, names, of_gold=True)


def update_outputs(project: Project, names: list[str] | None, *, of_gold: bool = False) -> list[LakehouseError]:
    """The online features and publications that are behind: those of silver tables, or those of gold models."""
    tables, errors = project.select(names), list[LakehouseError]()
    if not (project.has_models if of_gold else any(table.features or table.publish for table in tables)):
        return []
    from lakehouse_orchestration.gold import outputs
    from lakehouse_orchestration.orchestration import launching

    with engine_of(project) as engine:
        for output in outputs.of_models(engine) if of_gold else outputs.of_tables(engine, tables):
            with going_on(errors), contextlib.closing(output):
                if output.is_due():
                    tell(ran := launching.update_output(project, output))
                    version = ran.built[output.label].get("delta_version")
                    print(f"{output.label}: " + (f"up to version {version} of {output.source}" if version else "empty"))
    return errors


def _build_windows(project: Project, names: list[str] | None) -> Ran | None:
    tables = [table for table in project.select(names) if table.windows]
    if not tables:
        return None
    from lakehouse_orchestration.gold.windows import windows_of
    from lakehouse_orchestration.orchestration import launching

    with engine_of(project) as engine:
        due = [each.name for each in windows_of(engine, tables) if each.is_due()]
    return launching.build_windows(project, due) if due else None


def _build_models(project: Project, names: list[str] | None) -> Ran | None:
    if not project.has_models:
        return None
    from lakehouse_orchestration.gold.models import Gold
    from lakehouse_orchestration.gold.outputs import published_models
    from lakehouse_orchestration.orchestration import launching, runs

    published_models(gold := Gold(project))
    if not (due := gold.due(names)):
        return None
    log.info("gold: building %s", ", ".join(model.name for model in due))
    with runs.instance_of(project) as instance:
        return launching.build_models(instance, gold, due)


def tell(ran: Ran) -> None:
    for warning in ran.warnings:
        log.warning("%s", warning)
    if ran.error:
        raise ran.error
