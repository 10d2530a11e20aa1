"""Puts every bronze record in exactly one class, and checks the journal against bronze decoded afresh."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lakehouse_orchestration.config.types import parse_type
from lakehouse_orchestration.core import columns, fold
from lakehouse_orchestration.core.arrow_types import columns_of, shaped, stacked
from lakehouse_orchestration.core.columns import DELETE, HELD, RECORD_ID, UPSERT, VACATE, has_op, record_ids
from lakehouse_orchestration.core.comparison import (
    Mask,
    is_among,
    is_set,
    mask,
    numbers,
    same_rows,
    same_values,
    sorting_order,
    taken,
)
from lakehouse_orchestration.core.formats.envelope import labelled
from lakehouse_orchestration.core.keys import Keys, index_in
from lakehouse_orchestration.ingest.context import ReadContext
from lakehouse_orchestration.operations.verify.findings import Findings
from lakehouse_orchestration.operations.verify.report import LOST_FROM_BRONZE, Report
from lakehouse_orchestration.quality.constraints import reads_clock
from lakehouse_orchestration.storage.log_actions import DataFile

BY_THE_CLOCK = "records would have another outcome today, under a rule that reads the clock"
REREAD = (
    "records were decoded by an earlier release, and this one decodes them differently; `backfill --full` updates them"
)
EARLIER = "records were validated under an earlier table file, and would have another outcome today"
_CLASSES = {
    columns.MARKER: "marker",
    HELD: "quarantined",
    columns.DROPPED: "dropped",
    columns.SKIPPED: "skipped",
    columns.TRUNCATE: "applied",
    columns.ERASED: "erased",
}


def entries_in(context: ReadContext, layer: str, files: Sequence[DataFile] | None = None) -> Iterator[pa.Table]:
    """One for each record that silver has met. In an append-only table, silver's rows stand in for journal entries."""
    kinds = columns.change_columns(context.table)
    for rows in context.store[layer].scan(list(kinds) if layer == "journal" else None, files):
        if layer == "silver":
            yield shaped(kinds, columns_of(rows) | {"_op": UPSERT}, len(rows))
        else:
            yield rows.filter(~is_vacated) if (is_vacated := has_op(rows, VACATE)).any() else rows


def balance(
    context: ReadContext,
    report: Report,
    found: Findings,
    records: pa.Table,
    fresh: pa.Table,
    layers: Mapping[str, Iterable[pa.Table]],
) -> None:
    """For some batches: their `records`, those decoded again, and their `entries`, `held` rows and `fates`."""
    id_columns = {name: columns.BRONZE_COLUMNS[name] for name in RECORD_ID}
    entries, held = (
        stacked(layers["entries"], columns.change_columns(context.table)),
        stacked(layers["held"], id_columns),
    )
    fates = stacked(layers["fates"], id_columns | {"_fate": parse_type("string")})
    # In an append-only table, silver's rows are compared, and they are transformed.
    fresh = fresh if context.table.identity else context.transform(fresh)
    if context.table.source.format == "canal":
        fresh = fresh.select(entries.column_names)
        entries, fresh = _one_a_record(context, entries, fresh), _one_a_record(context, fresh, entries)
        # Of a record's rows, the one that came furthest counts.
        fates = fates.take(sorting_order([pc.index_in(fates["_fate"], pa.array([own[0] for own in _FATES]))])[::-1])
    listed = [records.select(RECORD_ID), record_ids(fresh), record_ids(entries), held, fates.select(RECORD_ID)]
    everything = pa.concat_tables(listed)
    # Numbered in the order of bronze, which the other layers mostly have too.
    firsts = index_in(everything, everything)
    is_first = firsts == np.arange(len(firsts))
    ids, numbered = everything.filter(is_first), (np.cumsum(is_first) - 1)[firsts]
    places = np.split(numbered, np.cumsum([len(layer) for layer in listed[:-1]]))
    in_bronze, _, in_journal, in_quarantine, _ = (np.bincount(own, minlength=len(ids)) for own in places)

    def aligned(rows: pa.Table, layer: int) -> pa.Table:
        indexes = np.full(len(ids), -1)
        indexes[places[layer]] = np.arange(len(rows))
        return rows if np.array_equal(indexes, np.arange(len(rows))) else taken(rows, indexes)

    entry, again, fate = aligned(entries, 2), aligned(fresh, 1), aligned(fates, 4)["_fate"]
    batches, is_stored = numbers(ids["batch"], -1), in_bronze > 0
    is_waiting = is_stored & (batches > context.progress.batch)
    by_outcome = [(is_stored & has_op(entry, operation), name) for operation, name in _CLASSES.items()]
    by_fate = [(is_stored & has_op(entry, UPSERT, DELETE) & is_among(fate, own), own[0]) for own in _FATES]
    classes = labelled(len(ids), (is_waiting, "waiting"), *by_outcome, *by_fate)
    for each in pc.value_counts(classes.drop_null()).to_pylist():
        report.books[each["values"]] += each["counts"]

    expired, kept_in = context.store.landed.expired, "the journal" if context.table.identity else "silver"
    was_spare = ~is_stored & (in_quarantine == 0) & ~is_among(fate, ["applied"]) & (batches <= expired.last_batch)
    is_held = is_among(classes, ["quarantined"])
    same_content = same_rows(entry, again, [*context.table.columns, "_position", "_missing"])
    # Of a record that could not be read, the journal's values are never used.
    same_content |= has_op(entry, HELD) & has_op(again, HELD) & ~is_set(entry["_emitted"]) & ~is_set(again["_emitted"])
    same_content |= has_op(entry, columns.MARKER) & has_op(again, columns.MARKER) & ~mask(entry["_has_key"])
    same_verdict = same_values(entry["_op"], again["_op"])
    differs = is_set(entry["_op"]) & is_set(again["_op"]) & ~(same_content & same_verdict)
    is_older = differs & (batches < (context.progress.decoded_as_now_from or context.progress.batch + 1))
    found.add(
        ids.select(["offset", "topic", "partition"]),
        (~is_set(ids["batch"]), f"rows in {kept_in} come from no record"),
        (was_spare & bool(expired.records), None),
        (~is_stored, LOST_FROM_BRONZE),
        (~is_set(classes), f"bronze records are missing from {kept_in}"),
        ((in_journal > 1) | (is_waiting & (in_journal > 0)), f"records are in {kept_in} more than once"),
        (is_held & (in_quarantine == 0), "held records are missing from the quarantine"),
        (in_quarantine > is_held, "records are in the quarantine twice, or without cause"),
        (differs & _is_excused(context, entry, again) if differs.any() else differs, EARLIER),
        (is_older & _is_reread(context, entry, again) if is_older.any() else is_older, REREAD),
        (differs & same_content & any(map(reads_clock, context.table.rules)), BY_THE_CLOCK),
        (differs, f"records in {kept_in} differ from what bronze says"),
    )


