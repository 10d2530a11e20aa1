"""A project's online features and publications, and the threads of a stream that keep them current."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterable

from pydantic import ValidationError

from lakehouse_orchestration.config.errors import LakehouseError, UsageError
from lakehouse_orchestration.config.serving import Publish
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.gold.models import Gold
from lakehouse_orchestration.serving.online import OnlineFeatures
from lakehouse_orchestration.serving.output import Output
from lakehouse_orchestration.serving.publisher import Publisher
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.project import Project
from lakehouse_orchestration.storage.watching import ProjectWatcher

log = logging.getLogger(__name__)

_IDLE_SECONDS, _RETRY_SECONDS = 1.0, 3.0


def of_tables(engine: Engine, tables: Iterable[Table]) -> list[Output]:
    found: list[Output] = []
    for table in tables:
        found += [OnlineFeatures(engine, table, name) for name in table.features]
        found += [Publisher(engine, f"silver.{table.name}", table, table.publish)] if table.publish else []
    return found


def published_models(gold: Gold) -> dict[str, Publish]:
    """By the name of the model's table. A model says so in its `meta`."""
    found: dict[str, Publish] = {}
    for model in gold.models:
        given = gold.manifest["nodes"][model.unique_id]["config"].get("meta", {}).get("publish")
        try:
            found |= {model.table_name: Publish.model_validate(given)} if given else {}
        except ValidationError as error:
            first = error.errors()[0]
            raise UsageError(
                f"gold.{model.name}: meta.publish.{'.'.join(map(str, first['loc']))}: {first['msg']}"
            ) from None
        if given and not (found[model.table_name].key and model.is_stored):
            raise UsageError(
                f"gold.{model.name}: meta.publish needs a 'key', and the model must be a table, not a view."
            )
    return found


def of_models(engine: Engine) -> list[Output]:
    """A mistake in the dbt project is reported where gold is built."""
    with contextlib.suppress(UsageError):
        models = published_models(Gold(engine.project)) if engine.project.has_models else {}
        return [Publisher(engine, f"gold.{name}", None, publish) for name, publish in models.items()]
    return []


def all_outputs(engine: Engine) -> list[Output]:
    return of_tables(engine, engine.project.tables.values()) + of_models(engine)


class OutputFollower(threading.Thread):
    """Keeps the outputs of one kind current, apart from ingest, so that their outage cannot hold it up."""

    def __init__(
        self,
        project: Project,
        names: list[str] | None,
        kind: str,
        report: Callable[[Output, dict[str, int] | None], None],
    ) -> None:
        super().__init__(daemon=True)
        self._project, self._names, self._kind, self._report = project, names, kind, report
        self._wake, self._is_closing = threading.Event(), False
        self._problems: dict[str, tuple[float, str]] = {}

    def silver_changed(self) -> None:
        self._wake.set()

    def close(self) -> None:
        """After one more round, for the stream's last batches."""
        self._is_closing = True
        self._wake.set()
        self.join(30)

    def run(self) -> None:
        watcher, project, outputs, is_last = ProjectWatcher(self._project), None, list[Output](), False
        while not is_last:
            self._wake.clear()
            is_last = self._is_closing
            # The stream itself says which file is wrong.
            with contextlib.suppress(LakehouseError):
                if (current := watcher.recent()) is not project:
                    for each in outputs:
                        each.close()
                    project, tables = (
                        current,
                        (t for t in current.tables.values() if t.name in (self._names or [t.name])),
                    )
                    outputs = [each for each in of_tables(Engine(current), tables) if each.kind == self._kind]
            for each in outputs:
                self._update(each)
            self._wake.wait(0 if is_last else _IDLE_SECONDS)

    def _update(self, output: Output) -> None:
        failed_at, told = self._problems.get(output.label, (-_RETRY_SECONDS, ""))
        if time.monotonic() - failed_at < _RETRY_SECONDS:
            return
        try:
            if told or output.is_due():
                self._report(output, output.update())
            elif isinstance(output, OnlineFeatures):
                # So that its answers say that an idle table is current.
                output.update()
            self._problems.pop(output.label, None)
        except Exception as error:  # One output's failure leaves the others running.
            problem = output.engine.project.redact(str(error))
            if problem != told:
                log.error("%s", problem)
            self._problems[output.label] = time.monotonic(), problem
            self._report(output, None)
