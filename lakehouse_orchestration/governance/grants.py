"""What each role may read, checked against the tables. A mistyped mask would leave its column open."""

from __future__ import annotations

import fnmatch

from lakehouse_orchestration.config.access import CLOSED, EVERYTHING, HASH, MASK_KEY, Grant
from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.yaml_files import nearest
from lakehouse_orchestration.governance.inheritance import inherited_grants
from lakehouse_orchestration.spark import catalog
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.project import SETTINGS_FILE, Project


def _declared_columns(project: Project) -> dict[str, dict[str, str]]:
    return {
        f"silver.{name}{suffix}": {column: declared.type for column, declared in table.columns.items()}
        for name, table in project.tables.items()
        for suffix in (("", "_history") if table.history else ("",))
    }


def _columns(project: Project, name: str) -> dict[str, str]:
    stored = catalog.all_tables(project).get(name)
    found = {column: str(kind) for column, kind in DeltaLog(stored).columns.items()} if stored else {}
    return found | _declared_columns(project).get(name, {})


def mistakes(project: Project, *, reads_storage: bool) -> list[str]:
    """Without the storage, only declared tables can be checked."""
    declared, found = _declared_columns(project), []
    for role_name, role in project.settings.access.roles.items():
        for name, grant in role.tables.items():
            place = f"{SETTINGS_FILE}: access.roles.{role_name}.tables.{name}"
            if name.startswith("silver.") and "*" not in name and name not in declared:
                found.append(f"{place}: no such table; {nearest(name, list(declared))}")
            elif grant.is_restricted and (reads_storage or (name in declared and not _learns(project, name))):
                columns = _columns(project, name) if reads_storage else declared[name]
                found += [f"{place}: {problem}" for problem in _problems(grant, columns)]
    return found


def _learns(project: Project, name: str) -> bool:
    tables = (project.tables.get(each) for each in (name[7:], name[7:].removesuffix("_history")))
    return any(table and (table.new_columns == "add" or table.schema_changes) for table in tables)


def _problems(grant: Grant, columns: dict[str, str]) -> list[str]:
    if not columns:
        return ["no such table is stored, so its name and columns cannot be checked; run `lakehouse sync` first"]
    problems = []
    for column, mask in grant.masks.items():
        if column not in columns:
            problems.append(f"no column '{column}'; {nearest(column, list(columns))}")
        elif mask == HASH and columns[column] != "string":
            problems.append(f"'{HASH}' is for strings, and {column} is {columns[column]}; use null")
    return problems


def grants_of(project: Project) -> dict[str, dict[str, Grant]]:
    """By role and then by table, with patterns after the names that they must not override."""
    if problems := mistakes(project, reads_storage=True):
        raise UsageError("\n".join(problems))
    return {name: _spelled_out(project, name, role.tables) for name, role in project.settings.access.roles.items()}


def _spelled_out(project: Project, role: str, given: dict[str, Grant]) -> dict[str, Grant]:
    named = {name: grant for name, grant in given.items() if "*" not in name}
    patterns = [
        each
        for name in given
        if "*" in name
        for each in ([f"{own}.*" for own in EVERYTHING] if name == "*" else [name])
    ]
    for table in project.tables.values():
        silver, history = f"silver.{table.name}", f"silver.{table.name}_history"
        # History has the same values, also once it is no longer kept up.
        is_reached = history in named or "silver.*" in patterns
        if silver in named and is_reached and f"{table.name}_history" not in project.tables:
            both = named[silver], named.get(history, Grant())
            rows = [each.rows for each in both if each.rows]
            condition = " AND ".join(f"({each})" for each in rows) if len(rows) > 1 else next(iter(rows), None)
            named[history] = both[0].model_copy(update={"rows": condition, "masks": both[0].masks | both[1].masks})
        for name in named.keys() & {silver, history}:
            if not named[name].masks.keys().isdisjoint(table.order_by):
                # A row's position holds the values that order it.
                hidden = dict.fromkeys(["_position", *(["_opened_by"] if name == history else [])])
                named[name] = named[name].model_copy(update={"masks": named[name].masks | hidden})
    named |= inherited_grants(project, role, named, {pattern.partition(".")[0] for pattern in patterns})
    if "audit.*" in patterns:
        named[MASK_KEY] = CLOSED
    return named | dict.fromkeys(patterns, Grant())


def grant_for(grants: dict[str, Grant], sql_name: str) -> Grant | None:
    found = next((grant for pattern, grant in grants.items() if fnmatch.fnmatchcase(sql_name, pattern)), None)
    return None if found is CLOSED else found
