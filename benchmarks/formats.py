"""The same 1,000,000 orders as each tool writes them, against Debezium JSON."""

import base64
import json

import pyarrow
import pyarrow.parquet
from google.protobuf import descriptor_pb2, message_factory

from benchmarks.shapes import COUNT, registry
from benchmarks.workload import COLUMNS
from lakehouse_orchestration.sources.proto_files import compiled

_WHEN = "2026-01-01 00:00:00.000000"
_MYSQL_TYPES = COLUMNS | {"status": "varchar(20)"}
_PROTO = """syntax = "proto3";
message Envelope {
  Row before = 1; Row after = 2; Source source = 3; string op = 4; int64 ts_ms = 5; int64 ts_us = 6;
  message Row { int64 id = 1; int64 customer_id = 2; string amount = 3; string status = 4; int64 revision = 5; }
  message Source {
    string version = 1; string connector = 2; string name = 3; int64 ts_ms = 4; string snapshot = 5; string db = 6;
    string sequence = 7; string schema = 8; string table = 9; int64 txId = 10; int64 lsn = 11; optional int64 xmin = 12;
    optional string origin = 13; optional int64 origin_lsn = 14;
  }
}"""


def _row(change):
    return change["after"] | {"amount": int.from_bytes(base64.b64decode(change["after"]["amount"])) / 100}


def _source(change, **own):
    kept = ("version", "name", "ts_ms", "snapshot", "db", "schema", "table")
    return change | {"source": {name: change["source"][name] for name in kept} | own}


def _sql_server(change, place):
    lsn = f"00000027:{place >> 16:08x}:{place & 0xFFFF:04x}"
    return _source(change, connector="sqlserver", change_lsn=lsn, commit_lsn=lsn, event_serial_no=1)


def _oracle(change, place):
    return _source(change, connector="oracle", scn=str(place), commit_scn=str(place + 1), txId="0a001b00c8020000")


def _mongodb(change, place):
    row = _row(change)
    document = {"_id": {"$numberLong": str(row.pop("id"))}} | row
    document |= {"amount": {"$numberDecimal": str(row["amount"])}, "revision": {"$numberLong": str(place)}}
    return _source(change, connector="mongodb", ord=place) | {"after": json.dumps(document), "updateDescription": None}


def _canal(change, place):
    where = {"database": "shop", "table": "orders", "es": change["ts_ms"], "ts": change["ts_ms"], "id": place}
    described = {"mysqlType": _MYSQL_TYPES, "sqlType": dict.fromkeys(COLUMNS, -5), "pkNames": ["id"], "sql": ""}
    data = [{name: str(value) for name, value in _row(change).items()}]
    return {"data": data, "old": None, "isDdl": False, "type": "INSERT"} | where | described


def _maxwell(change, place):
    where = {"database": "shop", "table": "orders", "ts": change["ts_ms"] // 1000, "position": f"bin.000001:{place}"}
    return where | {"type": "insert", "xid": place, "commit": True, "data": _row(change)}


def _dms(change, place):
    when = f"{_WHEN.replace(' ', 'T')}Z"
    own = {"timestamp": when, "record-type": "data", "operation": "insert", "partition-key-type": "primary-key"}
    own |= {"schema-name": "shop", "table-name": "orders", "transaction-id": place, "transaction-record-id": 1}
    return {"data": _row(change), "metadata": own | {"commit-timestamp": when}}


def _goldengate(change, place):
    where = {"table": "SHOP.ORDERS", "op_ts": _WHEN, "current_ts": _WHEN, "pos": f"{place:020}"}
    return where | {"op_type": "I", "primary_keys": ["id"], "after": _row(change)}


def _as_json(write):
    def encode(value):
        change = json.loads(value)
        return json.dumps(write(change, change["source"]["lsn"]), separators=(",", ":"))

    return encode


def _in_protobuf():
    files = map(descriptor_pb2.FileDescriptorProto.FromString, compiled(_PROTO, {}))
    envelope = message_factory.GetMessages(list(files))["Envelope"]

    def encode(value):
        change = json.loads(value)
        change["after"]["amount"] = str(_row(change)["amount"])
        del change["transaction"]
        return b"\0\0\0\0\1\0" + envelope(**change).SerializeToString()

    return encode


def formats(bench):
    print(f"{COUNT:,} events into an empty table, against Debezium JSON from PostgreSQL")
    cases = {
        "debezium": ({"format": "debezium"}, str),
        "sql_server": ({"format": "debezium"}, _as_json(_sql_server)),
        "oracle": ({"format": "debezium"}, _as_json(_oracle)),
        "mongodb": ({"format": "debezium-mongodb"}, _as_json(_mongodb)),
        **{
            write.__name__[1:]: ({"format": write.__name__[1:]}, _as_json(write))
            for write in (_canal, _maxwell, _dms, _goldengate)
        },
        "protobuf": ({"format": "debezium", "encoding": "protobuf"}, _in_protobuf()),
        "parquet": (None, None),
    }
    ids = pyarrow.array(range(COUNT))
    rows = dict.fromkeys(COLUMNS, ids) | {"amount": ids.cast(pyarrow.decimal128(22, 2))}
    pyarrow.parquet.write_table(pyarrow.table(rows | {"status": ["placed"] * COUNT}), bench.root / "orders.parquet")
    with registry(_PROTO, "PROTOBUF") as url, bench.settings(schema_registry={"url": url}):
        seconds = {}
        for name, (source, encode) in cases.items():
            columns = COLUMNS | ({"id": {"type": "bigint", "from": "_id"}} if name == "mongodb" else {})
            topic = f"in_{name}"
            own = source | {"topic": topic} if source else {"files": "orders.parquet", "format": "dms"}
            bench.declare(topic, source=own, columns=columns)
            if encode:
                bench.produce(topic, range(COUNT), "c", encode=encode)
            seconds[name] = bench.sync(topic)
            assert bench.count(topic) == COUNT
            print(f"  {name:12} {seconds[name]:5.1f} s, {seconds[name] / seconds['debezium']:.2f} times as long")
