"""Keeps the quarantine in step with the changes whose row breaks a constraint once its missing values are filled in."""

from __future__ import annotations

from functools import cached_property

import pyarrow as pa

from lakehouse_orchestration.core import fold
from lakehouse_orchestration.core.columns import RECORD_ID, UPSERT, has_op, record_ids
from lakehouse_orchestration.core.keys import Keys
from lakehouse_orchestration.ingest.context import WriteContext
from lakehouse_orchestration.tables import bronze, quarantine

_REASON = "with the values that it leaves unchanged, the row breaks a rule or lacks a required value"


class HeldAfterFill:
    def __init__(self, context: WriteContext) -> None:
        self._store, self._seen = context.store, context.progress.seen
        self._held: list[pa.Table] = []
        self._released: list[pa.Table] = []

    @cached_property
    def _quarantined(self) -> Keys:
        return Keys(self._store["quarantine"].read(RECORD_ID))

    def sift(self, versions: pa.Table) -> pa.Table:
        """The versions that can be published."""
        if (is_held := has_op(versions, fold.HELD_AFTER_FILL)).any():
            self._held.append(self._quarantined.leave_out(record_ids(versions.filter(is_held))))
        # Silver lacks a dropped change's values, which later ones may leave as they were.
        self._seen.held_after_fill |= bool(has_op(versions, fold.DROPPED_AFTER_FILL).any())
        if self._seen.held_after_fill:
            sound = versions.filter(has_op(versions, UPSERT, fold.DROPPED_AFTER_FILL))
            self._released.append(self._quarantined.pick(record_ids(sound)))
        return fold.published(versions)

    def found(self) -> tuple[list[pa.Table], list[pa.Table], bool]:
        """For `take`, in another process."""
        return self._held, self._released, self._seen.held_after_fill

    def take(self, held: list[pa.Table], released: list[pa.Table], has_any: bool) -> None:
        self._held += held
        self._released += released
        self._seen.held_after_fill |= has_any

    def commit(self) -> None:
        store = self._store
        if any(self._released):
            store.writer("quarantine").delete(
                store["quarantine"].pick(Keys(pa.concat_tables(self._released))), RECORD_ID
            )
        if self._held:
            self._seen.held_after_fill = True
            records = bronze.named(store, Keys(pa.concat_tables(self._held)))
            store.writer("quarantine").append([quarantine.held(records, pa.repeat(_REASON, len(records)))])
