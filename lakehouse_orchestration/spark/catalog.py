"""Gives the project's tables their SQL names. The folders are the truth; the catalog follows them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from lakehouse_orchestration.config.access import SCHEMAS as SCHEMAS
from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.yaml_files import nearest
from lakehouse_orchestration.spark import sql
from lakehouse_orchestration.spark.connect_server import engine_server
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.delta_log import is_table
from lakehouse_orchestration.storage.files import entries, write_atomically
from lakehouse_orchestration.storage.object_path import Location
from lakehouse_orchestration.storage.outages import remembered
from lakehouse_orchestration.storage.project import Project

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

# The tables of this schema stay in the folders where they were found.
CONVERTED = "converted"
AUDIT = "audit"
_SERVES = "lakehouse environment "


def _converted_list(project: Project) -> Location:
    return project.state / "converted.json"


def converted_folders(project: Project) -> dict[str, str]:
    return dict(json.loads(remembered(_converted_list(project), project.runtime) or "{}"))


def keep_converted(project: Project, folders: dict[str, str]) -> None:
    write_atomically(_converted_list(project), json.dumps(folders, indent=1))


def tables_of(project: Project, schema: str) -> dict[str, Location]:
    if schema == CONVERTED:
        folders = {name: project.place(folder) for name, folder in converted_folders(project).items()}
    else:
        folders = {folder.name: folder for folder in entries(project.storage / schema)}
    return {name: folder for name, folder in folders.items() if re.fullmatch(r"\w+", name) and is_table(folder)}


def all_tables(project: Project) -> dict[str, Location]:
    """By SQL name."""
    return {f"{schema}.{name}": path for schema in SCHEMAS for name, path in tables_of(project, schema).items()}


def path_of(project: Project, sql_name: str) -> Location:
    tables = all_tables(project)
    if sql_name not in tables:
        raise UsageError(f"No stored table '{sql_name}'; {nearest(sql_name, list(tables))}")
    return tables[sql_name]


def register(spark: SparkSession, project: Project, schemas: Iterable[str] = SCHEMAS, *, used_in: str = "") -> None:
    """Register the tables of `schemas`; with `used_in`, only those whose name that text holds."""
    for schema in schemas:
        _claim_schema(spark, project, schema)
        known = _locations(spark, schema)
        for name, folder in tables_of(project, schema).items():
            if known.get(name) == str(folder) or (used_in and name not in used_in.lower()):
                continue
            table = f"{schema}.{sql.name(name)}"
            if name in known:
                spark.sql(f"DROP TABLE IF EXISTS {table}")
            spark.sql(f"CREATE TABLE IF NOT EXISTS {table} USING delta LOCATION {sql.literal(folder)}")


def _claim_schema(spark: SparkSession, project: Project, schema: str) -> None:
    """An engine has one catalog for all its sessions. Shared by two environments, one's dbt would write the other's."""
    own, place = f"{_SERVES}{project.environment or 'default'}", sql.literal(project.storage / schema)
    is_remote = bool(project.settings.spark.remote)
    if is_remote and project.settings.catalog and project.catalog_prefix and _has_metastore(spark):
        raise UsageError(
            f"This engine keeps its table names in a metastore, where the tables of {project.environment} "
            "would replace those of production. Start it with spark.sql.catalogImplementation=in-memory. The "
            "`catalog` setting registers the tables for other readers."
        )
    spark.sql(f"CREATE SCHEMA IF NOT EXISTS {schema} COMMENT {sql.literal(own)} LOCATION {place}")
    for _, text in spark.sql(f"DESCRIBE SCHEMA {schema}").collect() if is_remote else ():
        if text and text.startswith(_SERVES) and text != own:
            raise UsageError(
                f"The engine at spark.remote serves the environment {text.removeprefix(_SERVES)}, and has one name "
                "for each table. Start a Connect server for each environment; they can share a cluster."
            )


def _has_metastore(spark: SparkSession) -> bool:
    return spark.conf.get("spark.sql.catalogImplementation") == "hive"


def forget_strays(spark: SparkSession, project: Project, schema: str, names: Iterable[str]) -> None:
    """Drop those of `names` whose folder is gone or is not this project's, so that nothing merges into them."""
    known = _locations(spark, schema)
    for name in names:
        folder = project.storage / schema / name
        if name in known and not (known[name] == str(folder) and is_table(folder)):
            unregister(spark, folder)


def _locations(spark: SparkSession, schema: str) -> dict[str, str]:
    """Another project on the same engine, or another `storage`, may have had these names."""
    listed = spark.sql(f"SHOW TABLE EXTENDED IN {schema} LIKE '*'").collect()
    found = {row.tableName: re.search(r"(?m)^Location: (?:file:(?://)?)?(.*)$", row.information) for row in listed}
    return {name: location[1] for name, location in found.items() if location}


def unregister(spark: SparkSession, folder: Location) -> None:
    spark.sql(f"DROP TABLE IF EXISTS {sql.name(folder.parent.name)}.{sql.name(folder.name)}")


def forget(engine: Engine, folder: Location) -> None:
    """Unregister a table, without starting an engine that knows none."""
    if engine.project.settings.spark.remote or engine_server(engine.project).running():
        unregister(engine.spark, folder)
