"""Daily partitions, and the asset that shows a table's days and redoes them."""

import datetime
from collections.abc import Iterable, Iterator

import dagster as dg

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.orchestration import naming
from lakehouse_orchestration.orchestration.outcome import Span
from lakehouse_orchestration.storage.project import Project

Day = datetime.date


def _today() -> Day:
    return datetime.datetime.now(datetime.UTC).date()


def _first_day(project: Project) -> Day:
    return project.settings.first_day or Day(2025, 1, 1)


def daily(project: Project) -> dg.DailyPartitionsDefinition:
    return dg.DailyPartitionsDefinition(start_date=str(_first_day(project)), end_offset=1)


def days_key(project: Project, table: Table) -> dg.AssetKey:
    """An asset of its own, so that bronze and silver can be synced without choosing a day."""
    return naming.key(project, "days", table.name)


def between(first: Day, last: Day) -> list[Day]:
    return [first + datetime.timedelta(days=number) for number in range((last - first).days + 1)]


def chosen_days(context: dg.AssetExecutionContext) -> list[Day]:
    if not (context.has_partition_key or context.has_partition_key_range):
        return []
    return between(*map(Day.fromisoformat, context.partition_key_range))


def built(project: Project, key: dg.AssetKey, days: Iterable[Day | None]) -> Iterator[dg.AssetMaterialization]:
    """For work that no partitioned run did."""
    for day in sorted(filter(None, days)):
        if _first_day(project) <= day <= _today():
            yield dg.AssetMaterialization(key, partition=str(day))


def applied(project: Project, table: Table, spans: Iterable[Span]) -> Iterator[dg.AssetMaterialization]:
    """The days that a sync's batches reach over."""
    first, last = _first_day(project), _today()
    reached = {day for oldest, newest in spans for day in between(max(first, oldest), min(last, newest))}
    return built(project, days_key(project, table), reached)
