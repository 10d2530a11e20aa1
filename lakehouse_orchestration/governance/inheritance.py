"""Carries a role's masks and row filters on into the tables that are built from the restricted ones."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping

from lakehouse_orchestration.config.access import CLOSED, Grant
from lakehouse_orchestration.gold.models import Gold
from lakehouse_orchestration.gold.running import PINNED
from lakehouse_orchestration.gold.training_sets import training_sets
from lakehouse_orchestration.governance.lineage import CannotTell, inherited, result_columns
from lakehouse_orchestration.spark import catalog, sql
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.project import Project

log = logging.getLogger(__name__)


def _derived(project: Project) -> Iterator[tuple[str, set[str], str | None]]:
    """Each one's SQL name, the tables that it reads, and its query if that is known. Parents come first."""
    for table in project.tables.values():
        for name, window in table.windows.items():
            times = (f"max({sql.name(window.time)}) AS {bound}" for bound in ("window_start", "window_end"))
            values = (f"{text} AS {sql.name(column)}" for column, text in window.aggregates.items())
            listed = ", ".join([*map(sql.name, window.by), *times, *values])
            yield (
                f"gold.{name}",
                {f"silver.{table.name}"},
                f"SELECT {listed} FROM silver.{sql.name(table.name)} GROUP BY ALL",
            )
    if project.has_models:
        gold = Gold(project)
        for model in sorted(gold.models, key=lambda model: len(gold.parents_of(model))):
            read = {
                *gold.source_names(model.unique_id),
                *(f"gold.{each.table_name}" for each in gold.parents_of(model)),
            }
            # dbt adds rows to these that their query no longer gives.
            query = None if model.unique_id.startswith("snapshot.") else gold.sql_of(model)
            yield f"gold.{model.table_name}", read, query and query.replace(PINNED, "")
    for recipe in training_sets(project).values():
        yield f"training.{recipe.name}", {recipe.features, recipe.labels}, None


def inherited_grants(project: Project, role: str, named: Mapping[str, Grant], opened: set[str]) -> dict[str, Grant]:
    """For the derived tables that the role can read: by their name, or by one of the `opened` schemas."""
    restricted = {name: grant for name, grant in named.items() if grant.is_restricted}
    if not restricted:
        return {}
    for name in (name for name in list(restricted) if name.startswith("silver.")):
        restricted.setdefault(f"{name}_history", restricted[name])
    stored, found = catalog.all_tables(project), dict[str, Grant]()
    columns = {name: list(DeltaLog(path).columns) for name, path in stored.items() if not name.startswith("audit.")}
    for name, read, query in _derived(project):
        own = named.get(name, Grant())
        try:
            if query and name not in columns:
                columns[name] = result_columns(query, columns)
            if read.isdisjoint(restricted) or not own.inherit:
                continue
            if query is None or any(restricted.get(each) is CLOSED for each in read):
                raise CannotTell("it was not built by its current SQL, or it reads a table that is closed")
            grant = _both(inherited(query, columns, restricted), own)
        except CannotTell as reason:
            if read.isdisjoint(restricted) or own.is_restricted or not own.inherit:
                continue
            grant = CLOSED
            if name in named or name.partition(".")[0] in opened:
                log.warning(
                    "%s is closed to %s: it is built from a restricted table, and %s. To open it, name it in "
                    "the role, with 'rows' and 'masks' of its own, or with 'inherit: false'.",
                    *(name, role, reason),
                )
        restricted |= {name: grant} if grant.is_restricted else {}
        found |= {name: grant} if grant.is_restricted and (name in named or name.partition(".")[0] in opened) else {}
    return found


def _both(followed: Grant, own: Grant) -> Grant:
    conditions = [each for each in (followed.rows, own.rows) if each]
    rows = " AND ".join(f"({each})" if len(conditions) > 1 else each for each in conditions)
    return own.model_copy(
        update={
            "rows": rows or None,
            "masks": followed.masks | {name.lower(): mask for name, mask in own.masks.items()},
        }
    )
