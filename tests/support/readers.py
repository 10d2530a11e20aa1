"""Other readers of the tables that the product writes."""

import importlib.resources

import duckdb


def through_duckdb(path, columns="*"):
    database = duckdb.connect(config={"autoinstall_known_extensions": False})
    extension = next(importlib.resources.files("duckdb_extension_delta").rglob("delta.duckdb_extension"))
    database.load_extension(str(extension))
    return database.execute(f"SELECT {columns} FROM delta_scan(?) ORDER BY ALL", [str(path)]).fetchall()


def through_spark(lake, path, *columns, **options):
    frame = lake.engine.spark.read.format("delta").options(**options).load(str(path))
    return sorted(map(tuple, frame.select(*columns).collect()))
