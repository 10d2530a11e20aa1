"""Keeps a feature set's online store equal to silver.

A key's entry has the rows that its features can still need. It is always made anew from one version of silver, so late
rows, updates and deletes need no cases of their own. The change feed only says which keys to make.
"""

from __future__ import annotations

import contextlib
import datetime
import itertools
import logging
import random
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.config.errors import LakehouseError
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core.arrow_types import shaped
from lakehouse_orchestration.core.columns import position_field
from lakehouse_orchestration.core.comparison import is_set, numbers
from lakehouse_orchestration.core.features import Features, as_entries, key_texts
from lakehouse_orchestration.core.keys import Keys, distinct
from lakehouse_orchestration.ingest import land, land_files
from lakehouse_orchestration.quality.results import CheckResult
from lakehouse_orchestration.serving.lookup import TAG_BYTES, Layout, State
from lakehouse_orchestration.serving.output import Output
from lakehouse_orchestration.serving.stores import ENTRIES_A_PART, STATE, open_store
from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.data_files import live_rows
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.locks import claimed
from lakehouse_orchestration.storage.log_actions import DataFile
from lakehouse_orchestration.storage.log_files import LogFiles
from lakehouse_orchestration.storage.prefetching import prefetched
from lakehouse_orchestration.tables.change_feed import read_feed
from lakehouse_orchestration.tables.key_search import KeySearch
from lakehouse_orchestration.tables.key_slices import slices_of
from lakehouse_orchestration.tables.store import TableStore
from lakehouse_orchestration.tables.stored import StoredTable

log = logging.getLogger(__name__)

CHECK = "equals_the_lake"
# A reader's clock may be so far behind the writer's.
_SKEW_MICROS = 60 * 10**6
_MAX_KEYS_A_WRITE, _SAMPLED_KEYS = 200_000, 200


def _now() -> int:
    return time.time_ns() // 1000


