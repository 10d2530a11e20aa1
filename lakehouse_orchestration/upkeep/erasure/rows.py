"""Takes an erased person's rows out of the newest version of each table."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core.columns import HELD, RECORD_ID, has_op, record_ids
from lakehouse_orchestration.core.comparison import mask
from lakehouse_orchestration.core.keys import Keys, distinct
from lakehouse_orchestration.gold import old_versions, training_sets
from lakehouse_orchestration.ingest import erasure_filter, publish, redo
from lakehouse_orchestration.ingest.context import WriteContext
from lakehouse_orchestration.ingest.erased_subjects import Erased
from lakehouse_orchestration.ingest.open_table import open_for_write
from lakehouse_orchestration.quality.results import drop_samples
from lakehouse_orchestration.spark import catalog, sql
from lakehouse_orchestration.spark.frames import read_table
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.spark.writer_lock import exclusive
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.files import remove_tree
from lakehouse_orchestration.tables import bronze
from lakehouse_orchestration.tables.store import TableStore
from lakehouse_orchestration.tables.stored import StoredTable
from lakehouse_orchestration.upkeep.erasure.request import Pending
from lakehouse_orchestration.upkeep.targets import CONVERTED_LOCK
from lakehouse_orchestration.writers.store import locked

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# Shorter texts are found by chance.
SHORTEST_TEXT, _MOST_TEXTS = 5, 1000


def from_table(engine: Engine, table: Table, erased: Erased, pending: Pending) -> set[str]:
    """Returns texts from the person's rows, to be looked for afterwards."""
    if not TableStore(engine, table.name).has("bronze"):
        return set()
    with open_for_write(engine, table) as context:
        store = context.store
        records = bronze.in_batches(bronze.scan(store, 1, store.landed.batch), table.source.batch_records)
        found = bronze.named(store, erasure_filter.records_of(store, table, erased, records, store["bronze"].log.rows))
        theirs = _theirs(store["journal" if table.identity else "silver"], table, erased)
        # With history, the journal keeps changes whose records have expired.
        if not found and table.name not in pending.records and not (store.landed.expired.records and theirs):
            return set()
        pending.records[table.name] = pending.records.get(table.name, 0) + len(found)
        pending.save(engine.project)
        if found:
            stubs = bronze.with_stubs(found, ~bronze.is_stub(found))
            store.writer("bronze").merge(stubs, stubs[:0], RECORD_ID, store.landed_note())
        applied = bronze.scan(store, 1, context.progress.batch)
        redo.redo(context, (rows.filter(bronze.is_stub(rows)) for rows in applied), may_refuse=False)
        if store.landed.expired.records:
            _forget_expired(context, erased)
        texts = {
            text for name in context.table.columns for text in _texts(theirs[name]) if SHORTEST_TEXT <= len(text) <= 200
        }
    with locked(engine, table.name) as store:
        if store.has("history") and not table.history and f"{table.name}_history" not in engine.project.tables:
            # It is no longer kept up, so it cannot be mended.
            store.remove("history")
    return set(sorted(texts)[:_MOST_TEXTS])


def _theirs(stored: StoredTable, table: Table, erased: Erased) -> pa.Table:
    return stored.stacked(rows.filter(erased.is_theirs(table.subject, rows)) for rows in stored.scan())


def _texts(values: Any) -> Iterator[str]:
    for child in values.flatten() if pa.types.is_struct(values.type) else ():
        yield from _texts(child)
    yield from values.drop_null().to_pylist() if values.type == pa.string() else ()


def _forget_expired(context: WriteContext, erased: Erased) -> None:
    store, table = context.store, context.table
    theirs = _theirs(store["journal"], table, erased)
    if not (theirs := theirs.filter(mask(theirs["_has_key"]))):
        return
    keys = distinct(theirs.select(table.key))
    # A key that has no row has only the person's deletes left.
    without_row = Keys(Keys(store["silver"].pick(Keys(keys)).select(table.key)).leave_out(keys))
    entries = pa.concat_tables([theirs, store["journal"].pick(without_row)])
    in_bronze = Keys(bronze.named(store, Keys(record_ids(entries))).select(RECORD_ID))
    store.writer("journal").delete(entries.filter(~in_bronze.holds(record_ids(entries))), ["_position"])
    context.progress.revision += 1
    publish.refold_keys(context, keys)


def unread_records(store: TableStore, table: Table) -> int:
    """The held records that name nobody."""
    subjects = list(dict.fromkeys(table.subject.values()))
    held = (rows.filter(has_op(rows, HELD)) for rows in store["journal"].scan([*subjects, "_op"]))
    return sum(
        not any(value is not None for value in row.values())
        for rows in held
        for row in rows.select(subjects).to_pylist()
    )


def _lacking(rows: DataFrame, others: DataFrame, condition: str) -> DataFrame:
    from pyspark.sql import functions as F

    return rows.alias("_l").join(others.alias("_r"), F.expr(condition), "left_anti")


def from_converted(engine: Engine, name: str, subject: dict[str, str], erased: Erased, pending: Pending) -> None:
    path, is_theirs = catalog.path_of(engine.project, name), erased.as_sql(subject)
    with engine.explaining(name), exclusive(engine, CONVERTED_LOCK):
        if count := read_table(engine.spark, path).where(is_theirs).count():
            pending.records[name] = pending.records.get(name, 0) + count
            pending.save(engine.project)
            engine.spark.sql(f"DELETE FROM {sql.delta(path)} WHERE {is_theirs}")


def from_training_set(engine: Engine, name: str, erased: Erased) -> None:
    """Drop the labels whose features are gone, and move the pin to the version that has none of the person's."""
    project = engine.project
    with engine.explaining(f"training.{name}"), exclusive(engine, training_sets.LOCK):
        recipe, labels = training_sets.recipe_of(project, name), training_sets.labels_path(project, name)
        now, spark = DeltaLog(catalog.path_of(project, recipe.features)), engine.spark
        keys, same = (
            list(map(sql.name, recipe.keys)),
            sql.all_of(f"_l.{k} <=> _r.{k}" for k in map(sql.name, recipe.keys)),
        )
        stored = read_table(spark, project.storage / "training" / name)
        renamed = f"feature_{recipe.feature_time}"
        matched_at = renamed if renamed in stored.columns else recipe.feature_time
        had = stored.where(f"{sql.name(matched_at)} IS NOT NULL").select(*keys)
        if then := training_sets.pinned(project, recipe):
            had = had.union(old_versions.rows_of(engine, then, name).select(*keys))
        gone = _lacking(had.distinct(), read_table(spark, now.path), same)
        kept = _lacking(read_table(spark, labels), gone, same)
        if source := project.tables.get(recipe.labels.removeprefix("silver.")):
            kept = kept.where(f"NOT {erased.as_sql({k: c for k, c in source.subject.items() if c in kept.columns})}")
        kept = kept.localCheckpoint()
        kept.write.format("delta").mode("overwrite").save(str(labels))
        recipe.features_id, recipe.features_version = now.id, now.version
        training_sets.write(engine, recipe)
        training_sets.save(project, recipe)


def forget_samples(engine: Engine, table: Table) -> None:
    """Checks keep rows that failed, and values that they observed."""
    store = TableStore(engine, table.name)
    drop_samples(store)
    for folder in (store.state_folder / "validations", engine.project.runtime / "data_docs"):
        remove_tree(folder)
