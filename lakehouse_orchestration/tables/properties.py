"""The Delta properties and write settings that a declaration gives each layer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from lakehouse_orchestration.config.column import leaf_types
from lakehouse_orchestration.config.layout import Layout
from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.spark import sql
from lakehouse_orchestration.storage.delta_log import DeltaLog
from lakehouse_orchestration.storage.delta_protocol import CHANGE_FEED
from lakehouse_orchestration.storage.project import Project

STATISTICS, INDEXED_COLUMNS = "delta.dataSkippingStatsColumns", "delta.dataSkippingNumIndexedCols"
_FEWEST_ROWS, _MOST_ROWS, _FILES = 100_000, 5_000_000, 200


def properties(table: Table, layer: str) -> dict[str, str | None]:
    """None for a property that the layer must not have."""
    # Upkeep trims the log, since it knows who still reads it.
    return {"delta.enableExpiredLogCleanup": "false", **_own_properties(table, layer)}


def _own_properties(table: Table, layer: str) -> dict[str, str | None]:
    if layer in ("bronze", "quarantine"):
        # Statistics of raw values would cost time, and copy personal data into the log.
        return {STATISTICS: "topic,partition,offset,timestamp,batch,size"}
    if layer == "journal":
        # It is only ever searched by key.
        names = list(table.columns)
        wanted = names[: names.index(table.identity[0]) + 1] if table.identity else []
        leaves = sum(len(leaf_types(table.columns[name].data_type)) for name in wanted)
        return {INDEXED_COLUMNS: str(leaves)}
    # It slows each MERGE. Left out, it stays as it is, and gold turns it on when a model needs it.
    has_feed = bool(table.windows or table.features or table.publish) or table.change_feed
    found: dict[str, str | None] = {} if has_feed is None else {CHANGE_FEED: "true" if has_feed else None}
    if layer == "history":
        return found
    layout = table.layout
    keys = [name for name in table.identity[:1] if name not in layout.partition_by]
    return found | {
        STATISTICS: sql.names(dict.fromkeys([*layout.statistics, *keys])) if layout.statistics else None,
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
    if not is_merged or table.layout.file_size or table.layout.auto_compact or table.layout.optimize_writes:
        return 0
    return min(_MOST_ROWS, max(_FEWEST_ROWS, log.rows // _FILES))


@dataclass(frozen=True)
class FileOptions:
    """`is_merged` files are searched by key in each batch; `holds_records` ones have raw records."""

    rows_a_file: int = 0
    sort_by: str | None = None
    is_merged: bool = False
    holds_records: bool = False
    compression: str = "zstd"
    bloom_filters: Sequence[str] = ()
    # What compaction aims for. It leaves a file of half this size alone.
    file_size: int = 0
    auto_compacts: bool = False
    # Upkeep gives each file its own range of the ZORDER or clustering columns.
    is_ordered: bool = False
    # Parquet's delta encoding is quicker and smaller for offsets and times. Only the journal's readers all have it.
    packs_integers: bool = False

    def with_names(self, physical_names: Mapping[str, str]) -> FileOptions:
        return replace(self, bloom_filters=[physical_names.get(name, name) for name in self.bloom_filters])


def file_options(project: Project, table: Table | None, layer: str, log: DeltaLog) -> FileOptions:
    layout = table.layout if table and layer in ("silver", "history") else Layout()
    is_merged = bool(table and table.identity) and layer in ("silver", "history")
    return FileOptions(
        rows_a_file=rows_a_file(table, layer, log) if table else 0,
        sort_by=table.identity[0] if table and is_merged else None,
        is_merged=is_merged,
        holds_records=layer in ("bronze", "quarantine"),
        compression=layout.compression,
        bloom_filters=layout.bloom_filters,
        file_size=layout.file_size or project.settings.upkeep.file_size,
        auto_compacts=layout.auto_compact,
        is_ordered=bool(layout.zorder_by or layout.cluster_by),
        packs_integers=layer == "journal",
    )
