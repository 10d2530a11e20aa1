"""Takes a table's lock, and readies its stored layers for a step under today's declaration."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator
from typing import TYPE_CHECKING

from lakehouse_orchestration.changes import schema
from lakehouse_orchestration.engine.locks import exclusive
from lakehouse_orchestration.engine.session import Engine
from lakehouse_orchestration.layers.store import TableStore
from lakehouse_orchestration.pipeline import arranging, compatibility, evolution, expressions, judging, learning
from lakehouse_orchestration.pipeline.judging import Batch
from lakehouse_orchestration.pipeline.rebuild import rebuild
from lakehouse_orchestration.pipeline.work import Work
from lakehouse_orchestration.project.errors import UsageError
from lakehouse_orchestration.project.table import Table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

log = logging.getLogger(__name__)


@contextlib.contextmanager
def locked(engine: Engine, name: str) -> Iterator[TableStore]:
    with engine.explaining(name), exclusive(engine, name):
        yield TableStore(engine, name)


@contextlib.contextmanager
def opened(engine: Engine, declared: Table, *, for_rebuild: bool = False) -> Iterator[Work]:
    with locked(engine, declared.name) as store:
        work = Work(store, declared)
        if not for_rebuild and (refused := refusal(work)):
            raise UsageError(refused)
        is_changed = work.declaration != work.progress.declaration
        if is_changed and expressions.written_sql(work.table):
            expressions.analyse(engine.spark, work.table)
        store.create_missing(work.table, rebuilding=for_rebuild)
        store.recover(rebuilding=for_rebuild)
        work.pin_scales()
        work.progress.run = engine.run
        store.write_as_declared(work.table)
        if is_changed and not for_rebuild:
            _adopt(work)
        if not for_rebuild:
            arranging.arrange(work)
        yield work


def refusal(work: Work) -> str | None:
    """Why the declaration cannot be applied to the stored rows, if it cannot."""
    progress = work.progress
    reasons = compatibility.needs_rebuild(progress.shape, work.shape) if progress.seen.published else []
    return f"tables/{work.store.name}.yaml: {'; '.join(reasons)}. {work.store.rebuild_advice}" if reasons else None


def _adopt(work: Work) -> None:
    store, progress = work.store, work.progress
    if progress.declaration is None:
        if store["silver"].log.columns != schema.row_columns(work.table):
            # The run that made the empty tables had another declaration, and committed nothing.
            store.remove("silver")
            store.create_missing(work.table)
        progress.shape, progress.declaration = work.shape, work.declaration
        evolution.enable_features(work)
    elif progress.seen.published:
        evolution.evolve(work)
    else:
        log.info("%s: no row was published yet, so the new declaration is applied from the start", store.name)
        rebuild(work)


def judge_and_learn(work: Work, records: DataFrame) -> Batch:
    batch = judging.judge_batch(work, records)
    if learning.learn(work, batch):
        evolution.evolve(work)
        return judging.judge_batch(work, records)
    return batch
