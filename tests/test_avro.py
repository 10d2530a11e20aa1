"""Avro on a real registry, Apicurio."""

import base64
import contextlib
import datetime
import http.server
import io
import json
import random
import threading
import urllib.error
import urllib.request
import uuid
from decimal import Decimal

import fastavro
import pytest
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient

from lakehouse_orchestration.config.errors import Unavailable

import outside_servers
from lake import Record

pytestmark = [pytest.mark.services, pytest.mark.xdist_group("registry")]
LOGIN = {"username": "reader", "password": "registry-secret"}


def record_schema(name, **fields):
    return {
        "type": "record",
        "name": name,
        "fields": [{"name": key} | (kind if "default" in kind else {"type": kind}) for key, kind in fields.items()],
    }


@contextlib.contextmanager
def front_door(registry):
    """Adds what this Apicurio lacks: a password, and a GUID for each id."""

    class Door(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            path, code, body = self.path, 401, b'{"error_code":401,"message":"Unauthorized"}'
            if path.startswith("/schemas/guids/"):
                path = f"/schemas/ids/{uuid.UUID(path.split('/')[-1][:36]).int % 2**31}"
            if self.headers["Authorization"] == "Basic " + base64.b64encode(":".join(LOGIN.values()).encode()).decode():
                try:
                    code, body = (
                        200,
                        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(registry + path).read(),
                    )
                except urllib.error.HTTPError as error:
                    code, body = error.code, error.read()
            self.send_response(code)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Door) as door:
        threading.Thread(target=door.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{door.server_port}"
        door.shutdown()


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with outside_servers.apicurio(tmp_path_factory.mktemp("apicurio")) as url, front_door(url) as door:
        yield SchemaRegistryClient({"url": url}), door


def encoder(registry, subject, schema):
    number = registry[0].register_schema(subject, Schema(json.dumps(schema), "AVRO"))

    def encode(value):
        body = io.BytesIO()
        fastavro.schemaless_writer(body, schema, value)
        return b"\0" + number.to_bytes(4) + body.getvalue()

    return encode


def test_several_writer_schemas_in_one_batch_and_an_outage(lake, registry):
    subject = f"{lake.topic('t')}-value"
    old = encoder(registry, subject, record_schema("item", sku="string"))
    new = encoder(registry, subject, record_schema("item", sku="string", qty={"type": "int", "default": 1}))
    tagged = new({"sku": "header", "qty": 3})
    in_header = Record(
        tagged[5:], headers={"__value_schema_id": b"\1" + uuid.UUID(int=int.from_bytes(tagged[1:5])).bytes}
    )
    lake.configure(schema_registry={"url": registry[1], **LOGIN, "password": "wrong"})
    lake.declare("t", {"sku": "string", "qty": "int"}, key=["sku"], source={"encoding": "avro"})
    with pytest.raises(Unavailable, match="schema registry"):
        lake.sync(
            "t",
            [
                old({"sku": "old"}),
                new({"sku": "new", "qty": 2}),
                in_header,
                b"abc",
                b"\0\0\0\x77\x77",
                tagged + b"more",
            ],
        )
    assert lake.reasons("t") == {}

    lake.configure(schema_registry={"url": registry[1], **LOGIN})
    lake.sync("t")
    assert lake.rows("t", "sku", "qty") == [("header", 3), ("new", 2), ("old", 1)]
    assert list(lake.reasons("t").values()) == [
        "not Avro: the record names no schema",
        "the registry does not have the schema",
        "not valid Avro for its schema",
    ]
    lake.run("check", "--live")
    encoder(registry, subject, record_schema("item", sku="string", qty="long"))
    assert "qty is int, which cannot hold every bigint" in lake.run("check", "--live", expect=2).stderr


def test_debezium_in_avro_is_drafted_read_and_fuzzed(lake, registry):
    price = {"type": "bytes", "logicalType": "decimal", "precision": 10, "scale": 2}
    row = record_schema(
        "Value", id="int", price=price, at={"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"}
    )
    source = record_schema("Source", connector="string", lsn="long")
    value = encoder(
        registry,
        f"{lake.topic('t')}-value",
        record_schema("Envelope", before=["null", row], after=["null", "Value"], source=source, op="string"),
    )
    key = encoder(registry, f"{lake.topic('t')}-key", record_schema("Key", id="int"))

    def change(op, number, lsn):
        after = None if op == "d" else {"id": number, "price": Decimal("-12.34"), "at": 1767225600000123}
        return Record(
            value({"before": None, "after": after, "source": {"connector": "postgresql", "lsn": lsn}, "op": op}),
            key({"id": number}),
        )

    lake.configure(schema_registry={"url": registry[1], **LOGIN})
    lake.create_topic("t")
    lake.produce("t", [change("c", 1, 1), change("d", 2, 3), change("c", 2, 2)])
    lake.run("add", lake.topic("t"))
    lake.sync("t")
    assert lake.rows("t", "id", "price", "at") == [(1, Decimal("-12.34"), datetime.datetime(2026, 1, 1, 0, 0, 0, 123))]

    rng, damaged = random.Random(1), [change("c", number, number) for number in range(3000)]
    for record in damaged:
        at = rng.randrange(5, len(record.value))
        record.value = record.value[:at] + rng.randbytes(rng.randrange(4)) + record.value[at + rng.randrange(3) :]
    outcomes = lake.sync("t", damaged).outcomes
    assert outcomes.total() == 3000 and outcomes["held"] == len(lake.reasons("t")) > 1000
