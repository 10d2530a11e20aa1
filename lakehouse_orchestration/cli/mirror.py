from __future__ import annotations

import logging
import os
import re
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from lakehouse_orchestration.cli.context import Yes, exit_for, going_on, project_of
from lakehouse_orchestration.cli.printing import ask, harmless
from lakehouse_orchestration.config.errors import LakehouseError, UsageError

if TYPE_CHECKING:
    from lakehouse_orchestration.config.mirror import Mirror
    from lakehouse_orchestration.storage.project import Project

log = logging.getLogger(__name__)


def mirror(
    context: typer.Context,
    url: Annotated[
        str | None,
        typer.Argument(metavar="[URL]", help="postgresql://… or mysql://…, or the name of a variable that holds it."),
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The mirror's name and topic prefix. Defaults to the database's name.")
    ] = None,
    remove: Annotated[str | None, typer.Option(metavar="NAME", help="End this mirror. Its tables stay.")] = None,
    yes: Yes = False,
) -> None:
    """Mirror a PostgreSQL, MySQL or MariaDB database: check it, start Debezium, and load all its tables.

    If it is interrupted, run it again. Example: lakehouse mirror SHOP_URL
    """
    if bool(url) == bool(remove):
        raise UsageError("Give either a database's URL, or --remove NAME.")
    if remove:
        _remove(project_of(context), remove, yes=yes)
        return
    from lakehouse_orchestration.cli.status import print_statuses
    from lakehouse_orchestration.cli.sync import sync_tables

    name = _set_up(project_of(context), str(url), name)
    errors = _wait_for_snapshot(project_of(context), name)
    project = project_of(context)
    tables = [table for table, found in project.mirrored.items() if found.mirror == name]
    if tables and not errors:
        errors = sync_tables(project, tables, prints=False)
        print_statuses(project, tables)
    if not errors:
        print(
            "Next: `lakehouse compare` checks the tables against the database, and `lakehouse up` keeps them current."
        )
    exit_for(errors)


def _set_up(project: Project, argument: str, name: str | None) -> str:
    """Checks the database and writes the entry, unless it is there. Returns the mirror's name."""
    from lakehouse_orchestration.config.mirror import database_address
    from lakehouse_orchestration.operations.mirrors import entries
    from lakehouse_orchestration.sources.debezium_connector import password_variable

    url_variable = argument if re.fullmatch(r"[A-Za-z_]\w*", argument, re.ASCII) else None
    if not (url := os.environ.get(url_variable) if url_variable else argument):
        raise UsageError(f"The environment has no variable {url_variable}. Export the database's URL under that name.")
    try:
        address = database_address(url)
    except ValueError as error:
        raise UsageError(f"The URL cannot be read: {error}.") from None
    if address.password and not url_variable:
        log.warning(
            "Other users of this machine can see a password on a command line. Next time export the URL, and give "
            "its variable's name with no $: lakehouse mirror SHOP_URL"
        )
    name = name or entries.name_for(url)
    variable = password_variable(name)
    given = entries.checked(project, name, entries.new_entry(name, url) | {"password": os.environ.get(variable)})
    if known := project.settings.mirrors.get(name):
        own = known.database and database_address(known.database.get_secret_value())
        if not own or (own.hostname, own.port, own.path) != (address.hostname, address.port, address.path):
            raise UsageError(
                f"A mirror named {name} exists already, for another database. Choose another name with --name."
            )
        written = {}
    else:
        _check(project, name, given)
        written = entries.without_password(name, entries.new_entry(name, url), url_variable)
        entries.write_entry(project, name, written)
        log.info("Added the mirror %s to lakehouse.yaml", name)
    if "password" in written and given.database_password != os.environ.get(variable, ""):
        log.warning("The password is stored nowhere. For later commands, export it as %s.", variable)
    os.environ[variable] = given.database_password
    return name


