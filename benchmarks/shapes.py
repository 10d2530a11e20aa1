"""The same 1,000,000 orders in other encodings and kinds of table, against plain Debezium JSON."""

import base64
import contextlib
import http.server
import io
import json
import threading

import fastavro

from benchmarks.memory import Peak
from benchmarks.workload import COLUMNS

COUNT = 1_000_000
_ROW = {"id": "int64", "customer_id": "int64", "amount": "bytes", "status": "string", "revision": "int64"}
_SOURCE = dict.fromkeys(("version", "connector", "name", "snapshot", "db", "sequence", "schema", "table"), "string")
_SOURCE |= dict.fromkeys(("ts_ms", "txId", "lsn", "xmin", "origin_lsn"), "int64") | {"origin": "string"}
_REST = {"op": "string", "ts_ms": "int64", "ts_us": "int64"}
_DECIMAL = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
_ADDRESS = '"address":{"city":"Lyon","zip":"69001","lines":["12 rue Neuve","2nd floor"]},"status"'


def _connect_fields(kinds):
    described = ({"field": name, "type": kind, "optional": True} for name, kind in kinds.items())
    return [each | _DECIMAL if each["field"] == "amount" else each for each in described]


def _with_schema():
    """As Kafka Connect's JSON converter sends it by default."""
    structs = {"before": _ROW, "after": _ROW, "source": _SOURCE}
    fields = [
        {"field": name, "type": "struct", "optional": True, "fields": _connect_fields(kinds)}
        for name, kinds in structs.items()
    ]
    schema = json.dumps({"type": "struct", "fields": fields + _connect_fields(_REST)}, separators=(",", ":"))
    return lambda value: f'{{"schema":{schema},"payload":{value}}}'


def _avro_fields(kinds):
    decimal = {"type": "bytes", "logicalType": "decimal", "precision": 12, "scale": 2}
    types = {"int64": "long", "string": "string", "bytes": decimal}
    return [{"name": name, "type": ["null", types[kind]]} for name, kind in kinds.items()]


_AVRO = {
    "type": "record",
    "name": "Envelope",
    "fields": [
        {"name": "before", "type": ["null", {"type": "record", "name": "Value", "fields": _avro_fields(_ROW)}]},
        {"name": "after", "type": ["null", "Value"]},
        {"name": "source", "type": {"type": "record", "name": "Source", "fields": _avro_fields(_SOURCE)}},
        *_avro_fields(_REST),
    ],
}


def _in_avro():
    schema = fastavro.parse_schema(_AVRO)

    def encode(value):
        change, body = json.loads(value), io.BytesIO()
        change["after"]["amount"] = base64.b64decode(change["after"]["amount"])
        fastavro.schemaless_writer(body, schema, change)
        return b"\0\0\0\0\1" + body.getvalue()

    return encode


@contextlib.contextmanager
def registry(schema, kind):
    """It answers every question with the one schema."""

    class Answer(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                json.dumps({"subject": "s", "id": 1, "version": 1, "schema": schema, "schemaType": kind}).encode()
            )

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Answer) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def shapes(bench):
    print(f"{COUNT:,} events into an empty table, against plain JSON")
    nested = COLUMNS | {"address": "struct<city:string,zip:string,lines:array<string>>"}
    cases = {
        "plain": ({}, str),
        "embedded_schema": ({}, _with_schema()),
        "nested": ({"columns": nested}, lambda value: value.replace('"status"', _ADDRESS)),
        "with_history": ({"history": True}, str),
        "avro": ({"source": {"topic": "avro", "format": "debezium", "encoding": "avro"}}, _in_avro()),
        "csv": ({"source": {"files": "orders.csv", "encoding": "csv"}}, None),
    }
    lines = (f"{key},{key % 9973},{10 + key % 1000 / 100:.2f},placed,{key * 8}\n" for key in range(COUNT))
    (bench.root / "orders.csv").write_text(",".join(COLUMNS) + "\n" + "".join(lines))
    with registry(json.dumps(_AVRO), "AVRO") as url, bench.settings(schema_registry={"url": url}):
        seconds = {}
        for name, (keys, encode) in cases.items():
            bench.declare(name, **keys)
            if encode:
                bench.produce(name, range(COUNT), "c", encode=encode)
            with Peak(bench.processes) as peak:
                seconds[name] = bench.sync(name)
            assert bench.count(name) == COUNT
            ratio = seconds[name] / seconds["plain"]
            print(f"  {name:16} {seconds[name]:5.1f} s, {ratio:.2f} times as long, peak {peak.gigabytes:.1f} GB")
