"""The settings that an engine starts with."""

import os
from pathlib import Path

from lakehouse_orchestration.config.settings import SECRET_KEY
from lakehouse_orchestration.spark import log_stores, s3a
from lakehouse_orchestration.spark.jars import jars_for
from lakehouse_orchestration.spark.servers import LOOPBACK
from lakehouse_orchestration.storage.project import Project

JAVA_OPTIONS = [
    # Outside UTC, Delta checks each commit by rebuilding the table's state.
    "-Duser.timezone=UTC",
    "-XX:+UseParallelGC",
    "-XX:+ExitOnOutOfMemoryError",
    "-Xss16m",
    "-XX:ReservedCodeCacheSize=512m",
    # By default the optimising compiler takes half of a small machine for minutes, mostly on Spark's planner.
    "-XX:Tier4InvocationThreshold=50000",
    "-XX:Tier4MinInvocationThreshold=6000",
    "-XX:Tier4CompileThreshold=150000",
    "-XX:Tier4BackEdgeThreshold=200000",
    "-Dlog4j2.configurationFile=log4j2.properties",
]
ONE_MACHINE = {
    "spark.master": "local[*]",
    "spark.driver.bindAddress": LOOPBACK,
    "spark.driver.host": LOOPBACK,
    "spark.sql.shuffle.partitions": str(os.cpu_count() or 2),
    "spark.sql.adaptive.enabled": "false",
    "spark.databricks.delta.snapshotPartitions": "1",
}


def jars(*, with_s3: bool) -> list[Path]:
    return [*sorted(jars_for("engine").glob("*.jar")), *(s3a.jars() if with_s3 else ()), log_stores.jar()]


def anywhere(project: Project) -> dict[str, str]:
    """On a cluster, Spark's defaults for shuffles and adaptive execution stay."""
    return {
        "spark.app.name": f"lakehouse {project.root.name}",
        "spark.driver.memory": project.settings.spark.memory,
        "spark.connect.grpc.binding.address": LOOPBACK,
        "spark.plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.catalogImplementation": "in-memory",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.sources.default": "delta",
        # Hadoop's usual local file system starts a process for each checksum file, and several for each rename.
        "spark.hadoop.fs.file.impl": "org.apache.hadoop.fs.RawLocalFileSystem",
        **(log_stores.DURABLE_FOLDERS if isinstance(project.storage, Path) else {}),
        "spark.delta.logStore.file.impl": log_stores.FOR_FOLDERS,
        # With a class loader for each session, every run would compile its generated code again.
        "spark.sql.artifact.isolation.enabled": "false",
        # Read for each value of each row, and its default is slow to work out.
        "spark.sql.types.framework.enabled": "false",
        # The JVM only interprets a larger method, so Spark had better split it.
        "spark.sql.codegen.hugeMethodLimit": "8000",
        "spark.sql.codegen.cache.maxEntries": "2000",
        # The UI keeps every plan as text.
        "spark.sql.ui.explainMode": "simple",
        "spark.sql.maxPlanStringLength": "20000",
        "spark.sql.ui.retainedExecutions": "100",
        "spark.ui.retainedJobs": "200",
        "spark.ui.retainedStages": "200",
        "spark.ui.showConsoleProgress": "false",
        # A batch's pinned rows are freed when the JVM collects their handle.
        "spark.cleaner.periodicGC.interval": "2min",
        "spark.redaction.regex": f"{SECRET_KEY.pattern}|truststore",
        # The UI shows each Connect request, Kafka's options among them.
        "spark.sql.redaction.string.regex": f'(?:{SECRET_KEY.pattern})[^"\\n]*"\\s+value: ".*',
        **(s3a.spark_settings(project.settings.s3) if project.settings.is_on_s3 else {}),
    }
