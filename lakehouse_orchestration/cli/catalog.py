from __future__ import annotations

import typer

from lakehouse_orchestration.cli.context import project_of


def catalog(context: typer.Context) -> None:
    """Register all stored tables in the Hive Metastore or Glue. Each run also registers its own tables.

    Example: lakehouse catalog --env production
    """
    from lakehouse_orchestration.governance import audit, registering

    project = project_of(context)
    audit.collect(project)
    for line in registering.register(project):
        print(line, flush=True)
    print("The catalog is up to date.")
