"""What every step on a table needs: its stored layers, and the declaration in force."""

from __future__ import annotations

from functools import cached_property, partial, reduce
from operator import or_
from typing import Generic, TypeVar

import numpy as np
import pyarrow as pa

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core.comparison import Mask
from lakehouse_orchestration.core.fold import RowLogic
from lakehouse_orchestration.ingest.transform import Transformer
from lakehouse_orchestration.quality.constraints import breaks_any
from lakehouse_orchestration.quality.rules import fails
from lakehouse_orchestration.sources.registry import Registry
from lakehouse_orchestration.tables.declaration import fingerprint, in_force, shape_of
from lakehouse_orchestration.tables.progress import SilverProgress
from lakehouse_orchestration.tables.store import TableStore
from lakehouse_orchestration.writers.store import WritableStore

Store = TypeVar("Store", bound=TableStore, covariant=True)


class TableContext(Generic[Store]):
    def __init__(self, store: Store, declared: Table) -> None:
        self.store = store
        self.declared = declared
        self.project = store.engine.project
        self.scales = dict(store.landed.source_scales)
        self.reload()

    def reload(self) -> None:
        """Take in the columns and defaults that `progress` has gained."""
        self.table = in_force(self.declared, self.progress, self.scales)
        self.transform = Transformer(self.store.engine, self.table)
        self.transform_labels = self.transform.labels(self.progress)
        self.shape = shape_of(self.table, next(iter(self.transform_labels.values()), None))
        self.declaration = fingerprint(self.shape)

    @property
    def progress(self) -> SilverProgress:
        return self.store.progress

    @cached_property
    def registry(self) -> Registry | None:
        return Registry(self.project) if self.table.source.uses_registry else None

    @property
    def row_logic(self) -> RowLogic:
        return RowLogic(self.transform, partial(breaks_any, self.store.engine, self.table), self._is_dropped)

    @property
    def drop_rules(self) -> list[str]:
        return [rule.sql for rule in self.table.rules if rule.on_fail == "drop"]

    def _is_dropped(self, rows: pa.Table) -> Mask:
        failures = (fails(self.store.engine, self.table, condition, rows) for condition in self.drop_rules)
        return reduce(or_, failures, np.zeros(len(rows), bool))

    @property
    def has_new_drop_rules(self) -> bool:
        """Nothing records that a filled-in row was dropped, so silver has to be folded again by other rules."""
        return self.progress.seen.incomplete and self.progress.drop_rules != self.drop_rules

    @property
    def gate(self) -> str:
        """Changes with anything that could let a blocked range through."""
        landed = self.store.landed
        expectations = [each.model_dump() for each in self.table.expectations]
        rulings = map(len, (landed.skips, landed.releases, landed.accepted_schemas))
        return fingerprint([self.declaration, expectations, *rulings, self.table.schema_changes])

    @property
    def is_blocked(self) -> bool:
        return self.progress.blocked is not None and self.progress.blocked.declaration == self.gate


ReadContext = TableContext[TableStore]
# With the table's lock held.
WriteContext = TableContext[WritableStore]
