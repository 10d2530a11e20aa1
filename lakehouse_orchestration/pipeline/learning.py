"""What records add to a declaration: columns under `new_columns: add`, and the defaults of Avro schemas."""

from __future__ import annotations

import contextlib
import logging

from lakehouse_orchestration.changes import keyed
from lakehouse_orchestration.changes.avro_schemas import layout, row_fields
from lakehouse_orchestration.changes.inference import Sample, column_name, guess_fields
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.layers.bronze import same_record
from lakehouse_orchestration.pipeline.declaration import with_fields_of
from lakehouse_orchestration.pipeline.evolution import root_of
from lakehouse_orchestration.pipeline.judging import Batch
from lakehouse_orchestration.pipeline.samples import sample_of
from lakehouse_orchestration.pipeline.work import Work
from lakehouse_orchestration.project.table import MAX_COLUMNS

log = logging.getLogger(__name__)
_SAMPLES = 500


def learn(work: Work, batch: Batch) -> bool:
    """Whether the declaration in force has changed, so that the batch must be judged again."""
    if work.table.new_columns != "add" and work.registry is None:
        return False
    before = work.declaration
    if work.table.new_columns == "add":
        _add_columns(work, batch)
    _add_defaults(work)
    work.reload()
    return work.declaration != before


def _samples(work: Work, batch: Batch) -> list[Sample]:
    """Records with undeclared fields: of each set of names, the largest, which have the fewest nulls."""
    wanted = batch.judged.where("_undeclared IS NOT NULL AND _problem IS NULL").select("_position", "_undeclared")
    paired = keyed.join(batch.records, wanted, same_record("_l", "_r._position"), "inner")
    rank = "row_number() OVER (PARTITION BY _undeclared ORDER BY size DESC, offset) AS _rank"
    rows = paired.selectExpr("value", "headers", rank).orderBy("_rank").limit(_SAMPLES).collect()
    return [
        sample_of(bytes(row.value), dict(row.headers or ()), work.table.source.format, work.registry) for row in rows
    ]


def _add_columns(work: Work, batch: Batch) -> None:
    # A field that was only ever null is still waiting for a type, so known ones are looked at again.
    if "new_fields" not in batch.traits and not work.progress.undeclared:
        return
    table, added, samples = work.table, work.progress.added_columns, _samples(work, batch)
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
    work.progress.undeclared = [path for path in work.progress.undeclared if root_of(path) not in added]


def _add_defaults(work: Work) -> None:
    """As in Avro itself, a field that the writer's schema lacks takes a newer schema's default."""
    if work.registry is None:
        return
    latest = [work.registry.latest(f"{topic}-value") for topic in work.table.source.topic]
    for found in (*filter(None, latest), *work.registry.seen()):
        with contextlib.suppress(ValueError):
            for field in row_fields(layout(found).connect, is_envelope=work.table.source.format == "debezium"):
                if field.get("default") is not None:
                    work.progress.registry_defaults.setdefault(field["field"], field["default"])
