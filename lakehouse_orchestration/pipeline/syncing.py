"""The two halves of a sync, as the Dagster assets and the stream call them."""

from __future__ import annotations

from collections.abc import Callable

from lakehouse_orchestration.engine.session import Engine
from lakehouse_orchestration.pipeline.file_landing import land_files
from lakehouse_orchestration.pipeline.landing import Landed, land_topics
from lakehouse_orchestration.project.table import Table
from lakehouse_orchestration.sources.kafka import Kafka


def land(
    engine: Engine, table: Table, landed: Landed, *, kafka: Kafka | None = None, settle_seconds: int = 0, stop: Callable[[], bool] = bool
) -> None:
    if table.source.files:
        land_files(engine, table, landed, settle_seconds)
    else:
        land_topics(engine, table, kafka or Kafka(engine.project), landed, stop)
