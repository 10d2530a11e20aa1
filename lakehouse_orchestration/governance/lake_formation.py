"""The roles as Lake Formation's grants and data filters: what differs from them, and the calls that mend it."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from lakehouse_orchestration.config import aws
from lakehouse_orchestration.config.access import Grant
from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.governance.glue import Glue
from lakehouse_orchestration.governance.grants import grant_for, grants_of
from lakehouse_orchestration.governance.listing import STORAGE
from lakehouse_orchestration.spark import catalog
from lakehouse_orchestration.storage.project import Project

log = logging.getLogger(__name__)

# Glue's default grant, which opens a table to all whom IAM allows.
_EVERYONE = "IAM_ALLOWED_PRINCIPALS"
_OWN_FILTER, _ALL_TABLES = "lakehouse_", "ALL_TABLES"
_OF_A_GRANT = ("Principal", "Resource", "Permissions", "PermissionsWithGrantOption")
# A principal, a database, a table, and a filter or None.
Access = tuple[str, str, str, str | None]


@dataclass(frozen=True)
class Step:
    said: str
    operation: str
    arguments: dict[str, Any]


class LakeFormation:
    def __init__(self, project: Project) -> None:
        settings = project.settings.catalog
        if settings is None or settings.type != "glue" or not project.settings.is_on_s3:
            raise UsageError("Lake Formation needs storage on S3, and catalog: {type: glue}, in lakehouse.yaml.")
        self._project = project
        self._glue_client = aws.client("glue", in_region=settings.region)
        self._glue = Glue(self._glue_client, is_governed=True)
        self.client = aws.client("lakeformation", in_region=settings.region)
        self._location = f"arn:aws:s3:::{str(project.storage).partition('://')[2]}"

    def _all(self, operation: str, key: str, **arguments: Any) -> Iterator[dict[str, Any]]:
        page: dict[str, Any] = {}
        while not page or page.get("NextToken"):
            page = getattr(self.client, operation)(**arguments, **({"NextToken": page["NextToken"]} if page else {}))
            yield from page.get(key, ())

    def plan(self) -> list[Step]:
        """Grants come before revocations, so that a reader whose role changes is never without access."""
        project, grants = self._project, grants_of(self._project)
        wanted: dict[Access, dict[str, Any]] = {}
        tables, changes, removals = set(), list[Step](), list[Step]()
        with aws.explaining("Lake Formation"):
            for schema, table in self._tables():
                place = {"CatalogId": table["CatalogId"], "DatabaseName": table["DatabaseName"], "Name": table["Name"]}
                tables.add((place["DatabaseName"], place["Name"]))
                filters = {}
                for name, role in project.settings.access.roles.items():
                    grant = grant_for(grants[name], f"{schema}.{table['Name']}")
                    if grant is None or not role.principals:
                        continue
                    resource: dict[str, Any] = {"Table": place}
                    if grant.is_restricted:
                        resource = {"DataCellsFilter": _filter_name(place, _OWN_FILTER + name)}
                        filters[_OWN_FILTER + name] = resource["DataCellsFilter"] | _cells(grant)
                    wanted |= {_access(principal, resource): resource for principal in role.principals}
                for step in self._filter_steps(place, filters):
                    (removals if step.operation.startswith("delete") else changes).append(step)
            if not tables:
                raise UsageError("Glue has no table of this project yet. Run `lakehouse sync`.")
            held = list(self._all("list_permissions", "PrincipalResourcePermissions"))
            revocations, granted = self._revocations(held, tables, set(wanted))
            # Revoking some columns of a table would also take the grant of all of them, so that goes first.
            replaced = [
                step
                for step in revocations
                if _access(step.arguments["Principal"]["DataLakePrincipalIdentifier"], step.arguments["Resource"])
                in wanted
            ]
            revocations = [step for step in revocations if step not in replaced]
            missing = [_grant(access, resource) for access, resource in wanted.items() if access not in granted]
            return [
                *self._closings(tables),
                *replaced,
                *self._registration(held),
                *changes,
                *missing,
                *revocations,
                *removals,
            ]

    def apply(self, step: Step) -> None:
        with aws.explaining("Lake Formation"):
            client = self._glue_client if step.operation == "update_database" else self.client
            getattr(client, step.operation)(**step.arguments)

    def _tables(self) -> Iterator[tuple[str, dict[str, Any]]]:
        for schema in catalog.SCHEMAS:
            for table in self._glue.tables(self._project.catalog_prefix + schema):
                if table.get("Parameters", {}).get(STORAGE) == str(self._project.storage):
                    yield schema, table

    def _closings(self, tables: set[tuple[str, str]]) -> Iterator[Step]:
        """A database from before the roles would open each new table to everyone."""
        for name in sorted({database for database, _ in tables}):
            stored = self._glue_client.get_database(Name=name)["Database"]
            if stored.get("CreateTableDefaultPermissions"):
                kept = {
                    key: stored[key] for key in ("Name", "Description", "LocationUri", "Parameters") if stored.get(key)
                }
                arguments = {"Name": name, "DatabaseInput": kept | {"CreateTableDefaultPermissions": []}}
                yield Step(f"close the new tables of {name}", "update_database", arguments)

    def _registration(self, held: list[dict[str, Any]]) -> Iterator[Step]:
        """It hands out credentials only for a registered location, and then guards who makes tables there."""
        own, access = self._location, self._project.settings.access
        known = [each["ResourceArn"].rstrip("/") for each in self._all("list_resources", "ResourceInfoList")]
        if not any(f"{own}/".startswith(f"{arn}/") for arn in known):
            role: dict[str, Any] = (
                {"RoleArn": access.location_role} if access.location_role else {"UseServiceLinkedRole": True}
            )
            yield Step(f"register {own}", "register_resource", {"ResourceArn": own, **role})
        allowed = [
            each["Principal"] for each in held if each["Resource"].get("DataLocation", {}).get("ResourceArn") == own
        ]
        for writer in access.writers:
            if (principal := {"DataLakePrincipalIdentifier": writer}) not in allowed:
                arguments = {"Principal": principal, "Resource": {"DataLocation": {"ResourceArn": own}}}
                yield Step(
                    f"let {writer} make tables",
                    "grant_permissions",
                    arguments | {"Permissions": ["DATA_LOCATION_ACCESS"]},
                )

    def _filter_steps(self, table: dict[str, str], wanted: dict[str, dict[str, Any]]) -> Iterator[Step]:
        stored = {each["Name"]: each for each in self._all("list_data_cells_filter", "DataCellsFilters", Table=table)}
        on = f"on {table['DatabaseName']}.{table['Name']}"
        for name in sorted(name for name in stored.keys() - wanted.keys() if name.startswith(_OWN_FILTER)):
            yield Step(f"delete the filter {name} {on}", "delete_data_cells_filter", _filter_name(table, name))
        for name, own in wanted.items():
            if name not in stored or _described(stored[name]) != _described(own):
                verb = "update" if name in stored else "create"
                said = f"{verb} the filter {name} {on}: {_described(own)}"
                yield Step(said, f"{verb}_data_cells_filter", {"TableData": own})

    def _revocations(
        self, held: list[dict[str, Any]], tables: set[tuple[str, str]], wanted: set[Access]
    ) -> tuple[list[Step], set[Access]]:
        """Of the roles' principals, and of other readers. Others who may grant or write are left alone."""
        declared = {principal for role in self._project.settings.access.roles.values() for principal in role.principals}
        ours = tables | {(database, _ALL_TABLES) for database, _ in tables}
        steps, granted = [], set()
        for each in held:
            principal, resource = each["Principal"]["DataLakePrincipalIdentifier"], each["Resource"]
            access, permissions = _access(principal, resource), set(each["Permissions"])
            columns = resource.get("TableWithColumns", {})
            is_partial = columns.get("ColumnNames") or columns.get("ColumnWildcard", {}).get("ExcludedColumnNames")
            is_reader = permissions <= {"SELECT", "DESCRIBE"} and not each.get("PermissionsWithGrantOption")
            if permissions.isdisjoint(("SELECT", "ALL")):
                continue
            if access in wanted and not is_partial:
                granted.add(access)
            elif "LFTagPolicy" in resource and principal in declared:
                log.warning(
                    "%s also has grants by LF-tag, which bypass its role. Check that no table of this project has "
                    "those tags.",
                    principal,
                )
            elif access[1:3] in ours and (principal in (_EVERYONE, *declared) or is_reader):
                arguments = {key: each[key] for key in _OF_A_GRANT if each.get(key)}
                if access[2] == _ALL_TABLES:
                    arguments["Resource"] = {"Table": {"DatabaseName": access[1], "TableWildcard": {}}}
                steps.append(Step(f"revoke {_told(access)} from {principal}", "revoke_permissions", arguments))
        return steps, granted


