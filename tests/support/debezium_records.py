"""Change records as Debezium writes them without an embedded schema."""

import json

from lake import Record

PLACEHOLDER = "__debezium_unavailable_value"
START = 1_767_225_600_000


def envelope(op, row, source, sent):
    images = {"before": row if op == "d" else None, "after": None if op in "dt" else row}
    return {**images, "source": source, "op": op, "ts_ms": START + sent}


def postgres(op, row, lsn, *, commit=None, sent=None, at=None, snapshot="false", partition=0, headers=None, key=None):
    """`commit` is the LSN of the commit before this change's; `at` its own commit's time."""
    last_commit = None if op == "r" and snapshot != "incremental" else str(lsn - 1 if commit is None else commit)
    source = {
        "connector": "postgresql",
        "snapshot": snapshot,
        "lsn": None if snapshot == "incremental" else lsn,
        "sequence": json.dumps([last_commit, str(lsn)]),
        "ts_ms": START + (lsn if at is None else at),
    }
    key = key or ({"id": row["id"]} if row else None)
    return Record(envelope(op, row, source, lsn if sent is None else sent), key, partition, headers or {})


def mysql(op, row, file, pos, index=0, **source):
    place = {"connector": "mysql", "file": file, "pos": pos, "row": index, "ts_ms": START} | source
    return Record(envelope(op, row, place, source.get("sent", 0)), {"id": row["id"]})


def sql_server(op, row, commit, change=None, serial=None, **source):
    place = {"connector": "sqlserver", "commit_lsn": commit, "change_lsn": change, "event_serial_no": serial} | source
    return Record(envelope(op, row, place, 0), {"id": row["id"]})
