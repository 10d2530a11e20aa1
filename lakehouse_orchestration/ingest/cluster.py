"""Whether some work goes to the cluster, and what happens when the cluster cannot do it."""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Iterator

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.spark.executors import Executors, TasksFailed
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.writers.choice import cluster_can_take

log = logging.getLogger(__name__)
# The most that one Spark job gets, so that a long backlog is committed as it goes.
TASKS_A_JOB = 256
_RETRY_SECONDS = 600


def executors_for(engine: Engine, table: Table, records: int) -> Executors | None:
    has_failed = time.monotonic() < engine.tasks_not_before
    if has_failed or not cluster_can_take(engine.project, table, records):
        return None
    return Executors(engine, ["schema_registry"] if table.source.uses_registry else [])


@contextlib.contextmanager
def or_in_process(engine: Engine, name: str) -> Iterator[None]:
    """If the tasks inside fail, the code after the block does their work."""
    try:
        yield
    except TasksFailed as cause:
        log.warning("%s: going on in this process, since the cluster could not do the work: %s", name, cause)
        engine.tasks_not_before = time.monotonic() + _RETRY_SECONDS
