"""The checks that a declaration gives a table: descriptions by name."""

from __future__ import annotations

import json

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.quality import constraints, rules, status_checks, table_checks

VERIFY = {"verify": "Bronze equals the source, every record is accounted for, and silver equals a rebuild."}
COMPARE = {"compare": "Silver equals the table in the live database."}


def of_a_sync(table: Table) -> dict[str, str]:
    return {
        **{rules.check_name(rule): rule.description or f"{rule.sql} (else {rule.on_fail})" for rule in table.rules},
        **{str(each.name): f"{each.type} {json.dumps(each.arguments, default=str)}" for each in table.expectations},
        **{name: check.description for name, check in status_checks.CHECKS.of(table).items()},
        constraints.CHECK: "Required columns and quarantining rules are Delta constraints on the table.",
    }


def scheduled(table: Table) -> dict[str, str]:
    return table_checks.declared_checks(table) | {"freshness": "No unapplied record is older than checks.max_lag."}


def all_checks(table: Table) -> dict[str, str]:
    return of_a_sync(table) | scheduled(table) | VERIFY
