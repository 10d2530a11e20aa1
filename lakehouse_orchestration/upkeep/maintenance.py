"""Runs upkeep on a table, one kind of work at a time, so that ingest gets its turn in between."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence

from lakehouse_orchestration.config.plurals import counted
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.spark.frames import read_table
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.locks import is_locked
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.tables.audit_trail import audited
from lakehouse_orchestration.tables.store import TableStore
from lakehouse_orchestration.upkeep import backups, expiring, optimizing, thinning, vacuuming
from lakehouse_orchestration.upkeep.health import FileStats
from lakehouse_orchestration.upkeep.targets import Target, layers_of, tended, upkeep_lock, without_ingest
from lakehouse_orchestration.upkeep.tasks import Task
from lakehouse_orchestration.writers.choice import choice_for

log = logging.getLogger(__name__)

Planner = Callable[[Project, FileStats], Task | list[Task] | None]
OPTIMIZE: list[Planner] = [optimizing.purge, optimizing.compaction, optimizing.ordering, vacuuming.checkpoint]
_DROP_VERSIONS: list[Planner] = [thinning.restore_point_upkeep, vacuuming.vacuum, vacuuming.log_trim]
VACUUM: list[Planner] = [expiring.expiry, *_DROP_VERSIONS]
BACKUP: list[Planner] = [backups.backup]
EVERYTHING: list[Planner] = [expiring.expiry, *OPTIMIZE, *_DROP_VERSIONS, *BACKUP]


def _if_over_limits(planner: Planner) -> Planner:
    return lambda project, stats: planner(project, stats) if stats.is_over_limits else None


# A busy table cannot wait for the daily VACUUM. An older backup would name files that are about to go.
WITHIN_LIMITS = list(map(_if_over_limits, [*BACKUP, *_DROP_VERSIONS]))


def _tasks(planner: Planner, project: Project, stats: FileStats) -> list[Task]:
    found = planner(project, stats)
    return found if isinstance(found, list) else [found] if found else []


def plan(project: Project, target: Target, planners: Sequence[Planner] = EVERYTHING) -> list[Task]:
    """What there is to do as the table stands. Needs no JVM."""
    stats = FileStats(project, target)
    return [task for planner in planners for task in _tasks(planner, project, stats)]


def maintain(engine: Engine, target: Target, planners: Sequence[Planner] = EVERYTHING) -> Iterator[Task]:
    """Yields each task once it is done."""
    project, stats = engine.project, None
    with tended(engine, target.table):
        for planner in planners:
            stats = stats or FileStats(project, target)
            tasks = _tasks(planner, project, stats)
            if due := [task for task in tasks if task.run]:
                if all(task.runs_beside_ingest for task in due):
                    _run(engine, target, tasks)
                else:
                    tasks = _run_without_ingest(engine, target, planner, due)
                stats = None
            yield from tasks


def _run_without_ingest(engine: Engine, target: Target, planner: Planner, due: list[Task]) -> list[Task]:
    if any(task.needs_spark for task in due):
        # Ingest would wait for the engine's start too.
        with engine.explaining(target.name):
            read_table(engine.spark, target.path).limit(1).count()
    with without_ingest(engine, target):
        # Planned again, since a writer may have had the lock.
        planned = _tasks(planner, engine.project, FileStats(engine.project, target))
        # Those would wait for the lock that is held here.
        tasks = [task for task in planned if not task.runs_beside_ingest]
        _run(engine, target, tasks)
    return tasks


def _run(engine: Engine, target: Target, tasks: list[Task]) -> None:
    for task in tasks:
        if task.run:
            log.debug("%s", task)
            # A backup writes no table.
            record = audited(engine, task.action, target.name, counted(task.files, "file"))
            with engine.explaining(target.name), contextlib.nullcontext() if task.action == backups.ACTION else record:
                task.run(engine)


def beside_stream(engine: Engine, table: Table) -> None:
    """What cannot wait for a schedule, since a stream may run with no daemon. It does not wait for other upkeep."""
    # The in-process writer merges small files as it goes.
    is_on_spark = choice_for(TableStore(engine, table.name), table).engine == "spark"
    for target in layers_of(engine.project, table):
        if not is_locked(engine.project, upkeep_lock(table)):
            for task in maintain(engine, target, [optimizing.compaction] * is_on_spark + WITHIN_LIMITS):
                log.info("%s", task)
