"""Brings the stored layers to the layout that the table file declares."""

from __future__ import annotations

import logging

from lakehouse_orchestration.ingest.context import ReadContext, WriteContext
from lakehouse_orchestration.spark import sql
from lakehouse_orchestration.tables import properties
from lakehouse_orchestration.tables.store import layer_columns
from lakehouse_orchestration.writers.base import Replacement

log = logging.getLogger(__name__)

# Delta keeps clustering columns where delta-rs cannot read them.
CLUSTERED_BY = "lakehouse.clusteredBy"


def arrange(context: WriteContext) -> None:
    """Only a change of `cluster_by` needs Spark."""
    store, layout, silver = context.store, context.table.layout, context.store["silver"]
    clustering = sql.names(layout.cluster_by)
    if silver.log.properties.get(CLUSTERED_BY, clustering) != clustering:
        _uncluster(context)
    if silver.log.partitioned_by != layout.partition_by:
        log.info("%s: rewriting silver for the changed partitions", store.name)
        context.progress.rewrites += 1
        replacement = Replacement(silver.log.columns, layout.partition_by)
        store.writer("silver").rewrite(silver.scan(), store.closing_note(), replacement)
    for layer in ("bronze", *layer_columns(context.table)):
        writer = store.writer(layer)
        writer.set_properties(properties.properties(context.table, layer))
        if any(changes := _comment_changes(context, layer)):
            writer.set_comments(*changes)
    if clustering and CLUSTERED_BY not in silver.log.properties:
        store.on_spark("silver").alter(f"CLUSTER BY ({clustering})")
        store.writer("silver").set_properties({CLUSTERED_BY: clustering})


def _comment_changes(context: ReadContext, layer: str) -> tuple[str | None, dict[str, str]]:
    """Trino and Spark show the comments that are in the Delta log. One that the table file lacks is left alone."""
    stored, description = context.store[layer].log, context.table.description
    wanted = properties.comments(context.table, layer).items()
    changed = {
        name: text for name, text in wanted if name in stored.columns and text != stored.schema.comments.get(name)
    }
    return description if layer in ("silver", "history") and description != stored.description else None, changed


def is_due(context: ReadContext) -> bool:
    if any(_comment_changes(context, "silver")):
        return True
    stored, layout = context.store["silver"].log, context.table.layout
    wanted = properties.properties(context.table, "silver") | {CLUSTERED_BY: sql.names(layout.cluster_by) or None}
    return stored.partitioned_by != layout.partition_by or any(
        stored.properties.get(key) != wanted[key] for key in wanted
    )


def loosen(context: WriteContext) -> None:
    """Take off what names silver's columns, before these change. `arrange` puts it back."""
    if CLUSTERED_BY in context.store["silver"].log.properties:
        _uncluster(context)
    context.store.writer("silver").set_properties({properties.STATISTICS: None})


def _uncluster(context: WriteContext) -> None:
    store = context.store
    store.writer("silver").set_properties({CLUSTERED_BY: None})
    store.on_spark("silver").alter("CLUSTER BY NONE")
    if context.table.layout.partition_by:
        store.on_spark("silver").alter("DROP FEATURE clustering")
