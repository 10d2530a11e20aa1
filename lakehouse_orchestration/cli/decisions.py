"""The commands by which a person rules on a table."""

from __future__ import annotations

import logging
import re
from typing import Annotated

import typer

from lakehouse_orchestration.cli.context import OneTable, Yes, confirm, engine_of, project_of
from lakehouse_orchestration.config.errors import UsageError

log = logging.getLogger(__name__)


def accept(context: typer.Context, table: OneTable) -> None:
    """Resume a stopped table, and record the decision in the audit table.

    A table stops at lost offsets, a changed file, a blocked batch, or a schema change that could lose data.

    Example: lakehouse accept orders
    """
    from lakehouse_orchestration.operations import decisions

    project = project_of(context)
    with engine_of(project) as engine:
        accepted = decisions.accept(engine, project.table(table))
    print(
        f"{table}: accepted {'; '.join(accepted)}. The next sync continues from there."
        if accepted
        else f"{table}: there is nothing to accept."
    )


def skip(
    context: typer.Context,
    table: OneTable,
    offsets: Annotated[
        str | None, typer.Option(metavar="FIRST-LAST", help="Defaults to the whole blocked batch.")
    ] = None,
    partition: Annotated[
        int | None, typer.Option(help="The partition of the offsets. Needed if the topic has several.")
    ] = None,
    topic: Annotated[
        str | None, typer.Option(help="The topic or file of the offsets. Needed if the table reads several.")
    ] = None,
) -> None:
    """Leave the blocked batch, or some offsets, out of silver, and record the decision. Bronze keeps them.

    Example: lakehouse skip orders --partition 0 --offsets 120-135
    """
    from lakehouse_orchestration.operations import decisions

    project = project_of(context)
    found = re.fullmatch(r"(\d{1,18})(?:(?:-|\.\.|:)(\d{1,18}))?", offsets or "")
    if (offsets or topic or partition is not None) and not (found and int(found[1]) <= int(found[2] or found[1])):
        raise UsageError("--offsets takes one offset, or the first and the last: 120-135")
    with engine_of(project) as engine:
        if found:
            skipped = decisions.skip_offsets(
                engine, project.table(table), topic, partition, int(found[1]), int(found[2] or found[1])
            )
        else:
            skipped = decisions.skip_block(engine, project.table(table))
    print(f"{table}: skipped {skipped}. The next sync leaves them out.")


def pause(context: typer.Context, table: OneTable) -> None:
    """Stop loading a table, whether by its sensor, `stream` or `sync`.

    Example: lakehouse pause orders
    """
    from lakehouse_orchestration.operations import decisions

    project = project_of(context)
    with engine_of(project) as engine:
        decisions.pause(engine, project.table(table))
    print(f"{table} is paused. Resume it before Kafka's retention removes records that it has not read.")


def resume(context: typer.Context, table: OneTable) -> None:
    """Continue loading a paused table.

    Example: lakehouse resume orders
    """
    from lakehouse_orchestration.operations import decisions

    project = project_of(context)
    with engine_of(project) as engine:
        decisions.resume(engine, project.table(table))
    print(f"{table} is running.")


def drop(
    context: typer.Context,
    table: OneTable,
    yes: Yes = False,
) -> None:
    """Delete a table's bronze, silver, history, quarantine and progress. Its file may be gone already.

    Example: lakehouse drop orders --yes
    """
    from lakehouse_orchestration.config.table import TABLE_NAME
    from lakehouse_orchestration.governance import registering
    from lakehouse_orchestration.operations import decisions

    project = project_of(context, with_tables=False)
    has_file = any(path.stem == table for path in project.root.glob("tables/*"))
    with engine_of(project) as engine:
        if not (TABLE_NAME.fullmatch(table) and (has_file or decisions.stored_layers(engine, table))):
            raise UsageError(f"No table '{table}' is declared, or stored in {project.storage}.")
        question = f"Delete all of {table} from {project.storage}, bronze included?"
        if not project.settings.kafka:
            question = f"The embedded broker keeps a record for only a day after bronze has it. {question}"
        confirm(question, yes=yes, otherwise="Nothing was deleted.")
        decisions.drop(engine, table)
    registering.follow(project)
    if project.settings.mirrors and not has_file:
        log.info("If a mirror follows its topic, the next sync reads that again, unless it is under 'except'.")
    print(
        f"{table} is dropped." + (" While its file is there, the next sync reads its source again." if has_file else "")
    )
