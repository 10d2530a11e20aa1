"""Works out which days or keys of an incremental model have changed. Whenever it cannot tell, all of them have."""

from __future__ import annotations

import datetime
import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import TYPE_CHECKING, Any

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.types import DataType
from lakehouse_orchestration.gold.models import Gold, Model
from lakehouse_orchestration.gold.readings import Reading, Readings, Seen
from lakehouse_orchestration.spark import sql
from lakehouse_orchestration.spark.session import Engine, brief, is_spark_error
from lakehouse_orchestration.storage.delta_log import DeltaLog, is_table
from lakehouse_orchestration.storage.delta_protocol import CHANGE_FEED
from lakehouse_orchestration.storage.log_files import LogFiles
from lakehouse_orchestration.tables.store import TableStore
from lakehouse_orchestration.writers.store import locked

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

log = logging.getLogger(__name__)

Day = datetime.date
_MAX_RUNS_OF_DAYS, _MAX_LISTED_KEYS = 200, 1000


class _Unknown(Exception):
    """The reason why a model is built whole."""


@dataclass
class Plan:
    """`reading` is recorded once the model is built. With no `steps` it is built whole."""

    reading: Reading
    steps: dict[str, Any] | None = None
    days: list[Day | None] = field(default_factory=list)


def plans(engine: Engine, gold: Gold, models: Iterable[Model], forced_days: Sequence[Day] = ()) -> dict[Model, Plan]:
    """Call it with the gold lock held, and before dbt reads anything."""
    readings, logs, found = Readings(gold.project), dict[str, DeltaLog](), {}
    readings.forget(readings.all().keys() - {model.name for model in gold.models if model.increment})
    incremental = [model for model in models if model.increment]
    _turn_feeds_on(engine, {name for model in incremental if model.increment for name in model.increment.changes})
    for model in incremental:
        for name, path in gold.sources_of(model).items():
            logs[name] = logs.get(name) or DeltaLog(path, gold.pins([model]).get(name))
        seen = {name: Seen.of(logs[name]) for name in gold.sources_of(model)}
        plan = found[model] = Plan(Reading(logic=gold.logic_of(model), tables=seen))
        try:
            _narrow(plan, engine, gold, model, readings.of(model.name), logs, forced_days)
        except _Unknown as reason:
            log.info("gold.%s: building it whole, since %s", model.table_name, reason)
            # A run that is killed may leave rows that follow from other logic.
            readings.forget([model.name])
    return found


def _turn_feeds_on(engine: Engine, names: set[str]) -> None:
    for table in engine.project.tables.values():
        for layer, name in (("silver", table.name), ("history", f"{table.name}_history")):
            store = TableStore(engine, table.name)
            is_wanted = name in names and table.change_feed is None and store.has(layer)
            if is_wanted and CHANGE_FEED not in store[layer].log.properties:
                with locked(engine, table.name) as store:
                    store.writer(layer).set_properties({CHANGE_FEED: "true"})


def _narrow(
    plan: Plan,
    engine: Engine,
    gold: Gold,
    model: Model,
    last: Reading | None,
    logs: dict[str, DeltaLog],
    forced_days: Sequence[Day],
) -> None:
    assert model.increment
    path, column = gold.path_of(model), model.increment.column
    if last is None or not is_table(path):
        raise _Unknown("this is its first build, or an erasure, a repair or `lakehouse dbt` has reset it")
    if last.logic != plan.reading.logic:
        raise _Unknown("its code has changed")
    columns = DeltaLog(path).columns
    kind = next((kind for name, kind in columns.items() if name.lower() == column.lower()), None)
    if kind is None or (model.increment.by == "day" and kind.name != "date"):
        needed = "a date column" if model.increment.by == "day" else "a column"
        raise UsageError(
            f"gold.{model.name}: incremental_by_{model.increment.by} needs {needed}, and {column} is not one. "
            "Change the macro's first argument."
        )
    parts = [
        _changed(engine, model, name, logs[name], last.tables.get(name)).selectExpr(f"CAST(_changed AS {kind})")
        for name, now in plan.reading.tables.items()
        if not now.has_the_rows_of(last.tables.get(name), logs[name])
    ]
    plan.steps, names = {}, list(map(sql.name, columns))
    changed = _pinned(parts) if parts else None
    if model.increment.by == "day":
        plan.days = list({*forced_days, *(row[0] for row in changed.collect())} if changed else forced_days)
        plan.steps = {"days": among_days(column, plan.days), "columns": names} if plan.days else {}
    elif changed and (counts := changed.selectExpr("count(*)", "count(_changed)").collect()[0])[0]:
        view = sql.name(f"lakehouse_changed_{model.name}")
        changed.createOrReplaceTempView(view)
        plan.steps = {"view": view, "column": sql.name(column), "columns": names}
        if counts[0] == counts[1] <= _MAX_LISTED_KEYS and not kind.children:
            plan.steps["listed"] = _listed_keys(engine, view, kind, counts[0])


