"""From all the changes of some keys to their published versions. A pure function of its input."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from lakehouse_orchestration.changes import inherit, keyed, schema, wipes
from lakehouse_orchestration.changes.transform import Transformer
from lakehouse_orchestration.project.table import Table

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

WITHHELD = "withheld"


def takes_part(table: Table) -> str:
    """A held change of a database row is not published, but later placeholders stand for its values."""
    is_applied = f"{schema.IS_UPSERT} OR {schema.IS_DELETE}"
    if not (table.is_debezium and table.key):
        return f"({is_applied})"
    return f"({is_applied} OR {lends_values()})"


def lends_values() -> str:
    return f"(_op IN ('{schema.HELD}', '{schema.DROPPED}') AND _has_key AND _emitted IS NOT NULL)"


@dataclass(frozen=True)
class Folder:
    """The flags say which of the rare things the table has seen; each costs a step."""

    table: Table
    transform: Transformer
    breaks_constraints: str
    has_incomplete: bool
    has_moves: bool
    has_floating: bool

    def complete(self, changes: DataFrame, wiped_by: DataFrame | None) -> DataFrame:
        """Place and add what takes a key's whole past to know."""
        if self.has_floating:
            changes = wipes.anchor_floating(changes, self.table)
        if wiped_by is not None:
            changes = wipes.with_wipes(changes, wiped_by, self.table)
        return inherit.follow_moves(changes, self.table) if self.has_moves else changes

    def versions(self, changes: DataFrame, stored: DataFrame | None = None) -> DataFrame:
        """Upserts and deletes, after the `stored` row that they follow, if any.

        A version that breaks a constraint only once its missing values are filled in is WITHHELD.
        """
        changes = changes.selectExpr("*", f"CAST(NULL AS {schema.position_type(self.table)}) AS _opened_by")
        if not self.has_incomplete:
            rows = self.transform(changes.where(f"{schema.IS_UPSERT} OR {schema.IS_DELETE}"))
            return rows if stored is None else rows.unionByName(stored)
        assert stored is None or not self.transform.is_set, "a stored row's values are already transformed"
        marked = changes.selectExpr("*", "_missing IS NOT NULL AS _is_unchecked")
        if stored is not None:
            marked = marked.unionByName(stored.selectExpr("*", "false AS _is_unchecked"))
        filled = inherit.inherit(marked, self.table).where(f"{schema.IS_UPSERT} OR {schema.IS_DELETE}")
        outcome = f"if(_is_unchecked AND {self.breaks_constraints}, '{WITHHELD}', _op)"
        return keyed.replaced(self.transform(filled), {"_op": outcome}).drop("_is_unchecked")
