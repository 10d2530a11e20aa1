"""Finds the records that are about an erased person, in bronze or on their way to it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lakehouse_orchestration.changes import keyed, order, schema
from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.layers import bronze
from lakehouse_orchestration.layers.store import TableStore
from lakehouse_orchestration.pipeline.judging import Batch, judge_batch
from lakehouse_orchestration.pipeline.subjects import Erased
from lakehouse_orchestration.pipeline.work import Work
from lakehouse_orchestration.project.table import Table, Transform

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def screened(store: TableStore, table: Table, rows: DataFrame) -> DataFrame:
    """A batch for bronze, with stubs in the place of erased people's records."""
    erased = Erased(store.engine.project) if table.subject else None
    if erased is None or erased.names(table.subject) == "false":
        return rows
    rows = rows.localCheckpoint()
    return bronze.with_stubs(rows, records_of(store, table, erased, rows))


def _decoded(store: TableStore, table: Table, records: DataFrame, key: list[str], order_by: list[str]) -> Batch:
    """Only what says whose a record is, so that no rule or other column can hide that."""
    plain = {"default": None, "nullable": None}
    wanted = {*key, *order_by, *table.subject.values()}
    columns = {
        name: column if name in key else column.model_copy(update=plain)
        for name, column in table.columns.items()
        if name in wanted
    }
    bare = {"rules": [], "transform": Transform(), "delete_when": None, "new_columns": "ignore", "unique_by": []}
    narrow = table.model_copy(update=bare | {"columns": columns, "key": key, "order_by": order_by})
    # A store of its own, since decoding notes things in the progress.
    return judge_batch(Work(TableStore(store.engine, store.name), narrow), records)


def records_of(store: TableStore, table: Table, erased: Erased, records: DataFrame) -> DataFrame:
    """The ids of those to erase. It keeps the list of erased keys up to date."""
    records = records.where(f"NOT {bronze.IS_STUB}")
    batch = _decoded(store, table, records, table.key, table.order_by)
    is_theirs = erased.names(table.subject)
    found = batch.judged.where(is_theirs).selectExpr(*schema.ID_OF_CHANGE)
    if table.is_debezium:
        found = found.union(_by_old_image(store, table, erased, records, batch))
    if table.key:
        found = found.union(_by_key(store, table, erased, records, batch))
    return found.distinct().localCheckpoint()


def _by_old_image(store: TableStore, table: Table, erased: Erased, records: DataFrame, batch: Batch) -> DataFrame:
    """A delete may carry the whole old row. The decoder reads only a delete's key, so the subject is made that."""
    deletes = batch.judged.where(f"_op = '{schema.DELETE}'").select("_position")
    found = deletes.limit(0).selectExpr(*schema.ID_OF_CHANGE)
    if not batch.outcomes[schema.DELETE]:
        return found
    raw = keyed.join(records, deletes, bronze.same_record("_l", "_r._position"), "left_semi")
    raw = keyed.replaced(raw, {"key": "binary(NULL)"})
    for kind, column in table.subject.items():
        if column not in table.key:
            images = _decoded(store, table, raw, [column], []).judged
            found = found.union(images.where(erased.names({kind: column})).selectExpr(*schema.ID_OF_CHANGE))
    return found


def _by_key(store: TableStore, table: Table, erased: Erased, records: DataFrame, batch: Batch) -> DataFrame:
    """Deletes, tombstones and partial updates name no subject. A row is the person's who had it last."""
    import pyarrow

    spark, known = store.engine.spark, erased.keys_of(table.name)
    names_someone = sql.any_of(f"{sql.name(column)} IS NOT NULL" for column in table.subject.values())
    changes = order.with_epochs(batch.judged, store.progress.seen.snapshots)
    key = f"to_json({schema.key_of(table, '_l.')})"
    # In a struct, since a table may have columns of these names.
    raw = records.selectExpr(
        f"struct({sql.names(schema.RECORD_ID)}) AS _id", f"{erased.hashed('hex(key)')} AS _raw_key"
    )
    rows = keyed.join(changes, raw, bronze.same_record("_id", "_position"), "inner").selectExpr(
        "_position",
        "_raw_key",
        f"if(_has_key, {erased.hashed(key)}, NULL) AS _key",
        f"if({names_someone}, {erased.names(table.subject)}, NULL) AS _is_theirs",
    )
    by_key = (
        "PARTITION BY coalesce(_key, _raw_key, string(_position)) ORDER BY _position ROWS BETWEEN UNBOUNDED PRECEDING"
    )
    rows = rows.selectExpr(
        "*",
        f"last(_is_theirs, true) OVER ({by_key} AND CURRENT ROW) AS _was_theirs",
        f"last(_is_theirs, true) OVER ({by_key} AND UNBOUNDED FOLLOWING) AS _ends_theirs",
    ).localCheckpoint()
    if store.has("silver") and store["silver"].log.rows and not rows.where("_ends_theirs").isEmpty():
        # An old record that comes again says nothing about a row that has since passed to someone else.
        others = store.read("silver").where(f"{names_someone} AND NOT {erased.names(table.subject)}")
        others = others.selectExpr(f"{erased.hashed(f'to_json({schema.key_of(table)})')} AS _other").distinct()
        paired = keyed.join(rows, others, "_key = _other AND _ends_theirs", "left")
        is_own = {"_was_theirs": "coalesce(_is_theirs, false)", "_ends_theirs": "false"}
        changed = {name: f"if(_other IS NULL, {name}, {value})" for name, value in is_own.items()}
        rows = keyed.replaced(paired, changed).drop("_other").localCheckpoint()

    def listed(hashes: set[str]) -> DataFrame:
        return spark.createDataFrame(pyarrow.table({"hash": pyarrow.array(["", *hashes], pyarrow.string())}))

    def among(frame: DataFrame, hashes: set[str], column: str) -> DataFrame:
        return keyed.join(frame, listed(hashes).hint("broadcast"), f"{column} = _r.hash", "left_semi")

    def hashes_of(frame: DataFrame) -> set[str]:
        return set(
            frame.selectExpr("explode(array_compact(array(_key, _raw_key)))").distinct().toArrow()[0].to_pylist()
        )

    # A key that someone else has now is theirs again.
    passed_on = hashes_of(among(rows.where("NOT _ends_theirs"), known, "_key")) if known else set()
    now = (known - passed_on) | hashes_of(rows.where("_ends_theirs AND _key IS NOT NULL"))
    if now != known:
        erased.keep_keys(table.name, now)
    unnamed = among(rows.where("_was_theirs IS NULL"), now, "coalesce(_key, _raw_key)")
    return rows.where("_ends_theirs OR _was_theirs").union(unnamed).selectExpr(*schema.ID_OF_CHANGE)
