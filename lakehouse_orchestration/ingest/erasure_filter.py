"""Finds the records that are about an erased person, in bronze or on their way to it."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from functools import reduce
from operator import or_
from typing import Any

import numpy as np
import pyarrow as pa

from lakehouse_orchestration.config.layout import Layout
from lakehouse_orchestration.config.subjects import link_kind, referenced_columns
from lakehouse_orchestration.config.table import Table, Transform
from lakehouse_orchestration.core import position
from lakehouse_orchestration.core.arrow_types import columns_of, shaped, stacked, with_columns
from lakehouse_orchestration.core.columns import BRONZE_COLUMNS, DELETE, RECORD_ID, has_op, record_ids
from lakehouse_orchestration.core.comparison import Mask, is_among, is_set, mask, where
from lakehouse_orchestration.core.keys import Keys
from lakehouse_orchestration.ingest.batch import validated
from lakehouse_orchestration.ingest.context import TableContext
from lakehouse_orchestration.ingest.erased_subjects import Erased
from lakehouse_orchestration.storage.spill import Spill
from lakehouse_orchestration.tables import bronze
from lakehouse_orchestration.tables.store import TableStore

_RECORDS_A_SLICE = 500_000


def with_stubs(store: TableStore, table: Table, records: pa.Table) -> pa.Table:
    """A batch for bronze, with stubs in the place of erased people's records."""
    erased = Erased(store.engine.project) if table.subject else None
    if erased is None or not erased.has_any(table.subject):
        return records
    return bronze.with_stubs(records, records_of(store, table, erased, [records], len(records)).holds(records))


def records_of(store: TableStore, table: Table, erased: Erased, parts: Iterable[pa.Table], count: int) -> Keys:
    """The ids of those to erase, among about `count` records. It keeps the list of erased keys up to date."""
    found, slices = [], count // _RECORDS_A_SLICE + 1
    linked = {column: set[Any]() for column in referenced_columns(table.name, store.engine.project.tables)}
    with Spill() as spill:
        for records in (rows.filter(~bronze.is_stub(rows)) for rows in parts):
            changes = _decoded(store, table, records, table.key, table.order_by)
            is_theirs = erased.is_theirs(table.subject, changes)
            for column, values in linked.items():
                values.update(changes[column].filter(is_theirs).drop_null().to_pylist())
            found.append(
                records.select(RECORD_ID).filter(is_theirs | _by_old_image(store, table, erased, records, changes))
            )
            if table.key:
                owners = _owners(store, table, erased, records, changes, is_theirs)
                spill.add(
                    "",
                    owners,
                    np.array([zlib.crc32(key.encode()) % slices for key in owners["_group"].to_pylist()], int),
                )
        _keep_links(store, table, erased, linked)
        known = now = erased.keys_of(table.name)
        for slot in range(slices):
            for owners in filter(None, [stacked(spill.take("", slot), {})]):
                theirs, unnamed, now = _by_key(store, table, erased, owners, now)
                found.append(record_ids(theirs))
                spill.add("unnamed", unnamed, np.full(len(unnamed), slot))
        if now != known:
            erased.keep_keys(table.name, now)
        for unnamed in (rows for slot in range(slices) for rows in spill.take("unnamed", slot)):
            found.append(record_ids(unnamed.filter(is_among(unnamed["_group"], list(now)))))
    return Keys(stacked(found, {name: BRONZE_COLUMNS[name] for name in RECORD_ID}))


def _keep_links(store: TableStore, table: Table, erased: Erased, linked: dict[str, set[Any]]) -> None:
    """The values by which other tables refer to the person's rows, except for rows that are someone else's now."""
    for column, values in ((column, values) for column, values in linked.items() if values):
        own = shaped({column: table.columns[column].data_type}, {column: pa.array(list(values))}, len(values))
        theirs = _of_others(store, table.model_copy(update={"key": [column]}), erased, own).leave_out(own)
        known = erased.keys_of(kind := link_kind(table.name, column))
        if new := set(map(erased.hash_of, theirs[column].to_pylist())) - known:
            erased.keep_keys(kind, known | new)


def _decoded(store: TableStore, table: Table, records: pa.Table, key: list[str], order_by: list[str]) -> pa.Table:
    """Only what says whose a record is, so that no rule or other column can hide that."""
    plain = {"default": None, "nullable": None}
    wanted = {*key, *order_by, *table.subject.values(), *referenced_columns(table.name, store.engine.project.tables)}
    columns = {
        name: column if name in key else column.model_copy(update=plain)
        for name, column in table.columns.items()
        if name in wanted
    }
    bare = {"rules": [], "transform": Transform(), "delete_when": None, "new_columns": "ignore", "unique_by": []}
    narrow = table.model_copy(update=bare | {"columns": columns, "key": key, "order_by": order_by, "layout": Layout()})
    return validated(TableContext(store, narrow), records).changes


