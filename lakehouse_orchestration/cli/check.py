from __future__ import annotations

import contextlib
import logging
from typing import TYPE_CHECKING, Annotated

import typer

from lakehouse_orchestration.cli.context import engine_of, project_of
from lakehouse_orchestration.cli.printing import harmless
from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.plurals import counted

if TYPE_CHECKING:
    from lakehouse_orchestration.storage.project import Project

log = logging.getLogger(__name__)


def check(
    context: typer.Context,
    live: Annotated[
        bool, typer.Option("--live", help="Also check the stored tables, the newest schemas and a remote engine.")
    ] = False,
) -> None:
    """Validate lakehouse.yaml and the table files. Needs no Java.

    It also writes their JSON Schemas for editors, to .lakehouse/schemas.

    Example: lakehouse check --live --env production
    """
    from lakehouse_orchestration.config.json_schemas import write_schemas
    from lakehouse_orchestration.storage.project import find_root

    # First, since an editor's help is needed most while a file is wrong.
    with contextlib.suppress(OSError):
        write_schemas(find_root(context.obj.project))
    project = project_of(context)
    from lakehouse_orchestration.governance import grants
    from lakehouse_orchestration.operations import preflight
    from lakehouse_orchestration.operations.mirrors.status import unmatched_files

    problems = grants.mistakes(project, reads_storage=live)
    for doubt in (*preflight.unsettled(project), *unmatched_files(project)):
        log.warning("%s", harmless(doubt))
    for table in project.tables.values():
        problems += preflight.mistakes(project, table)
        for warning in (*preflight.layout_warnings(project, table), *preflight.toast_warnings(table)):
            log.warning("%s", warning)
        for feature in table.delta_features:
            log.warning(
                "%s: with %s, the table cannot be read by %s.", table.name, feature, preflight.SHUTS_OUT[feature]
            )
    for table in project.tables.values() if live and not problems else ():
        incompatible, notes = preflight.against_stored(project, table)
        problems += incompatible
        for note in notes:
            log.warning("%s", note)
    if live and project.settings.spark.remote:
        _try_engine(project)
    if problems:
        raise UsageError("\n".join(problems))
    print(f"{counted(len(project.tables), 'table')}: valid{', and compatible with what is stored' if live else ''}.")


def _try_engine(project: Project) -> None:
    """Connecting checks its versions and settings."""
    from lakehouse_orchestration.spark.executors import Executors, TasksFailed, release

    with engine_of(project) as engine, engine.explaining("spark.remote"):
        log.info("The engine has Spark %s.", engine.spark.version)
        if project.settings.ingest.cluster_records and project.settings.ingest.engine != "local":
            try:
                log.info(
                    "Its workers have lakehouse-orchestration %s.", *Executors(engine).each(1, lambda _: release())
                )
            except TasksFailed as cause:
                log.warning("Its workers cannot take a large backlog, which will run in one process: %s", cause)
