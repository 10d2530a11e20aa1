"""`format: maxwell`: Maxwell's row events, in the order of their `position` where that is on."""

from __future__ import annotations

import pyarrow.compute as pc

from lakehouse_orchestration.config.table import Table
from lakehouse_orchestration.core.columns import DELETE, MARKER, UNPOSITIONED, UPSERT
from lakehouse_orchestration.core.comparison import Mask, is_among, is_set, numbers, where
from lakehouse_orchestration.core.formats.envelope import (
    LAST,
    Documents,
    Envelope,
    binlog_places,
    instants,
    labelled,
    log_positions,
    note_missing_parts,
    old_keys_in,
    on_servers,
    only_of,
    operations_of,
)
from lakehouse_orchestration.core.formats.format import Format, no_key
from lakehouse_orchestration.core.json_values import integers_in, integers_of, texts_of
from lakehouse_orchestration.core.objects import Objects

_OPERATIONS = {"insert": UPSERT, "update": UPSERT, "bootstrap-insert": UPSERT, "delete": DELETE}
_OPERATIONS |= dict.fromkeys(("bootstrap-start", "bootstrap-complete", "heartbeat"), MARKER)
_OPERATIONS |= {f"{kind}-{verb}": MARKER for kind in ("table", "database") for verb in ("create", "alter", "drop")}


def is_own(bodies: Objects) -> Mask:
    return bodies.has("database") & bodies.has("ts") & is_among(texts_of(bodies["type"]), list(_OPERATIONS))


def envelope(table: Table, documents: Documents) -> Envelope:
    body, problems = Objects(documents.bodies), dict[int, str]()
    codes, rows = texts_of(body["type"]), Objects(body["data"])
    operations = operations_of(codes, _OPERATIONS, documents, problems)
    file, place = pc.extract_regex(texts_of(body["position"]), r"^(?P<file>.*):(?P<place>\d+)$").flatten()
    is_copied = is_among(codes, ["bootstrap-insert"])
    binlog = where(~is_copied, binlog_places(file, integers_in(place))[1])
    # A transaction's last row has no `xoffset`.
    within = numbers(integers_of(body["xoffset"]), LAST)
    found = Envelope(
        only_of(table, operations, problems, body["database"], body["table"]),
        rows,
        None,
        problems,
        old_rows=old_keys_in(table, rows, body["old"]),
        source_positions=log_positions(table, is_set(binlog), numbers(binlog), within),
        times=instants(millis=(numbers(integers_of(body["ts"])).clip(0, 2**40) * 1000).tolist()),
        snapshots=labelled(len(body), (is_copied, UNPOSITIONED)),
        binlog=on_servers(binlog, body["server_id"]) if table.source.order == "source" else None,
    )
    return note_missing_parts(table, found, is_among(codes, ["update"]))


FORMAT = Format(envelope, is_own, key=no_key, key_names="primary_key_columns", table_name=[["database"], ["table"]])
