"""Brings the stored layers to the layout that the table file declares."""

from __future__ import annotations

import logging

from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.layers import arrangement
from lakehouse_orchestration.layers.store import layer_columns
from lakehouse_orchestration.pipeline.work import Work

log = logging.getLogger(__name__)

# Delta keeps clustering columns where delta-rs cannot read them.
CLUSTERED_BY = "lakehouse.clusteredBy"


def arrange(work: Work) -> None:
    """With nothing to change, it needs no JVM."""
    store, layout, silver = work.store, work.table.layout, work.store["silver"]
    clustering = sql.names(layout.cluster_by)
    if silver.log.properties.get(CLUSTERED_BY, clustering) != clustering:
        _uncluster(work)
    if silver.log.partitioned_by != layout.partition_by:
        log.info("%s: rewriting silver for the changed partitions", store.name)
        work.progress.rewrites += 1
        replace = {"mode": "overwrite", "overwriteSchema": "true"}
        silver.write(store.read("silver"), store.closing_note(), partition_by=layout.partition_by, **replace)
    for layer in ("bronze", *layer_columns(work.table)):
        store[layer].set_properties(store.engine, arrangement.properties(work.table, layer))
        for statement in _comment_changes(work, layer):
            store.engine.spark.sql(statement)
            store[layer].refresh()
    if clustering and CLUSTERED_BY not in silver.log.properties:
        silver.alter(store.engine.spark, f"CLUSTER BY ({clustering})")
        silver.set_properties(store.engine, {CLUSTERED_BY: clustering})


def _comment_changes(work: Work, layer: str) -> list[str]:
    """Trino and Spark show the comments that are in the Delta log. One that the table file lacks is left alone."""
    if layer not in ("silver", "history"):
        return []
    stored, wanted, description = work.store[layer], arrangement.comments(work.table, layer), work.table.description
    changes = [
        f"ALTER TABLE {stored.sql_name} ALTER COLUMN {sql.name(name)} COMMENT {sql.literal(comment)}"
        for name, comment in wanted.items()
        if name in stored.log.columns and comment != stored.log.comments.get(name)
    ]
    if description and description != stored.log.description:
        changes.append(f"COMMENT ON TABLE {stored.sql_name} IS {sql.literal(description)}")
    return changes


def is_due(work: Work) -> bool:
    if _comment_changes(work, "silver"):
        return True
    log, layout = work.store["silver"].log, work.table.layout
    wanted = arrangement.properties(work.table, "silver") | {CLUSTERED_BY: sql.names(layout.cluster_by) or None}
    return log.partitioned_by != layout.partition_by or any(log.properties.get(key) != wanted[key] for key in wanted)


def loosen(work: Work) -> None:
    """Take off what names silver's columns, before these change. `arrange` puts it back."""
    store = work.store
    if CLUSTERED_BY in store["silver"].log.properties:
        _uncluster(work)
    store["silver"].set_properties(store.engine, {"delta.dataSkippingStatsColumns": None})


def _uncluster(work: Work) -> None:
    store = work.store
    store["silver"].set_properties(store.engine, {CLUSTERED_BY: None})
    store["silver"].alter(store.engine.spark, "CLUSTER BY NONE")
    if work.table.layout.partition_by:
        store["silver"].alter(store.engine.spark, "DROP FEATURE clustering")
