"""The jar with the two log stores by which Spark's commits exclude those of other processes, and are durable."""

from collections.abc import Iterator
from pathlib import Path

from lakehouse_orchestration.spark.janino import compiled_jar
from lakehouse_orchestration.spark.jars import jars_for
from lakehouse_orchestration.spark.java import spark_home

FOR_FOLDERS = "lakehouse.LinkingLogStore"
DURABLE_FOLDERS = {
    "spark.hadoop.fs.file.impl": "lakehouse.SyncingFileSystem",
    "spark.hadoop.fs.AbstractFileSystem.file.impl": "lakehouse.SyncingFileSystem$ForCheckpoints",
}
_SOURCES = sorted(Path(__file__).parent.glob("*.java"))


def jar() -> Path:
    def libraries() -> Iterator[Path]:
        yield from (spark_home() / "jars").glob("hadoop-client-*")
        yield from (spark_home() / "jars").glob("slf4j-api-*")
        yield from jars_for("engine").glob("delta-storage-*")

    return compiled_jar("log-store", _SOURCES, libraries())
