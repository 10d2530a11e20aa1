"""Keeps silver's Delta constraints equal to the declaration, so that outside writers meet the rules too."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass
from functools import reduce
from operator import or_

import numpy as np
import pyarrow as pa

from lakehouse_orchestration.config.quality import Rule
from lakehouse_orchestration.config.sql_names import mentioned
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core.comparison import Mask, is_set
from lakehouse_orchestration.quality.results import CheckResult
from lakehouse_orchestration.quality.rules import fails
from lakehouse_orchestration.quality.samples import count_and_samples, labelled
from lakehouse_orchestration.spark import sql
from lakehouse_orchestration.spark.session import Engine, brief, is_spark_error
from lakehouse_orchestration.storage.delta_protocol import CONSTRAINT
from lakehouse_orchestration.tables.store import TableStore
from lakehouse_orchestration.writers.choice import outside_subset
from lakehouse_orchestration.writers.store import WritableStore

CHECK = "constraints"
_OWN = "lakehouse_"
# A row that passes today could fail the MERGE that copies it tomorrow.
_CLOCKS = ("now", "current_timestamp", "current_date", "curdate", "localtimestamp", "unix_timestamp", "getdate")


@dataclass(frozen=True)
class Constraint:
    label: str
    condition: str
    column: str | None = None

    @property
    def name(self) -> str:
        """Delta respells a condition, so the name tells whether it has changed."""
        digest = hashlib.sha256(self.condition.encode()).hexdigest()[:6]
        return f"{_OWN}{re.sub(r'[^a-z0-9]+', '_', self.label.lower())}_{digest}"

    def is_broken(self, engine: Engine, table: Table, rows: pa.Table) -> Mask:
        return ~is_set(rows[self.column]) if self.column else fails(engine, table, self.condition, rows)


def reads_clock(rule: Rule) -> bool:
    return bool(mentioned(rule.sql, _CLOCKS))


def declared_constraints(table: Table) -> list[Constraint]:
    required = [name for name in table.columns if not table.is_nullable(name)]
    rules = [rule for rule in table.rules if rule.on_fail == "quarantine" and not reads_clock(rule)]
    return [
        *(Constraint(f"{name} not null", f"{sql.name(name)} IS NOT NULL", name) for name in required),
        *(Constraint(rule.name, rule.sql) for rule in rules),
    ]


def breaks_any(engine: Engine, table: Table, rows: pa.Table) -> Mask:
    broken = (constraint.is_broken(engine, table, rows) for constraint in declared_constraints(table))
    return reduce(or_, broken, np.zeros(len(rows), bool))


def _stored(store: TableStore) -> list[str]:
    keys = store["silver"].log.properties
    return [key.removeprefix(CONSTRAINT) for key in keys if key.startswith(CONSTRAINT + _OWN)]


def pending(store: TableStore, table: Table) -> list[Constraint]:
    stored, required = _stored(store), store["silver"].log.schema.required
    return [each for each in declared_constraints(table) if each.name not in stored and each.column not in required]


def drop_outdated(store: WritableStore, table: Table, *, everything: bool = False) -> None:
    wanted = [] if everything else [constraint.name for constraint in declared_constraints(table)]
    for name in _stored(store):
        if name not in wanted:
            store.writer("silver").drop_constraint(name)
    for column in store["silver"].log.schema.required:
        if column in table.columns and table.is_nullable(column):
            store.writer("silver").allow_null(column)


def add_pending(store: WritableStore, table: Table) -> CheckResult:
    """Add what the stored rows allow. Delta cannot make a column NOT NULL later, so that becomes a CHECK."""
    silver, problems, samples = store["silver"], [], []
    for constraint in pending(store, table):
        names = list(dict.fromkeys([*table.identity, *mentioned(constraint.condition, table.columns), "_position"]))
        broken = (rows.filter(constraint.is_broken(store.engine, table, rows)) for rows in silver.scan(names))
        shown = (rows.select(table.identity) if table.identity else labelled(rows, []) for rows in broken)
        count, keys = count_and_samples(shown)
        if count:
            problems.append(f"{constraint.label} is pending, since {count:,} stored rows break it")
            samples += [{"constraint": constraint.label} | key for key in keys]
            continue
        # Delta, unlike SQL, takes NULL for a violation.
        condition = f"coalesce({sql.enclosed(constraint.condition)}, true)"
        try:
            writer = (
                store.on_spark("silver") if outside_subset(condition, silver.log.columns) else store.writer("silver")
            )
            writer.add_constraint(constraint.name, condition)
        except Exception as error:
            if not is_spark_error(error) or "DELTA_" not in str(error):
                raise
            problems.append(f"Delta refuses {constraint.label} as a constraint: {brief(error)}")
    if not problems:
        return CheckResult(name=CHECK, passed=True, message=f"All {len(declared_constraints(table))} are on the table.")
    advice = (
        "New records already meet the rule. Fix the old rows at the source, or run `lakehouse backfill "
        f"{table.name} --full`."
    )
    return CheckResult(name=CHECK, passed=False, message=f"{'; '.join(problems)}. {advice}", samples=samples)
