"""Avro, Protobuf and JSON Schema on a real registry, Apicurio."""

import base64
import contextlib
import datetime
import io
import json
import random
import urllib.error
import urllib.request
import uuid
from decimal import Decimal
from unittest import mock

import fastavro
import pytest
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from lakehouse_orchestration.config.errors import Unavailable

import outside_servers
from http_stub import QuietHandler, listening
from lake import Record
from proto_messages import COMMON, message_class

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

    class Door(QuietHandler):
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

    with listening(Door) as url:
        yield url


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


CHANGES = """
syntax = "proto3";
package shop;
import "common.proto";
import "confluent/meta.proto";
import "confluent/type/decimal.proto";
message Key { int32 id = 1; }
message Envelope {
  Value before = 1;
  Value after = 2;
  Source source = 3;
  string op = 4;
  message Source { string connector = 1; optional int64 lsn = 2; }
  message Value {
    int32 id = 1;
    confluent.type.Decimal price = 2 [(confluent.field_meta) = {params: [
      {key: "precision", value: "10"}, {key: "scale", value: "2"}]}];
    optional int64 at = 3 [(confluent.field_meta) = {params: [
      {key: "connect.name", value: "io.debezium.time.MicroTimestamp"}]}];
    Address address = 4;
  }
}
"""


def test_debezium_in_protobuf_from_confluents_serializer_is_drafted_and_read(lake, registry):
    client, topic = registry[0], lake.topic("t")
    client.register_schema(f"{topic}-common", Schema(COMMON, "PROTOBUF"))
    schema = Schema(CHANGES, "PROTOBUF", [SchemaReference("common.proto", f"{topic}-common", 1)])

    def serializer(name, part):
        client.register_schema(f"{topic}-{part}", schema)
        kind = message_class(name, CHANGES)
        # This Apicurio cannot give a schema in the binary form that the serializer asks for, so it is told the id.
        found = client.get_latest_version(f"{topic}-{part}")
        told = mock.Mock(wraps=client, lookup_schema=lambda *_, **__: found)
        own = ProtobufSerializer(kind, told, {"auto.register.schemas": False, "subject.name.strategy.type": "TOPIC"})
        return lambda fields: own(kind(**fields), SerializationContext(topic, part))

    key, value = serializer("Key", MessageField.KEY.value), serializer("Envelope", MessageField.VALUE.value)

    def change(op, number, lsn):
        price = {"value": (-1234).to_bytes(2, signed=True), "scale": 2}
        row = {"id": number, "price": price, "at": 1767225600000123, "address": {"city": "Lyon"}}
        source = {"connector": "postgresql", "lsn": lsn}
        return Record(value({"op": op, "source": source} | ({} if op == "d" else {"after": row})), key({"id": number}))

    lake.configure(schema_registry={"url": registry[1], **LOGIN})
    lake.create_topic("t")
    lake.produce("t", [change("c", 1, 1), change("d", 2, 3), change("c", 2, 2)])
    lake.run("add", topic)
    lake.sync("t")
    at = datetime.datetime(2026, 1, 1, 0, 0, 0, 123)
    assert lake.rows("t", "id", "price", "at", "address") == [(1, Decimal("-12.34"), at, {"city": "Lyon"})]
    assert lake.project.table("t").columns["price"].type == "decimal(10,2)"
    lake.run("check", "--live")
    lake.assert_sound("t")


def test_json_schema_gives_the_types(lake, registry):
    at = {"type": "integer", "title": "io.debezium.time.MicroTimestamp", "connect.index": 1}
    properties = {"id": {"type": "integer", "connect.type": "int32"}, "at": {"oneOf": [{"type": "null"}, at]}}
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object", "properties": properties}
    number = registry[0].register_schema(f"{lake.topic('t')}-value", Schema(json.dumps(schema), "JSON"))
    lake.configure(schema_registry={"url": registry[1], **LOGIN})
    lake.create_topic("t")
    lake.produce("t", [b"\0" + number.to_bytes(4) + b'{"id": 1, "at": 1767225600000123}'])
    lake.run("add", lake.topic("t"))
    lake.sync("t")
    assert lake.rows("t", "id", "at") == [(1, datetime.datetime(2026, 1, 1, 0, 0, 0, 123))]
