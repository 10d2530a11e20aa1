"""Mends what a comparison has found, through bronze, so that a rebuild gives the same rows."""

from __future__ import annotations

import time

import numpy as np
import pyarrow as pa

from lakehouse_orchestration.config.errors import UsageError
from lakehouse_orchestration.config.plurals import counted
from lakehouse_orchestration.core.arrow_types import with_columns
from lakehouse_orchestration.core.columns import record_ids
from lakehouse_orchestration.core.comparison import numbers
from lakehouse_orchestration.core.decode import REMOVED
from lakehouse_orchestration.core.epochs import REPAIRS_TOPIC
from lakehouse_orchestration.core.keys import Keys
from lakehouse_orchestration.ingest import land, publish
from lakehouse_orchestration.ingest.open_table import open_for_write
from lakehouse_orchestration.operations.compare.run import Comparison
from lakehouse_orchestration.sources.databases import open_database
from lakehouse_orchestration.sources.debezium_connector import request_snapshot
from lakehouse_orchestration.sources.kafka import Kafka
from lakehouse_orchestration.spark.session import Engine
from lakehouse_orchestration.storage.locks import claimed
from lakehouse_orchestration.storage.mirrored import MirrorState
from lakehouse_orchestration.tables import audit_trail, bronze

# In bronze, the topic of the records that remove rows.


def repair(engine: Engine, name: str, found: Comparison) -> None:
    """Debezium sends the rows that differ again. It cannot send one that is gone, so those are removed here."""
    project, mirror, table = engine.project, engine.project.settings.mirrors[name], found.table
    extra = [each.stored_keys for each in found.findings.values() if each.kind == "extra"]
    wanted = [key for key, each in found.findings.items() if each.kind in ("changed", "missing")]
    if table.source.format != "debezium" or (wanted and not mirror.signals):
        raise UsageError(
            f"{table.name}: --repair needs format: debezium, and the connector's Kafka signal topic in "
            f"mirrors.{name}.signal_topic. Without those, take a new snapshot of the table."
        )
    detail = f"{counted(len(wanted), 'row')} asked for again, and {len(extra):,} removed that the database lacks"
    with audit_trail.audited(engine, "repair", table.name, detail):
        if extra:
            _remove(engine, found, pa.concat_tables(extra))
        if not wanted:
            return
        assert found.pairing
        with open_database(name, mirror, project.root) as database:
            for source in found.pairing.sources:
                condition = f"{found.pairing.key_hash_sql(database, source)} IN ({', '.join(map(str, wanted))})"
                request_snapshot(Kafka(project), mirror, source, None if found.is_cut_short else condition)
        with claimed(project, f"mirror.{name}"):
            state = MirrorState.load(project.state, name)
            state.model_copy(update={"signalled_at": time.time()}).save(project.state, name)


def _remove(engine: Engine, found: Comparison, keys: pa.Table) -> None:
    """Each row's own record lands again, marked as a removal. So any later change of its key still wins."""
    assert found.context
    with open_for_write(engine, found.table) as context:
        store = context.store
        # A row that was written from outside has no record, and goes with this.
        context.progress.revision += 1
        publish.refold_keys(context, keys)
        ids = record_ids(store["silver"].pick(Keys(keys)))
        # A key that has changed since the comparison is in the database again.
        records = bronze.named(store, Keys(ids.filter(numbers(ids["batch"]) <= found.context.progress.batch)))
        if not len(records):
            return
        mark, read_at = {"key": REMOVED, "value": audit_trail.user().encode()}, int(found.read_at.timestamp() * 1e6)
        times = np.maximum(numbers(records["order_time"]) + 1, read_at)
        place = {"topic": pa.repeat(REPAIRS_TOPIC, len(records)), "topic_id": pa.nulls(len(records), pa.string())}
        place |= {"partition": np.zeros(len(records), np.int32), "timestamp": times, "order_time": times}
        place["offset"] = store["bronze"].log.version * 2**24 + np.arange(len(records))
        headers = pa.array([[*(own or ()), mark] for own in records["headers"].to_pylist()], records["headers"].type)
        land.carry_order_times(store)
        land.append(store, context.table, with_columns(records, place | {"headers": headers}), land.Landed())
