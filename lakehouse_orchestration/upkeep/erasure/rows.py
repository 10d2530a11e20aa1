"""Takes an erased person's rows out of the newest version of each table."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lakehouse_orchestration.changes import keyed, schema
from lakehouse_orchestration.changes.keyed import Keys
from lakehouse_orchestration.engine import catalog, sql
from lakehouse_orchestration.engine.commits import read_table
from lakehouse_orchestration.engine.delta_log import DeltaLog
from lakehouse_orchestration.engine.locks import exclusive
from lakehouse_orchestration.engine.session import Engine
from lakehouse_orchestration.gold import training_sets
from lakehouse_orchestration.layers import bronze, journal
from lakehouse_orchestration.layers.store import TableStore
from lakehouse_orchestration.pipeline import publishing, redo, screening
from lakehouse_orchestration.pipeline.opening import locked, opened
from lakehouse_orchestration.pipeline.subjects import Erased
from lakehouse_orchestration.pipeline.work import Work
from lakehouse_orchestration.project.column import leaf_types
from lakehouse_orchestration.project.files import (
    remove_tree,
)
from lakehouse_orchestration.project.table import Table
from lakehouse_orchestration.quality.results import drop_samples
from lakehouse_orchestration.upkeep.erasure.request import Pending
from lakehouse_orchestration.upkeep.targets import CONVERTED_LOCK

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# Shorter texts are found by chance.
SHORTEST_TEXT, _MOST_TEXTS = 5, 1000


def from_table(engine: Engine, table: Table, erased: Erased, pending: Pending) -> set[str]:
    """Returns texts from the person's rows, to be looked for afterwards."""
    if not TableStore(engine, table.name).has("bronze"):
        return set()
    with opened(engine, table) as work:
        store, is_theirs = work.store, erased.names(table.subject)
        found = screening.records_of(store, table, erased, bronze.read(store, 1, store.landed.batch))
        count = found.count()
        # With history, the journal keeps changes whose records have expired.
        expired = store.read("journal").where(is_theirs) if store.landed.expired.records else None
        if not count and table.name not in pending.records and (expired is None or expired.isEmpty()):
            return set()
        pending.records[table.name] = pending.records.get(table.name, 0) + count
        pending.save(engine.project)
        texts = _texts(store.read("journal" if table.identity else "silver").where(is_theirs), work.table)
        if count:
            bronze.leave_stubs(store, found)
        redo.redo(work, bronze.read(store, 1, work.progress.batch).where(bronze.IS_STUB), may_refuse=False)
        if store.landed.expired.records:
            _forget_expired(work, erased)
    with locked(engine, table.name) as store:
        if store.has("history") and not table.history and f"{table.name}_history" not in engine.project.tables:
            # It is no longer kept up, so it cannot be mended.
            store.remove("history")
    return texts


def _texts(rows: DataFrame, table: Table) -> set[str]:
    names = [name for name, column in table.columns.items() if column.type == "string"]
    names += [
        f"{sql.name(name)}.{path}"
        for name, column in table.columns.items()
        if column.data_type.name == "struct" and not any(map(column.data_type.contains, ("array", "map")))
        for path, leaf in leaf_types(column.data_type)
        if leaf.name == "string" and path.replace(".", "").isidentifier()
    ]
    listed = ", ".join(sql.name(name) if name in table.columns else name for name in names) or "''"
    texts = rows.selectExpr(f"explode(array({listed})) AS text").where(f"length(text) BETWEEN {SHORTEST_TEXT} AND 200")
    return {row[0] for row in texts.distinct().limit(_MOST_TEXTS).collect()}


def _forget_expired(work: Work, erased: Erased) -> None:
    store, table = work.store, work.table
    entries = store.read("journal").where("_has_key")
    theirs = entries.where(erased.names(table.subject))
    keys = keyed.keys_of(theirs, table).distinct().localCheckpoint()
    if keys.isEmpty():
        return
    # A key that has no row has only the person's deletes left.
    gone = keyed.having_keys(entries, keyed.lacking_keys(keys, store.read("silver"), table), table)
    ids = theirs.union(gone).select(*schema.ID_OF_CHANGE)
    ids = keyed.join(ids, store.read("bronze"), bronze.same_record("_l", "_r"), "left_anti")
    journal.forget(store, ids.distinct().localCheckpoint())
    work.progress.revision += 1
    publishing.recompute(work, Keys(table, keys))


def unread_records(store: TableStore, table: Table) -> int:
    names_nobody = sql.all_of(f"{sql.name(column)} IS NULL" for column in table.subject.values())
    return store.read("journal").where(f"_op = '{schema.HELD}' AND {names_nobody}").count()


def from_converted(engine: Engine, name: str, subject: dict[str, str], erased: Erased, pending: Pending) -> None:
    path, is_theirs = catalog.path_of(engine.project, name), erased.names(subject)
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
            had = had.union(read_table(spark, now.path, then.version).select(*keys))
        gone = keyed.join(had.distinct(), read_table(spark, now.path), same, "left_anti")
        kept = keyed.join(read_table(spark, labels), gone, same, "left_anti")
        if source := project.tables.get(recipe.labels.removeprefix("silver.")):
            kept = kept.where(f"NOT {erased.names({k: c for k, c in source.subject.items() if c in kept.columns})}")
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