def _by_old_image(store: TableStore, table: Table, erased: Erased, records: pa.Table, changes: pa.Table) -> Mask:
    """A delete may carry the whole old row. The decoder reads only a delete's key, so the subject is made that."""
    is_delete, found = has_op(changes, DELETE) & table.is_debezium, np.zeros(len(records), bool)
    deletes = with_columns(records.filter(is_delete), {"key": pa.nulls(is_delete.sum(), pa.binary())})
    for kind, column in table.subject.items() if len(deletes) else ():
        if column not in table.key:
            found[is_delete] |= erased.is_theirs({kind: column}, _decoded(store, table, deletes, [column], []))
    return found


def _names_someone(table: Table, rows: pa.Table) -> Mask:
    return reduce(or_, (is_set(rows[column]) for column in table.subject.values()))


def _owners(
    store: TableStore, table: Table, erased: Erased, records: pa.Table, changes: pa.Table, is_theirs: Mask
) -> pa.Table:
    """For each record that has a key: its hashes, and whether the row is an erased person's, where it tells."""
    keys = where(mask(changes["_has_key"]), erased.key_hashes(changes.select(table.key)))
    raw_keys = erased.raw_key_hashes(records["key"])
    given = columns_of(store.progress.seen.with_epochs(changes), [*table.key, "_position"])
    given |= {"_key": keys, "_raw_key": raw_keys, "_group": where(is_set(keys), keys, raw_keys)}
    owners = pa.table(given | {"_is_theirs": pa.array(is_theirs, mask=~_names_someone(table, changes))})
    return owners.filter(is_set(owners["_group"]))


def _by_key(
    store: TableStore, table: Table, erased: Erased, owners: pa.Table, known: set[str]
) -> tuple[pa.Table, pa.Table, set[str]]:
    """Deletes, tombstones and partial updates name no subject. A row is the person's who had it last.

    Returns the records that are theirs, those that tell nothing, and the hashes of the erased keys from now on.
    """
    order, starts = position.in_order(owners, table.model_copy(update={"key": ["_group"]}))
    owners = owners.take(order)
    is_theirs, told = mask(owners["_is_theirs"]), position.latest_so_far(is_set(owners["_is_theirs"]), starts)
    told_last = told[np.flatnonzero(np.roll(starts, -1))][np.cumsum(starts) - 1]
    was_theirs, ends_theirs = (told >= 0) & is_theirs[told], (told_last >= 0) & is_theirs[told_last]
    is_silent = told < 0
    if ends_theirs.any():
        # An old record that comes again says nothing about a row that has since passed to someone else.
        is_passed_on = ends_theirs & _of_others(
            store, table, erased, owners.select(table.key).filter(ends_theirs)
        ).holds(owners)
        was_theirs, ends_theirs = np.where(is_passed_on, is_theirs, was_theirs), ends_theirs & ~is_passed_on
        is_silent &= ~is_passed_on

    def hashes(chosen: Mask) -> set[str]:
        return {each for name in ("_key", "_raw_key") for each in owners[name].filter(chosen).drop_null().to_pylist()}

    # A key that someone else has now is theirs again.
    taken_over = hashes((told_last >= 0) & ~ends_theirs & is_among(owners["_key"], list(known)))
    now = (known - taken_over) | hashes(ends_theirs & is_set(owners["_key"]))
    return owners.filter(was_theirs | ends_theirs), owners.filter(is_silent), now


def _of_others(store: TableStore, table: Table, erased: Erased, keys: pa.Table) -> Keys:
    """Those of the keys whose row in silver names someone who is not erased."""
    names = list(dict.fromkeys([*table.key, *table.subject.values()]))
    kinds, wanted, found = {name: table.columns[name].data_type for name in names}, Keys(keys), [keys[:0]]
    is_stored = store.has("silver") and store["silver"].log.columns.keys() >= kinds.keys()
    for stored in store["silver"].scan(names) if is_stored else ():
        rows = wanted.pick(shaped(kinds, columns_of(stored), len(stored)))
        found.append(
            rows.select(table.key).filter(_names_someone(table, rows) & ~erased.is_theirs(table.subject, rows))
        )
    return Keys(pa.concat_tables(found))
