"""What records add to a declaration: columns under `new_columns: add`, and the defaults of Avro schemas."""

from __future__ import annotations

import contextlib
import logging
from collections import Counter

import numpy as np

from lakehouse_orchestration.config.table import MAX_COLUMNS
from lakehouse_orchestration.core.comparison import is_set, numbers
from lakehouse_orchestration.core.inference import Sample, column_name, guess_fields
from lakehouse_orchestration.ingest.batch import Batch
from lakehouse_orchestration.ingest.context import ReadContext
from lakehouse_orchestration.ingest.evolution import root_of
from lakehouse_orchestration.ingest.samples import Sampler, row_fields, samples_of
from lakehouse_orchestration.spark import sql
from lakehouse_orchestration.tables.declaration import with_fields_of

log = logging.getLogger(__name__)
_SAMPLES = 500


def extend_declaration(context: ReadContext, batch: Batch) -> bool:
    """Whether the declaration in force has changed, so that the batch must be decoded again."""
    if context.table.new_columns != "add" and context.registry is None:
        return False
    before = context.declaration
    if context.table.new_columns == "add":
        _add_columns(context, batch)
    _add_defaults(context)
    context.reload()
    return context.declaration != before


def _samples(context: ReadContext, batch: Batch) -> list[Sample]:
    """Records with undeclared fields: of each set of names, the largest, which have the fewest nulls."""
    wanted = np.flatnonzero(is_set(batch.changes["_undeclared"]) & ~is_set(batch.changes["_problem"]))
    wanted = wanted[
        np.lexsort([numbers(batch.records[name])[wanted] * sign for name, sign in (("offset", 1), ("size", -1))])
    ]
    taken, ranks = Counter[tuple[str, ...]](), []
    for names in map(tuple, batch.changes["_undeclared"].take(wanted).to_pylist()):
        ranks.append(taken[names])
        taken[names] += 1
    chosen = batch.records.take(wanted[np.argsort(ranks, kind="stable")[:_SAMPLES]]).select(["value", "headers"])
    sampler = Sampler(context.registry)
    return samples_of([sampler.open(row["value"], row["headers"]) for row in chosen.to_pylist()], context.table.source)


def _add_columns(context: ReadContext, batch: Batch) -> None:
    if not batch.undeclared:
        return
    table, added, samples = context.table, context.progress.added_columns, _samples(context, batch)
    columns = {table.field_of(name): name for name in table.columns}
    taken = {field.lower() for field in columns} | {each.renamed_from for each in table.columns.values()}
    for field, guess in guess_fields(samples, table.source).items():
        if field in columns:
            own = table.columns[columns[field]].data_type
            if with_fields_of(own, guess.type) != own and guess.is_known:
                added[columns[field]] = added.get(columns[field], {}) | {"type": str(with_fields_of(own, guess.type))}
        elif guess.is_known and field and taken.isdisjoint((field, field.lower())) and len(taken) < MAX_COLUMNS:
            name = column_name(field, [*table.columns, *added])
            added[name] = {"type": str(guess.type)} | ({} if name == field else {"from": field})
            taken.add(field.lower())
            log.info("%s: adding the column %s %s", table.name, sql.name(name), guess.type)
    # Their earlier values were all null, so nothing is left to fill in.
    context.progress.undeclared = [path for path in context.progress.undeclared if root_of(path) not in added]


def _add_defaults(context: ReadContext) -> None:
    """As in Avro itself, a field that the writer's schema lacks takes a newer schema's default."""
    if context.registry is None:
        return
    latest = [context.registry.latest(f"{topic}-value") for topic in context.table.source.topic]
    for found in (*filter(None, latest), *context.registry.seen()):
        with contextlib.suppress(ValueError):
            for field in row_fields(found, context.table):
                if field.get("default") is not None:
                    context.progress.registry_defaults.setdefault(field["field"], field["default"])