# An upsert of an append-only table has no fate, and is applied.
_FATES: list[list[str | None]] = [["applied", None], ["superseded"], ["duplicate"], ["quarantined"], ["dropped"]]


def _one_a_record(context: ReadContext, changes: pa.Table, others: pa.Table) -> pa.Table:
    """For records with several changes: one that `others` lack, or else a held one, or else the first."""
    compared = [*context.table.columns, "_op", "_position"]
    differing, _ = fold.difference(others.select(compared), changes.select(compared), ["_position"])
    is_same = ~Keys(differing.select(["_position"])).holds(changes)
    # A change that is there twice stays so, and is found.
    is_repeat = index_in(changes, changes.select(["_position"])) != np.arange(len(changes))
    ordered = changes.take(sorting_order([pa.array(is_same), pa.array(~has_op(changes, HELD)), changes["_position"]]))
    ids = record_ids(ordered)
    return pa.concat_tables([ordered.filter(index_in(ids, ids) == np.arange(len(ids))), changes.filter(is_repeat)])


def _is_reread(context: ReadContext, entry: pa.Table, again: pa.Table) -> Mask:
    """A release may correct a position, whether a value fits, or how a string spells a number, and nothing else."""
    is_alike = np.ones(len(entry), bool)
    for name, column in context.table.columns.items():
        if column.data_type.name == "string":
            is_alike &= same_values(entry[name], again[name]) | (_is_number(entry[name]) & _is_number(again[name]))
        elif not column.data_type.contains("string"):
            is_alike &= same_values(entry[name], again[name])
    return ~(has_op(entry, UPSERT) & has_op(again, UPSERT)) | is_alike


def _is_number(texts: pa.ChunkedArray) -> Mask:
    """Or a JSON document, which may hold one."""
    return mask(pc.match_substring_regex(texts, r"^(-?\d[\d.eE+-]*$|[\[{])"))


def _is_excused(context: ReadContext, entry: pa.Table, again: pa.Table) -> Mask:
    """Whether an entry differs from a fresh reading only where the declaration has changed since."""
    is_excused, has_other_verdict = np.zeros(len(entry), bool), ~(has_op(entry, UPSERT) & has_op(again, UPSERT))
    for declaration, changed in context.progress.earlier_declarations.items():
        is_same_otherwise = same_rows(entry, again, [name for name in context.table.columns if name not in changed])
        is_excused |= is_among(entry["_declaration"], [declaration]) & (has_other_verdict | is_same_otherwise)
    return is_excused
