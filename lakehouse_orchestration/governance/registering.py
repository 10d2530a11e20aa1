"""Keeps the catalog that outside readers use equal to the stored tables. Needs no JVM."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterable, Iterator

from lakehouse_orchestration.config import aws
from lakehouse_orchestration.config.access import MASK_KEY
from lakehouse_orchestration.config.errors import LakehouseError, Unavailable, UsageError
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.governance.glue import Glue
from lakehouse_orchestration.governance.listing import DEFINITION, STORAGE, Listing, Metastore, same_place
from lakehouse_orchestration.governance.mask_key import ensure_mask_key
from lakehouse_orchestration.spark import catalog
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.delta_log import DeltaLog, is_table
from lakehouse_orchestration.storage.object_path import Location
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.tables.store import TableStore

log = logging.getLogger(__name__)


@contextlib.contextmanager
def metastore_of(project: Project) -> Iterator[Metastore]:
    settings = project.settings.catalog
    if settings is None:
        raise UsageError("lakehouse.yaml names no catalog. Add one, for example catalog: {uri: thrift://HOST:9083}")
    if settings.type == "glue":
        is_governed = any(role.principals for role in project.settings.access.roles.values())
        with aws.explaining("Glue"):
            yield Glue(aws.client("glue", in_region=settings.region), is_governed=is_governed)
        return
    from lakehouse_orchestration.governance import hive

    with hive.connected(settings.uri or "") as metastore:
        yield metastore


def register(project: Project, names: Iterable[str] | None = None) -> Iterator[str]:
    """Yields what it changed. With no `names`, it takes all tables, and removes those that are no longer stored."""
    if ensure_mask_key(project) and names is not None:
        names = [*names, MASK_KEY]
    if names is None:
        stored = catalog.all_tables(project)
    else:
        stored = {name: path for name in names if is_table(path := project.storage / name.replace(".", "/"))}
    problems = []
    with metastore_of(project) as metastore:
        for name, path in stored.items():
            try:
                yield from _register(project, metastore, name, path)
            except Unavailable:
                raise
            except LakehouseError as error:
                problems.append(str(error))
        if names is None:
            yield from _remove_dropped(project, metastore, {name.lower() for name in stored})
    if problems:
        raise LakehouseError("\n".join(problems))


def _register(project: Project, metastore: Metastore, sql_name: str, path: Location) -> Iterator[str]:
    schema, name = (project.catalog_prefix + sql_name).split(".")
    listing = Listing.of(schema, name, DeltaLog(path), project.storage)
    found = metastore.find(schema, listing.name)
    if found and not same_place(found.location, listing.location) and found.parameters.get(STORAGE) != listing.storage:
        raise LakehouseError(
            f"The catalog's {schema}.{name} is another table, at {found.location}. "
            "Give this project a catalog.prefix of its own, or drop that entry."
        )
    if found is None or found.parameters.get(DEFINITION) != listing.parameters[DEFINITION]:
        metastore.put(listing, is_new=found is None)
        yield f"{schema}.{name}: {'updated' if found else 'registered'}"


def _remove_dropped(project: Project, metastore: Metastore, stored: set[str]) -> Iterator[str]:
    for own in catalog.SCHEMAS:
        schema = project.catalog_prefix + own
        for name in (name for name in metastore.names(schema) if f"{own}.{name}" not in stored):
            found = metastore.find(schema, name)
            is_ours = found and found.parameters.get(STORAGE) == str(project.storage)
            # A first sync may have made it meanwhile.
            if is_ours and not is_table(project.storage / own / name):
                metastore.remove(schema, name)
                yield f"{schema}.{name}: removed"


def follow(project: Project, names: Iterable[str] | None = None) -> None:
    """After a write, which a catalog that is down must not fail. The next write, or upkeep, catches up."""
    try:
        for line in register(project, names) if project.settings.catalog else ():
            log.info("catalog: %s", line)
    except LakehouseError as error:
        log.warning(
            "The catalog is behind, since it could not be updated. `lakehouse catalog` or a later run will update "
            "it. %s",
            error,
        )


def follow_table(project: Project, table: Table) -> None:
    paths = TableStore(Engine(project), table.name).paths
    follow(project, [f"{paths[layer].parent.name}.{paths[layer].name}" for layer in table.layers])