def _filter_name(table: dict[str, str], name: str) -> dict[str, str]:
    place = {"TableCatalogId": table["CatalogId"], "DatabaseName": table["DatabaseName"], "TableName": table["Name"]}
    return place | {"Name": name}


def _cells(grant: Grant) -> dict[str, Any]:
    """Lake Formation has no masks, so a masked column is left out."""
    return {
        "RowFilter": {"FilterExpression": grant.rows} if grant.rows else {"AllRowsWildcard": {}},
        "ColumnWildcard": {"ExcludedColumnNames": sorted(column.lower() for column in grant.masks)},
    }


def _described(cells: dict[str, Any]) -> str:
    rows = cells.get("RowFilter", {}).get("FilterExpression") or "TRUE"
    hidden = ", ".join(sorted(cells.get("ColumnWildcard", {}).get("ExcludedColumnNames") or ()))
    only = f", only {', '.join(cells['ColumnNames'])}" if cells.get("ColumnNames") else ""
    return ("all rows" if rows == "TRUE" else f"rows where {rows}") + (f", without {hidden}" if hidden else "") + only


def _access(principal: str, resource: dict[str, Any]) -> Access:
    if cells := resource.get("DataCellsFilter"):
        return principal, cells["DatabaseName"], cells["TableName"], cells["Name"]
    table = resource.get("Table") or resource.get("TableWithColumns") or {}
    return principal, table.get("DatabaseName", ""), table.get("Name", _ALL_TABLES), None


def _told(access: Access) -> str:
    return f"{access[1]}.{access[2]}" + (f" through {access[3]}" if access[3] else "")


def _grant(access: Access, resource: dict[str, Any]) -> Step:
    arguments = {"Principal": {"DataLakePrincipalIdentifier": access[0]}, "Resource": resource}
    return Step(f"grant {_told(access)} to {access[0]}", "grant_permissions", arguments | {"Permissions": ["SELECT"]})