class OnlineFeatures(Output):
    kind = "features"

    def __init__(self, engine: Engine, table: Table, name: str) -> None:
        super().__init__(engine, name, f"silver.{table.name}", table)
        self._table, self.declared = table, table.features[name]
        self.store, self._kafka = open_store(engine.project, name), Kafka(engine.project)
        self._names = list(dict.fromkeys([*self.declared.key, *self.declared.columns, "_position"]))
        self._asked_at = 0

    def close(self) -> None:
        self.store.close()

    def _layout(self, silver: DeltaLog | None) -> Layout | None:
        """None until silver has the columns, which its next sync sees to."""
        if silver is None or not silver.columns.keys() >= set(self._names):
            return None
        return Layout(declared=self.declared, types={name: str(silver.columns[name]) for name in self._names[:-1]})

    def _state(self) -> tuple[bytes, State] | None:
        with self.store.explaining():
            text = self.store.state()
        with contextlib.suppress(ValueError):
            return (text, State.model_validate_json(text)) if text else None
        return None

    def is_due(self) -> bool:
        stored, silver = self._state(), self.newest()
        if silver is None or (layout := self._layout(silver)) is None:
            return silver is None and stored is not None
        own = stored and (stored[1].table_id, stored[1].version, stored[1].layout.tag)
        return own != (silver.id, silver.version, layout.tag)

    def update(self, *, anew: bool = False) -> dict[str, int]:
        with self.store.explaining():
            found = None if anew else self._carry_on()
            return self._rebuild(anew=anew) if found is None else found

    def _complete_at(self) -> int:
        """Now, if silver has every record that its source has; else 0. It asks at most once a second."""
        now, store = _now(), TableStore(self.engine, self._table.name)
        if now - self._asked_at < 10**6:
            return 0
        self._asked_at = now
        with contextlib.suppress(LakehouseError):
            if self._table.source.files:
                has_unread = bool(land_files.waiting_files(store, self._table))
            else:
                has_unread = bool(land.unread_ranges(store, land.topic_states(store, self._table, self._kafka)))
            return 0 if has_unread or store.progress.batch < store.landed.batch else now
        return 0

    def _carry_on(self) -> dict[str, int] | None:
        """None if the store has to be built anew. Of two writers at once, one writes and the other looks again."""
        while True:
            # In this order, so that silver is never older than what the other two say.
            stored, complete_at, silver = self._state(), self._complete_at(), self.newest()
            if (layout := self._layout(silver)) is None or silver is None:
                return None if silver is None and stored else {}
            if not stored or (stored[1].table_id, stored[1].layout.tag) != (silver.id, layout.tag):
                return None
            text, state = stored
            if state.version == silver.version and not complete_at:
                return {"delta_version": silver.version, "keys_written": 0}
            self.refuse_if_held()
            feed = (
                read_feed(silver, state.version, [*self.declared.key, "_position"])
                if state.version <= silver.version
                else None
            )
            if feed is None or len(feed.rows) > _MAX_KEYS_A_WRITE:
                return None
            keys = distinct(feed.rows.select(self.declared.key).drop_null())
            entries = dict(as_entries(_encoded(layout, self._rows_of(silver, layout.features, keys))))
            deleted = [key for key in layout.features.keys_of(keys) if key not in entries]
            as_of = max(state.as_of, complete_at, _newest_record(feed.rows))
            after = state.model_copy(update={"version": silver.version, "as_of": as_of})
            if self.store.write(text, entries | {STATE: after.model_dump_json().encode()}, deleted):
                return {"delta_version": silver.version, "keys_written": len(keys)}

    def _rows_of(self, silver: DeltaLog, features: Features, keys: pa.Table) -> pa.Table:
        """Files that end before the longest window are searched only for the keys that have no row in it."""
        now, column = _now(), silver.schema.physical_names[self.declared.time]
        start, search = now - _SKEW_MICROS - features.reach, KeySearch(silver)
        is_old = [_ends_before(file, column, start) for file in silver.files]
        # Only a search for whole rows keeps a local copy of the files, which spares the next one their decoding.
        recent = itertools.compress(silver.files, np.logical_not(is_old))
        rows = search.find(recent, Keys(keys)).rows.select(self._names)
        if not any(is_old):
            return rows
        times = numbers(rows[self.declared.time])
        inside = Keys(
            rows.select(self.declared.key).filter(is_set(rows[self.declared.time]) & (start < times) & (times <= now))
        )
        older = search.find(itertools.compress(silver.files, is_old), Keys(inside.leave_out(keys)), self._names)
        return pa.concat_tables([rows, older.rows])

    def _rebuild(self, *, anew: bool) -> dict[str, int]:
        with claimed(self.engine.project, self.label):
            # Another process may have built it while this one waited.
            if not anew and (found := self._carry_on()) is not None:
                return found
            self._asked_at = 0
            complete_at, silver = self._complete_at(), self.newest()
            if silver is None or (layout := self._layout(silver)) is None:
                self.store.replace([])
                return {}
            if not anew:
                self.refuse_if_held()
            log.info("%s: building the online store from %s", self.label, self.source)
            stored, counts = StoredTable(self.engine, silver.path), []
            stored.move_to(silver)

            def parts() -> Iterator[pa.Table]:
                as_of, slices = complete_at, slices_of(stored, self.declared.key, self._names)
                for encoded, newest in prefetched((_encoded(layout, rows), _newest_record(rows)) for rows in slices):
                    for start in range(0, len(encoded), ENTRIES_A_PART):
                        yield encoded.slice(start, ENTRIES_A_PART)
                    counts.append(len(encoded))
                    as_of = max(as_of, newest)
                state = State(layout=layout, table_id=silver.id, version=silver.version, as_of=as_of)
                yield pa.table({"key": [STATE], "value": [state.model_dump_json().encode()]})

            self.store.replace(parts())
            return {"delta_version": silver.version, "keys_written": sum(counts)}

    def check(self) -> CheckResult:
        """Compares some keys from each side. A store that differs is built again."""
        with self.store.explaining():
            for _ in range(20):
                if (stored := self._state()) is None or (newest := self.newest()) is None:
                    return CheckResult(name=CHECK, passed=True, message="There are no features to compare yet.")
                state, features = stored[1], stored[1].layout.features
                if state.version < LogFiles(newest.path).oldest:
                    behind = f"{self.label} is behind by more versions than silver keeps. Run `lakehouse sync`."
                    return CheckResult(name=CHECK, passed=False, message=behind)
                silver = newest if newest.version == state.version else DeltaLog(newest.path, state.version)
                keys = self._sampled_keys(silver, features)
                entries = self.store.get_many(features.keys_of(keys))
                # Only the keys that a stream has changed meanwhile are of a later version.
                if (later := self._state()) and later[1].layout.tag == state.layout.tag:
                    feed = read_feed(DeltaLog(newest.path, later[1].version), state.version, self.declared.key)
                    if feed is not None:
                        return self._compared(silver, features, keys, entries, Keys(feed.rows))
        raise LakehouseError(f"{self.label} was rebuilt during each attempt to compare it. Try again.")

    def _sampled_keys(self, silver: DeltaLog, features: Features) -> pa.Table:
        key, found = self.declared.key, []
        kinds = {name: silver.columns[name] for name in key}
        for rows in live_rows(silver, random.sample(silver.files, min(10, len(silver.files))), key):
            found.append(
                rows.take(
                    random.sample(range(len(rows)), min(_SAMPLED_KEYS // 10, len(rows))) or pa.nulls(0, pa.int64())
                )
            )
        texts = [key_texts(each, len(key)) for each in self.store.sample(_SAMPLED_KEYS) if each != STATE]
        empty = shaped(kinds, {}, 0)
        found.append(
            pa.table([pa.array([own[n] for own in texts], pa.string()) for n in range(len(key))], key).cast(
                empty.schema
            )
        )
        return distinct(pa.concat_tables(found).drop_null())

    def _compared(
        self, silver: DeltaLog, features: Features, keys: pa.Table, entries: list[bytes | None], changed: Keys
    ) -> CheckResult:
        now, rows = _now(), KeySearch(silver).find(silver.files, Keys(keys), self._names).rows
        expected, wrong = features.as_of(rows, keys, [now] * len(keys)), list[dict[str, Any]]()
        for key, entry, values, is_later in zip(keys.to_pylist(), entries, expected, changed.holds(keys), strict=True):
            served = None
            with contextlib.suppress(ValueError):
                served = features.values(features.decode(entry[TAG_BYTES:]), now) if entry else None
            # As text, NaN equals itself.
            wrong += [key] if str(served) != str(values) and not is_later else []
        if wrong:
            self.update(anew=True)
        message = f"{len(wrong):,} of {len(keys):,} sampled keys differed from {self.source}."
        return CheckResult(
            name=CHECK,
            passed=not wrong,
            message=message + (" The store has been built again. Look for another writer to it." if wrong else ""),
            numbers={"keys_checked": len(keys), "keys_failed": len(wrong)},
        )

    def stored_rows(self) -> Iterator[dict[str, Any]]:
        """All that the store holds, for the proof of an erasure."""
        if stored := self._state():
            declared, decode = stored[1].layout.declared, stored[1].layout.features.decode
            with self.store.explaining():
                for key, entry in (each for each in self.store.entries() if each[0] != STATE):
                    own = dict(zip(declared.key, key_texts(key, len(declared.key)), strict=True))
                    yield from (
                        own | dict(zip(declared.columns, row, strict=True)) for row in decode(entry[TAG_BYTES:])
                    )


def _encoded(layout: Layout, rows: pa.Table) -> pa.Table:
    """In the keys' order, which a B-tree takes fastest."""
    ordered, starts = layout.features.in_order(rows)
    is_needed = layout.features.needed_from(ordered, starts, _now() - _SKEW_MICROS)
    starts = np.diff(np.cumsum(starts)[is_needed], prepend=0) != 0
    return layout.features.encoded(ordered.filter(is_needed), starts, layout.tag)


def _newest_record(rows: pa.Table) -> int:
    """Its Kafka time. A producer's clock may be ahead."""
    return min(_now(), pc.max(position_field(rows, "time").cast(pa.int64())).as_py() or 0)


def _ends_before(file: DataFile, column: str, micros: int) -> bool:
    # Statistics are cut to milliseconds.
    last = file.bounds(column)[1]
    return last is not None and datetime.datetime.fromisoformat(last).timestamp() * 1e6 + 2000 < micros
