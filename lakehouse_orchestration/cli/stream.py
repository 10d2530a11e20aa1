from __future__ import annotations

import logging
import signal
import threading
from typing import TYPE_CHECKING

import typer

from lakehouse_orchestration.cli.context import Tables, project_of
from lakehouse_orchestration.config.errors import UsageError

if TYPE_CHECKING:
    from lakehouse_orchestration.ingest.sync import Synced
    from lakehouse_orchestration.spark.session import Engine

log = logging.getLogger(__name__)


def stream(context: typer.Context, tables: Tables = None) -> None:
    """Keep bronze, silver, windows, online features and published topics up to date, until SIGTERM or Ctrl-C.

    Example: lakehouse stream orders payments
    """
    project = project_of(context)
    names = [table.name for table in project.select(tables)]
    if not names and not project.settings.mirrors:
        raise UsageError(f"{project.root / 'tables'} has no table file. Draft one with `lakehouse add TOPIC`.")
    stopping = threading.Event()

    def stop(number: int, _: object) -> None:
        stopping.set()
        # A second signal ends it at once, which is as safe.
        signal.signal(number, signal.SIG_DFL)

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)
    from lakehouse_orchestration.cli.stream_upkeep import keep_up
    from lakehouse_orchestration.cli.stream_workers import follow
    from lakehouse_orchestration.gold.following import follow_windows
    from lakehouse_orchestration.gold.outputs import OutputFollower
    from lakehouse_orchestration.operations.mirrors.tending import keep_tending
    from lakehouse_orchestration.orchestration.stream_reports import StreamReporter

    reporter = StreamReporter()
    windows = threading.Thread(
        target=follow_windows, args=(project, tables, stopping, reporter.add_windows, reporter.windows_failed)
    )
    outputs = [OutputFollower(project, tables, kind, reporter.add_output) for kind in ("features", "published")]

    def report(engine: Engine, name: str, synced: Synced) -> None:
        reporter.add(engine, name, synced)
        table = engine.project.tables.get(name)
        for each in outputs if table and (table.features or table.publish) else ():
            each.silver_changed()

    for thread in (reporter, windows, *outputs):
        thread.start()
    # A daemon, so that a database which does not answer cannot keep the stream from ending.
    threading.Thread(target=keep_tending, args=(project, stopping), daemon=True).start()
    # So is this, since upkeep may be killed at any point, and its first round on an old table can take long.
    threading.Thread(target=keep_up, args=(project, names if tables else None, stopping), daemon=True).start()
    log.info("Following %s", ", ".join(names) or "the mirrors, which have no table yet")
    try:
        follow(project, names if tables else None, stopping, report)
    finally:
        stopping.set()
        windows.join()
        for each in outputs:
            each.close()
        reporter.close()
