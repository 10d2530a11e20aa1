"""Runs the checks that read whole tables, and so are not part of each sync."""

from __future__ import annotations

import datetime

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.ingest.open_table import open_for_read, open_for_write
from lakehouse_orchestration.operations.backlog import backlog_now, freshness
from lakehouse_orchestration.quality import constraints, expectations, table_checks
from lakehouse_orchestration.quality.results import CheckResult, keep_results, latest_results
from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.long_reads import long_read
from lakehouse_orchestration.tables.store import TableStore


def check_table(engine: Engine, declared: Table, *, may_write: bool = True) -> list[CheckResult]:
    """Empty for a table that has not been synced. A check that passed on these very rows is not run again."""
    project, kafka = engine.project, Kafka(engine.project)
    if not TableStore(engine, declared.name).has("silver"):
        return []
    if may_write:
        with open_for_write(engine, declared) as writing:
            results = [constraints.add_pending(writing.store, writing.table)]
            writing.store.pin()
    else:
        results = []
    context = writing if may_write else open_for_read(engine, declared)
    store, table = context.store, context.table
    earlier = latest_results(store)
    with long_read(project), engine.explaining(table.name):
        for name, check in table_checks.CHECKS.of(table).items():
            is_known = name in earlier and earlier[name].passed and earlier[name].version == store["silver"].log.version
            results.append(earlier[name] if is_known else check.run(store, table))
        for column, (parent, _) in table.references.items():
            behind = backlog_now(TableStore(engine, parent), project.table(parent), kafka)
            results.append(
                table_checks.references(store, table, column, behind.oldest or datetime.datetime.now(datetime.UTC))
            )
    results.append(freshness(table, backlog_now(TableStore(engine, table.name), table, kafka)))
    keep_results(store, results)
    return results


def check_before_gold(engine: Engine, declared: Table) -> TableStore:
    """Returns the table as it was checked. A run may have been killed between its MERGE and its blocking checks."""
    is_guarded = any(each.scope == "table" and each.on_fail == "block" for each in declared.expectations)
    if not (is_guarded and TableStore(engine, declared.name).has("silver")):
        return TableStore(Engine(engine.project), declared.name)
    with open_for_write(engine, declared) as context:
        keep_results(context.store, expectations.on_table(context.store, context.table))
        context.store.pin()
    return context.store
