"""One change to one row, as each tool writes it. `op` is c, u or d, and `place` its position in the source's log."""

import json

from debezium_records import START
from lake import Record


def canal(op, row, place, old=None):
    kind = {"c": "INSERT", "u": "UPDATE", "d": "DELETE"}[op]
    texts = {name: value if value is None else str(value) for name, value in row.items()}
    where = {"database": "shop", "table": "t", "es": START, "id": place, "pkNames": ["id"]}
    return Record({"data": [texts], "old": old and [old], "isDdl": False, "type": kind} | where)


def maxwell(op, row, place, old=None, **more):
    kind = {"c": "insert", "u": "update", "d": "delete"}[op]
    where = {"database": "shop", "table": "t", "ts": START // 1000, "position": f"master.000001:{place}"}
    return Record(where | {"type": kind, "data": row} | ({"old": old} if old else {}) | more)


def dms(op, row, place, old=None):
    kind = {"c": "insert", "u": "update", "d": "delete"}[op]
    where = {"schema-name": "shop", "table-name": "t", "commit-timestamp": f"2026-01-01T00:00:00.{place:06}Z"}
    metadata = {"timestamp": "2026-01-01T00:00:01Z", "record-type": "data", "operation": kind} | where
    return Record({"data": row | {f"BI_{name}": value for name, value in (old or {}).items()}, "metadata": metadata})


def goldengate(op, row, place, old=None):
    images = {"before": row if op == "d" else old, "after": None if op == "d" else row}
    # The clock runs backwards.
    where = {"table": "SHOP.T", "pos": f"{place:023}", "op_ts": f"2026-01-01 00:00:00.{999_999 - place:06}"}
    return Record(where | {"op_type": {"c": "I", "u": "U", "d": "D"}[op]} | images)


def mongodb(op, row, place, **more):
    document = {"_id": row["id"]} | {name: value for name, value in row.items() if name != "id"}
    source = {"connector": "mongodb", "ts_ms": START + place // 10 * 1000, "ord": place % 10}
    value = {"after": None if op == "d" else json.dumps(document), "source": source, "op": op, "ts_ms": START}
    return Record(value | more, {"id": json.dumps(row["id"])})


WRITERS = {"canal": canal, "maxwell": maxwell, "dms": dms, "goldengate": goldengate, "debezium-mongodb": mongodb}


def columns_for(record_format, columns):
    is_mongodb = record_format == "debezium-mongodb"
    return columns | ({"id": {"type": columns["id"], "from": "_id"}} if is_mongodb else {})
