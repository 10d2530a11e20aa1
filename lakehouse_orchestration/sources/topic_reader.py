"""Reads exact offset ranges through Spark."""

from __future__ import annotations

import json
from collections import defaultdict
from typing import TYPE_CHECKING

from lakehouse_orchestration.project.loading import Project
from lakehouse_orchestration.sources.kafka import Ranges
from lakehouse_orchestration.sources.kafka_settings import spark_options

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


def read_ranges(spark: SparkSession, project: Project, ranges: Ranges) -> DataFrame:
    starts: dict[str, dict[int, int]] = defaultdict(dict)
    ends: dict[str, dict[int, int]] = defaultdict(dict)
    for (topic, partition), (start, end) in ranges.items():
        starts[topic][partition], ends[topic][partition] = start, end
    options = {
        # `subscribe` would fail when a partition is added during the read.
        "assign": json.dumps({topic: list(partitions) for topic, partitions in starts.items()}),
        "startingOffsets": json.dumps(starts),
        "endingOffsets": json.dumps(ends),
        "includeHeaders": "true",
        "failOnDataLoss": "true",
        # The next batch's first fetch waits behind the last one's, which idles at the end of the log.
        "kafka.fetch.max.wait.ms": "20",
        "kafka.max.poll.records": "10000",
        "kafka.max.partition.fetch.bytes": str(4 << 20),
        "kafka.receive.buffer.bytes": "-1",
    }
    return spark.read.format("kafka").options(**options | spark_options(project)).load().drop("timestampType")
