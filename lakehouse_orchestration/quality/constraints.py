"""Keeps silver's Delta constraints equal to the declaration, so that outside writers meet the rules too."""

from __future__ import annotations

import hashlib
import re
from dataclasses import dataclass

from lakehouse_orchestration.changes import schema
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.engine.session import brief, is_spark_error
from lakehouse_orchestration.layers.store import TableStore
from lakehouse_orchestration.project.quality import Rule
from lakehouse_orchestration.project.sql_names import mentioned
from lakehouse_orchestration.project.table import Table
from lakehouse_orchestration.quality.results import CheckResult, count_and_samples
from lakehouse_orchestration.quality.rules import fails

CHECK = "constraints"
_PROPERTY = "delta.constraints."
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


def reads_clock(rule: Rule) -> bool:
    return bool(mentioned(rule.sql, _CLOCKS))


def declared_constraints(table: Table) -> list[Constraint]:
    required = [name for name in table.columns if not table.is_nullable(name)]
    rules = [rule for rule in table.rules if rule.on_fail == "quarantine" and not reads_clock(rule)]
    return [
        *(Constraint(f"{name} not null", f"{sql.name(name)} IS NOT NULL", name) for name in required),
        *(Constraint(rule.name, rule.sql) for rule in rules),
    ]


def is_broken(table: Table) -> str:
    return sql.any_of(fails(constraint.condition) for constraint in declared_constraints(table))


def _stored(store: TableStore) -> list[str]:
    keys = store["silver"].log.properties
    return [key.removeprefix(_PROPERTY) for key in keys if key.startswith(_PROPERTY + _OWN)]


def pending(store: TableStore, table: Table) -> list[Constraint]:
    stored, required = _stored(store), store["silver"].log.required
    return [each for each in declared_constraints(table) if each.name not in stored and each.column not in required]


def drop_outdated(store: TableStore, table: Table, *, everything: bool = False) -> None:
    silver = store["silver"]
    wanted = [] if everything else [constraint.name for constraint in declared_constraints(table)]
    for name in _stored(store):
        if name not in wanted:
            silver.alter(store.engine.spark, f"DROP CONSTRAINT {name}")
    for column in silver.log.required:
        if column in table.columns and table.is_nullable(column):
            silver.alter(store.engine.spark, f"ALTER COLUMN {sql.name(column)} DROP NOT NULL")


def add_pending(store: TableStore, table: Table) -> CheckResult:
    """Add what the stored rows allow. Delta cannot make a column NOT NULL later, so that becomes a CHECK."""
    silver, problems, samples = store["silver"], [], []
    for constraint in pending(store, table):
        spark = store.engine.spark
        if silver.log.rows:
            names = map(sql.name, table.identity) if table.identity else [f"{schema.RECORD_LABEL} AS _record"]
            count, keys = count_and_samples(silver.read(spark).where(fails(constraint.condition)).selectExpr(*names))
            if count:
                problems.append(f"{constraint.label} is pending, since {count:,} stored rows break it")
                samples += [{"constraint": constraint.label} | key for key in keys]
                continue
        try:
            # Delta, unlike SQL, takes NULL for a violation.
            silver.alter(
                spark, f"ADD CONSTRAINT {constraint.name} CHECK (coalesce({sql.enclosed(constraint.condition)}, true))"
            )
        except Exception as error:
            if not is_spark_error(error) or "DELTA_" not in str(error):
                raise
            problems.append(f"Delta refuses {constraint.label} as a constraint: {brief(error)}")
    if not problems:
        return CheckResult(name=CHECK, passed=True, message=f"All {len(declared_constraints(table))} are on the table.")
    advice = (
        f"New records already meet the rule. Mend the rows at the source, "
        f"or run `lakehouse backfill {table.name} --full`."
    )
    return CheckResult(name=CHECK, passed=False, message=f"{'; '.join(problems)}. {advice}", samples=samples)
