"""The Delta properties and write settings that a declaration gives each layer."""

from __future__ import annotations

from lakehouse_orchestration.engine import sql
from lakehouse_orchestration.engine.delta_log import DeltaLog
from lakehouse_orchestration.project.column import leaf_types
from lakehouse_orchestration.project.table import Table

CHANGE_FEED = "delta.enableChangeDataFeed"
_STATISTICS = "delta.dataSkippingStatsColumns"
_FEWEST_ROWS, _MOST_ROWS, _FILES = 100_000, 5_000_000, 200


def properties(table: Table, layer: str) -> dict[str, str | None]:
    """None for a property that the layer must not have."""
    # Upkeep trims the log, since it knows who still reads it.
    return {"delta.enableExpiredLogCleanup": "false", **_own_properties(table, layer)}


def _own_properties(table: Table, layer: str) -> dict[str, str | None]:
    if layer in ("bronze", "quarantine"):
        # Statistics of raw values would cost time, and copy personal data into the log.
        return {_STATISTICS: "topic,partition,offset,timestamp,batch,size"}
    if layer == "journal":
        # It is only ever searched by key.
        names = list(table.columns)
        wanted = names[: names.index(table.identity[0]) + 1] if table.identity else []
        leaves = sum(len(leaf_types(table.columns[name].data_type)) for name in wanted)
        return {"delta.dataSkippingNumIndexedCols": str(leaves)}
    # It slows each MERGE. Left out, it stays as it is, and gold turns it on when a model needs it.
    has_feed = bool(table.windows) or table.change_feed
    found: dict[str, str | None] = {} if has_feed is None else {CHANGE_FEED: "true" if has_feed else None}
    if layer == "history":
        return found
    layout = table.layout
    keys = [name for name in table.identity[:1] if name not in layout.partition_by]
    return found | {
        _STATISTICS: sql.names(dict.fromkeys([*layout.statistics, *keys])) if layout.statistics else None,
        "delta.autoOptimize.optimizeWrite": "true" if layout.optimize_writes else None,
        "delta.autoOptimize.autoCompact": "true" if layout.auto_compact else None,
    }


def comments(table: Table, layer: str) -> dict[str, str]:
    described = table.columns.items() if layer in ("silver", "history") else ()
    return {name: column.description for name, column in described if column.description}


def rows_a_file(table: Table, layer: str, log: DeltaLog) -> int:
    """Where a write starts a new file; 0 for nowhere.

    A MERGE rewrites whole files, and its rows come sorted by key. Cut short, each file holds a range of keys, and a
    change to recent keys leaves the others alone.
    """
    is_merged = layer in ("silver", "history") and bool(table.identity)
    if not is_merged or table.layout.file_size or table.layout.auto_compact:
        return 0
    return min(_MOST_ROWS, max(_FEWEST_ROWS, log.rows // _FILES))


def parquet_settings(table: Table, layer: str) -> dict[str, str]:
    if layer not in ("silver", "history"):
        return {}
    layout = table.layout
    filters = {f"parquet.bloom.filter.enabled#{name}": "true" for name in layout.bloom_filters}
    return {
        **({"spark.sql.parquet.compression.codec": layout.compression} if layout.compression != "zstd" else {}),
        # Else each filter takes a megabyte, however few the rows.
        **(filters | {"parquet.bloom.filter.adaptive.enabled": "true"} if filters else {}),
    }
