"""Makes a folder of Parquet files a Delta table, where it is."""

from __future__ import annotations

import re
from pathlib import Path

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.table import TABLE_NAME
from lakehouse_orchestration.config.yaml_files import nearest
from lakehouse_orchestration.spark import catalog, sql
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.spark.writer_lock import exclusive
from lakehouse_orchestration.storage.delta_log import STAMP, DeltaLog
from lakehouse_orchestration.storage.files import as_pattern, files_under, is_inside, name_in
from lakehouse_orchestration.storage.object_path import Location, ObjectPath
from lakehouse_orchestration.tables.audit_trail import audited
from lakehouse_orchestration.upkeep.targets import CONVERTED_LOCK
from lakehouse_orchestration.writers.store import writer_of

SUBJECT = "lakehouse.subject"


def _partition_columns(folder: Location) -> list[str]:
    """Delta would take every visible file for Parquet, and every folder for a partition."""
    layouts = set()
    for path in files_under(folder):
        parts = name_in(folder, path).split("/")
        if any(part.startswith((".", "_")) and "=" not in part for part in parts):
            continue
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - 4))
            if file.read() != b"PAR1":
                raise UsageError(f"{path} is not Parquet, or is cut short. Move it away; nothing was changed.")
        if not all("=" in part for part in parts[:-1]):
            raise UsageError(
                f"{path.parent} is not named like a partition, such as day=2026-03-01. Convert each such folder "
                "separately."
            )
        layouts.add(tuple(part.partition("=")[0] for part in parts[:-1]))
    if len(layouts) != 1:
        raise UsageError(f"{folder} has {'files under different partition columns' if layouts else 'no Parquet file'}.")
    return list(layouts.pop())


def convert(engine: Engine, given: Path | str, name: str | None, subject: str | None) -> tuple[str, DeltaLog]:
    """A folder that is a Delta table already is only registered."""
    project = engine.project
    folder = project.place(str(given)) if "://" in str(given) else Path(given).expanduser().resolve()
    if isinstance(folder, ObjectPath) != isinstance(project.storage, ObjectPath):
        raise UsageError(f"{given} and the storage, {project.storage}, must both be folders or both in object stores.")
    name = name or re.sub(r"[^a-z0-9]+", "_", folder.name.lower()).strip("_")
    if not folder.is_dir():
        raise UsageError(f"{given} is not a folder. Name the folder that holds the Parquet files.")
    if not TABLE_NAME.fullmatch(name):
        raise UsageError(
            f"'{name}' is not a valid table name. Give one with --name that starts with a letter and has only a-z, "
            "digits and _."
        )
    layers = [project.storage / schema for schema in (*catalog.SCHEMAS[:-1], "journal", "_lakehouse")]
    if any(is_inside(folder, layer) or is_inside(layer, folder) for layer in layers):
        raise UsageError(f"{folder} overlaps the project's own tables. Move the files elsewhere first.")
    with (
        audited(engine, "convert", f"{catalog.CONVERTED}.{name}"),
        engine.explaining(str(folder)),
        exclusive(engine, CONVERTED_LOCK),
    ):
        known = catalog.converted_folders(project)
        for other, path in known.items():
            if (other == name) != (project.place(path) == folder) and project.place(path).exists():
                raise UsageError(
                    f"converted.{other} already stands for {project.place(path)}. Choose another name with --name."
                )
        if not (folder / "_delta_log").exists():
            _convert(engine, folder, _partition_columns(folder))
        writer_of(engine, folder).set_properties(STAMP | {"delta.enableExpiredLogCleanup": "false"})
        catalog.keep_converted(project, known | {name: name_in(project.root, folder)})
        if subject:
            _name_subject(engine, folder, subject)
    return f"{catalog.CONVERTED}.{name}", DeltaLog(folder)


def _convert(engine: Engine, folder: Location, partitions: list[str]) -> None:
    kinds = dict(engine.spark.read.parquet(as_pattern(folder)).dtypes) if partitions else {}
    typed = ", ".join(f"{sql.name(name)} {kinds[name].replace('void', 'string')}" for name in partitions)
    engine.spark.sql(f"CONVERT TO DELTA parquet.{sql.name(str(folder))} {f'PARTITIONED BY ({typed})' if typed else ''}")


def _name_subject(engine: Engine, folder: Location, subject: str) -> None:
    columns, column = DeltaLog(folder).columns, subject.rpartition("=")[2]
    if column not in columns:
        raise UsageError(f"The table is converted, but has no column '{column}'; {nearest(column, list(columns))}")
    writer_of(engine, folder).set_properties({SUBJECT: subject})
