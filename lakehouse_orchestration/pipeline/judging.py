"""Decodes and judges bronze records once, and learns in the same pass what the batch holds."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from lakehouse_orchestration.changes import inherit, keyed, order, quick, schema
from lakehouse_orchestration.changes.decode import decode
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.engine.session import brief
from lakehouse_orchestration.layers import journal
from lakehouse_orchestration.layers.bronze import IS_STUB, has_stubs, same_record
from lakehouse_orchestration.pipeline.work import Work
from lakehouse_orchestration.project.errors import LakehouseError
from lakehouse_orchestration.project.table import Table
from lakehouse_orchestration.project.types import INTEGER_DIGITS
from lakehouse_orchestration.quality.rules import judge

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

MAX_UNDECLARED = 200
_POSITION_ORDER = ["topic", "partition", "offset", "batch"]


@dataclass
class Batch:
    records: DataFrame
    judged: DataFrame
    table: Table
    outcomes: Counter[str] = field(default_factory=Counter)
    rule_failures: Counter[str] = field(default_factory=Counter)
    traits: set[str] = field(default_factory=set)
    extremes: dict[str, Any] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return self.outcomes.total()

    @property
    def entries(self) -> DataFrame:
        return journal.entries(self.judged, self.table, has_vacated="vacates" in self.traits)

    @property
    def key_bounds(self) -> tuple[int, int] | tuple[str, str] | None:
        return (self.extremes["min_key"], self.extremes["max_key"]) if "min_key" in self.extremes else None


def _traits(work: Work) -> dict[str, str]:
    known = work.progress.undeclared
    is_applied = f"({schema.IS_UPSERT} OR {schema.IS_DELETE})"
    by_source = "true" if work.table.order_by else "size(_position.source) > 0"
    is_new = f"size(array_except(_undeclared, CAST({sql.literal(known)} AS array<string>))) > 0"
    return {
        "schemas": "_has_schema",
        "vacates": "_vacates",
        "incomplete": f"{schema.IS_UPSERT} AND _missing IS NOT NULL",
        "moves": inherit.IS_MOVE,
        "snapshot": schema.IN_SNAPSHOT,
        "by_kafka_order": f"{is_applied} AND NOT {by_source} AND _snapshot IS NULL",
        "new_fields": is_new if len(known) < MAX_UNDECLARED else "false",
    }


def _extremes(table: Table) -> dict[str, str]:
    measures = {
        "min_emitted": "min(_emitted)",
        "max_emitted": "max(_emitted)",
        "max_floating": f"max(if(_snapshot = '{schema.FLOATS}', _emitted, NULL))",
    }
    first = table.identity[0] if table.identity else None
    if first and not table.is_nullable(first) and table.columns[first].type in (*INTEGER_DIGITS, "string"):
        keys = f"{sql.name(first)}, if(_vacates, _old_key.c0, NULL)"
        measures |= {"min_key": f"min(least({keys}))", "max_key": f"max(greatest({keys}))"}
    return measures


def judge_batch(work: Work, records: DataFrame) -> Batch:
    if not has_stubs(work.store):
        return _judge_records(work, records)
    batch = _judge_records(work, records.where(f"NOT {IS_STUB}"))
    position = sql.struct({"epoch": "0L", "source": "NULL", "time": "order_time"} | schema.kept(_POSITION_ORDER))
    given = {"_position": position, "_declaration": sql.literal(work.declaration), "_op": f"'{schema.ERASED}'"}
    shaped = schema.shaped(schema.change_columns(work.table), given | {"_has_key": "false"})
    stubs = records.where(IS_STUB).selectExpr(*shaped, "false AS _vacates").localCheckpoint(eager=False)
    batch.outcomes[schema.ERASED] = stubs.count()
    batch.records, batch.judged = records, batch.judged.unionByName(stubs, allowMissingColumns=True)
    return batch


def _judge_records(work: Work, records: DataFrame) -> Batch:
    """Ordinary records take the quick decoder, and only the rest the full one."""
    table, progress = work.table, work.progress
    batch, rest = Batch(records, records, table), records
    ordinary = None
    if quick.suits(table) and not progress.has_schemas:
        batch.judged = _judge(work, quick.decode(records, table, declaration=work.declaration), batch)
        if not batch.outcomes.pop(schema.UNUSUAL, 0):
            return batch
        is_unusual = f"_op = '{schema.UNUSUAL}'"
        if batch.size:
            ordinary, unusual = (
                batch.judged.where(f"NOT {is_unusual}"),
                batch.judged.where(is_unusual).select("_position"),
            )
            rest = keyed.join(records, unusual.hint("shuffle_hash"), same_record("_l", "_r._position"), "left_semi")
    decoded = decode(
        rest, table, declaration=work.declaration, with_schemas=progress.has_schemas, registry=work.registry
    )
    judged = _judge(work, decoded, batch)
    if "schemas" in batch.traits and not progress.has_schemas:
        progress.has_schemas = True
        return _judge_records(work, records)
    batch.judged = judged if ordinary is None else ordinary.unionByName(judged)
    return batch


def _judge(work: Work, decoded: DataFrame, batch: Batch) -> DataFrame:
    """Pins the judged records, and adds what they hold to `batch`, in one job."""
    from pyspark.errors import (
        ArithmeticException,
        ArrayIndexOutOfBoundsException,
        DateTimeException,
        NumberFormatException,
    )
    from pyspark.sql import functions as F

    judged = judge(decoded, work.table, work.transform, work.store.landed.skips).localCheckpoint(eager=False)
    traits, extremes = _traits(work), _extremes(work.table)
    measures = {"records": "count(*)"} | {name: f"bool_or({test})" for name, test in traits.items()} | extremes
    try:
        groups = (
            judged.groupBy("_op", "_failed")
            .agg(*(F.expr(text).alias(name) for name, text in measures.items()))
            .collect()
        )
    except (ArithmeticException, DateTimeException, NumberFormatException, ArrayIndexOutOfBoundsException) as error:
        raise LakehouseError(
            f"{work.table.name}: a rule, transform or delete_when crashed on a record: {brief(error).splitlines()[0]} "
            f"Nothing was applied. Mend it in tables/{work.table.name}.yaml; try_cast and try_divide give NULL instead."
        ) from None
    for group in groups:
        batch.outcomes[group["_op"]] += group["records"]
        if group["_op"] == schema.UNUSUAL:
            continue
        batch.rule_failures.update(dict.fromkeys((group["_failed"] or "").split(), group["records"]))
        batch.traits.update(name for name in traits if group[name])
        for name in extremes:
            if group[name] is not None:
                extreme = min if name.startswith("min") else max
                batch.extremes[name] = extreme(group[name], batch.extremes.get(name, group[name]))
    return judged


def new_fields(work: Work, batch: Batch) -> list[str]:
    if "new_fields" not in batch.traits:
        return []
    names = batch.judged.selectExpr("explode(_undeclared) AS name").distinct().orderBy("name").limit(2 * MAX_UNDECLARED)
    return [row["name"] for row in names.collect() if row["name"] not in work.progress.undeclared]


def remember(work: Work, batch: Batch) -> None:
    """Note in the progress which of the rarer things the journal now holds."""
    progress, seen, traits = work.progress, work.progress.seen, batch.traits

    def extreme(choose: Any, known: int | None, name: str) -> int | None:
        return choose((each for each in (known, batch.extremes.get(name)) if each is not None), default=None)  # type: ignore[no-any-return]

    seen.published += batch.outcomes[schema.UPSERT] + batch.outcomes[schema.DELETE]
    seen.by_kafka_order |= "by_kafka_order" in traits
    seen.first_emitted = extreme(min, seen.first_emitted, "min_emitted")
    seen.last_emitted = extreme(max, seen.last_emitted, "max_emitted")
    seen.last_floating = extreme(max, seen.last_floating, "max_floating")
    seen.deletes |= bool(batch.outcomes[schema.DELETE]) or "vacates" in traits
    seen.truncates |= bool(batch.outcomes[schema.TRUNCATE])
    seen.incomplete |= not traits.isdisjoint(("incomplete", "moves")) and bool(work.table.key)
    seen.moves |= "moves" in traits
    if "snapshot" in traits and work.table.key:
        seen.snapshots = order.with_new_snapshots(seen.snapshots, batch.judged)
    progress.undeclared = [*progress.undeclared, *new_fields(work, batch)][:MAX_UNDECLARED]


def count(work: Work, batch: Batch) -> None:
    """For records that silver meets for the first time."""
    work.progress.records += batch.size
    work.progress.rule_failures = dict(Counter(work.progress.rule_failures) + batch.rule_failures)