def _check(project: Project, name: str, given: Mirror) -> None:
    from lakehouse_orchestration.sources.databases import open_database
    from lakehouse_orchestration.sources.kafka import Kafka
    from lakehouse_orchestration.storage.mirrored import MirrorState

    with open_database(name, given, project.root) as database:
        # It raises for TLS options that the connector cannot take.
        database.connector_tls_settings(None)
        found = database.readiness(database.followed(database.catalog()), is_embedded=not project.settings.connect.url)
    for line in found.warnings:
        log.warning("%s", harmless(line))
    if found.problems:
        raise UsageError(
            "\n".join(["The database is not ready, and nothing was changed.", *map(harmless, found.problems)])
        )
    if not MirrorState.load(project.state, name).tables and any(map(given.follows, Kafka(project).topic_names())):
        raise UsageError(
            f"Kafka has topics like {given.topics[0]} already. To follow those, write the mirror in lakehouse.yaml "
            "with no 'connector'. For a new connector, give another --name."
        )


def _wait_for_snapshot(project: Project, name: str) -> list[LakehouseError]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    from lakehouse_orchestration.operations.mirrors.tending import tend, wait_for_connector
    from lakehouse_orchestration.sources.databases import open_database
    from lakehouse_orchestration.sources.kafka import Kafka

    kafka, own, errors = Kafka(project), project.settings.mirrors[name], list[LakehouseError]()
    with going_on(errors):
        with open_database(name, own, project.root) as database:
            total = sum(each.estimated_rows for each in database.followed(database.catalog()))
        tend(kafka, name)
        columns = TextColumn("Snapshot"), BarColumn(), TextColumn("{task.completed:,} rows")
        with Progress(*columns, console=Console(file=sys.stderr)) as progress:
            task = progress.add_task("", total=total or None)
            wait_for_connector(kafka, name, lambda rows: progress.update(task, completed=rows))
    return errors


def _remove(project: Project, name: str, *, yes: bool) -> None:
    from lakehouse_orchestration.config.yaml_files import nearest
    from lakehouse_orchestration.operations.mirrors import removal
    from lakehouse_orchestration.sources.databases import open_database
    from lakehouse_orchestration.sources.debezium_connector import connector_name

    if (own := project.settings.mirrors.get(name)) is None:
        raise UsageError(f"No mirror '{name}' in lakehouse.yaml; {nearest(name, list(project.settings.mirrors))}")
    for file in removal.remove(project, name):
        print(f"tables/{file} is now tables/{file}.removed.")
    print(f"The mirror {name} is removed. Its tables stay in the storage; `lakehouse drop TABLE` deletes one.")
    if own.connector is None:
        return
    slot = connector_name(project, own)
    try:
        database = open_database(name, own, project.root)
    except LakehouseError as error:
        raise LakehouseError(
            f"{error} If the database still has the replication slot {slot}, drop it there, or the slot will "
            "fill the database's disk."
        ) from None
    with database:
        statements = database.cleanup(slot)
        question = "Drop its replication slot, which would otherwise fill the database's disk? [y/N] "
        if statements and (yes or ask(question).strip().lower() in ("y", "yes")):
            removal.clean_up(database, statements)
            print(f"Ran in the database: {' '.join(statements)}")
        elif statements:
            log.warning("The database keeps its log until you run: %s", " ".join(statements))


def tend_mirrors(project: Project, tables: list[str] | None, *, waits: bool = True) -> list[LakehouseError]:
    """Brings Kafka up to now for the mirrors of these tables. A name that is unknown may be a new table."""
    from lakehouse_orchestration.operations.mirrors.tending import tend, wait_for_connector
    from lakehouse_orchestration.sources.kafka import Kafka

    kafka, errors = Kafka(project), list[LakehouseError]()
    is_known = tables and project.tables.keys() >= set(tables)
    needed = {project.mirrored[table].mirror for table in tables or () if table in project.mirrored}
    for name in (name for name in project.settings.mirrors if name in needed or not is_known):
        with going_on(errors):
            tend(kafka, name)
            if waits and project.settings.mirrors[name].connector:
                wait_for_connector(kafka, name)
    return errors
