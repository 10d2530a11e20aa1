"""Gives the tables under `storage` their SQL names. The folders are the truth; the catalog follows them."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.engine.delta_log import is_table
from lakehouse_orchestration.project.loading import Project

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

SCHEMAS = ("bronze", "silver", "quarantine", "gold")


def stored_tables(project: Project, schema: str) -> list[Path]:
    folders = sorted((project.storage / schema).glob("*"))
    return [folder for folder in folders if re.fullmatch(r"\w+", folder.name) and is_table(folder)]


def register(spark: SparkSession, project: Project, schemas: Iterable[str] = SCHEMAS, *, used_in: str = "") -> None:
    """Register the tables of `schemas`; with `used_in`, only those whose name that text holds."""
    for schema in schemas:
        location = sql.literal(project.storage / schema)
        spark.sql(f"CREATE SCHEMA IF NOT EXISTS {schema} LOCATION {location}")
        stored = {folder.name: folder for folder in stored_tables(project, schema)}
        known = _locations(spark, schema)
        for name, folder in stored.items():
            if known.get(name) == str(folder) or (used_in and name not in used_in.lower()):
                continue
            if name in known:
                unregister(spark, folder)
            spark.sql(
                f"CREATE TABLE IF NOT EXISTS {schema}.{sql.name(name)} USING delta LOCATION {sql.literal(folder)}"
            )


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


def unregister(spark: SparkSession, folder: Path) -> None:
    spark.sql(f"DROP TABLE IF EXISTS {sql.name(folder.parent.name)}.{sql.name(folder.name)}")