def _listed_keys(engine: Engine, view: str, kind: DataType, count: int) -> str:
    """The view's keys as constants, by which Delta skips files as it cannot by a join.

    They are in a variable of the view's name, since dbt logs its SQL and a key may identify a person.
    """
    engine.spark.sql(f"DECLARE OR REPLACE VARIABLE {view} array<{kind}>")
    engine.spark.sql(f"SET VARIABLE {view} = (SELECT collect_list(_changed) FROM {view})")
    return ", ".join(f"session.{view}[{index}]" for index in range(count))


def _changed(engine: Engine, model: Model, name: str, stored: DeltaLog, last: Seen | None) -> DataFrame:
    from pyspark.errors import AnalysisException

    assert model.increment
    mapping = model.increment.changes.get(name.removeprefix("silver."))
    if mapping is None:
        raise _Unknown(f"{name} has changed, and the model's incremental macro does not name it")
    if last is None or (last.id, last.columns) != (stored.id, Seen.of(stored).columns) or last.version > stored.version:
        raise _Unknown(f"the columns of {name} have changed, or it was created again")
    if stored.newest().properties.get(CHANGE_FEED) != "true":
        raise _Unknown(f"{name} has no change feed")
    if LogFiles(stored.path).oldest > last.version + 1:
        raise _Unknown(f"an erasure or a repair has removed versions of {name} that it had not read yet")
    feed = {"readChangeFeed": "true", "startingVersion": str(last.version + 1), "endingVersion": str(stored.version)}
    try:
        engine.spark.read.format("delta").options(**feed).load(str(stored.path)).createOrReplaceTempView("changes")
    except Exception as error:
        raise _lost(error) from None
    is_query = re.match(r"(?i)\s*(select|with)\b", mapping)
    try:
        # Pinned at once, since the next table's changes take the same name.
        rows = engine.spark.sql(mapping if is_query else f"SELECT {sql.enclosed(mapping)} FROM changes")
        return rows.toDF("_changed").distinct().localCheckpoint()
    except Exception as error:
        if isinstance(error, AnalysisException) and "DELTA_" not in str(error):
            raise UsageError(
                f"gold.{model.name}: the expression that its incremental macro gives for {name} failed: "
                f"{brief(error).splitlines()[0]}"
            ) from None
        raise _lost(error) from None
    finally:
        engine.spark.catalog.dropTempView("changes")


def _lost(error: Exception) -> Exception:
    is_lost = is_spark_error(error) and re.search(r"DELTA_|FILE_NOT_EXIST|FileNotFound", str(error))
    return _Unknown(f"the changes can no longer be read: {brief(error).splitlines()[0][:200]}") if is_lost else error


def _pinned(parts: list[DataFrame]) -> DataFrame:
    rows = reduce(lambda one, other: one.union(other), parts).toDF("_changed")
    return rows if len(parts) == 1 else rows.distinct().localCheckpoint()


def among_days(column: str, days: Sequence[Day | None]) -> str:
    """As ranges, which Spark can turn into ranges of the timestamp behind the day, and so skip files by."""
    runs: list[list[Day]] = []
    for day in sorted(filter(None, days)):
        if runs and (day - runs[-1][1]).days == 1:
            runs[-1][1] = day
        else:
            runs.append([day, day])
    if len(runs) > _MAX_RUNS_OF_DAYS:
        runs = [[runs[0][0], runs[-1][1]]]
    name = sql.name(column)
    tests = [f"{name} >= {sql.literal(first)} AND {name} <= {sql.literal(last)}" for first, last in runs]
    return sql.any_of([*tests, f"{name} IS NULL" if None in days else "false"])
