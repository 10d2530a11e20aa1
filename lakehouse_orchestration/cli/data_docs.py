from __future__ import annotations

import datetime
import json
import shutil
import webbrowser
from typing import Annotated

import typer

from lakehouse_orchestration.cli.context import engine_of, project_of
from lakehouse_orchestration.config.errors import UsageError


def data_docs(
    context: typer.Context, show: Annotated[bool, typer.Option("--open", help="Open them in a browser.")] = False
) -> None:
    """Build Great Expectations' Data Docs from each table's latest results.

    Example: lakehouse data-docs --open
    """
    from lakehouse_orchestration.quality import gx
    from lakehouse_orchestration.storage.files import entries
    from lakehouse_orchestration.tables.store import TableStore

    project = project_of(context)
    with engine_of(project) as engine:
        files = [
            file
            for name in project.tables
            for file in entries(TableStore(engine, name).state_folder, "validations/*.json")
        ]
    if not files:
        raise UsageError("No expectation has run yet. Add 'expectations' to a table file, and run `lakehouse sync`.")
    reports = [
        (json.loads(file.read_bytes()), datetime.datetime.fromtimestamp(file.stat().st_mtime, datetime.UTC))
        for file in files
    ]
    shutil.rmtree(project.runtime / "data_docs", ignore_errors=True)
    index = gx.build_data_docs(reports, project.runtime / "data_docs")
    print(index)
    if show:
        webbrowser.open(index.as_uri())
