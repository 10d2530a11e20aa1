"""Protobuf messages that Google's own library wrote."""

import datetime
import random
from decimal import Decimal

import pyarrow
import pytest

from lakehouse_orchestration.core.formats.protobuf import Reader
from lakehouse_orchestration.core.json_values import encode
from lakehouse_orchestration.sources.proto_files import compiled
from lakehouse_orchestration.sources.writer_schema import WriterSchema

from in_memory import apply
from mutations import RECORDS
from proto_messages import COMMON, ORDERS, message_class

TAG = b"\0\0\0\0\1"
# The second message of the file, and the first inside that.
LINE = TAG + bytes([4, 2, 0])
SCHEMAS = {TAG: WriterSchema("PROTOBUF", ORDERS, compiled(ORDERS, {"common.proto": COMMON}))}


def load(records, columns):
    return apply(records, columns, source={"encoding": "protobuf"}, schemas=SCHEMAS)


def test_every_kind_of_field():
    order = message_class("Order")(
        id=1,
        placed={"seconds": 1767225600, "nanos": 123000},
        total={"value": (-1234).to_bytes(2, signed=True), "precision": 9, "scale": 2},
        state="PAID",
        address={"city": "Lyon"},
        counts={"a": 1},
        huge=2**64 - 1,
        note={"value": ""},
        ratios=[0.1],
    )
    expected = {
        "id": ("int", 1),
        "placed": ("timestamp", datetime.datetime(2026, 1, 1, 0, 0, 0, 123, datetime.UTC)),
        "total": ("decimal(9,2)", Decimal("-12.34")),
        "state": ("string", "PAID"),
        "address": ("struct<city:string>", {"city": "Lyon"}),
        "counts": ("map<string,int>", [("a", 1)]),
        "huge": ("decimal(20,0)", 2**64 - 1),
        "note": ("string", ""),
        "ratios": ("array<double>", [0.1]),
        "unsent": ("int", 0),
        "absent": ("int", None),
    }
    outcome = load([TAG + b"\0" + order.SerializeToString()], {name: kind for name, (kind, _) in expected.items()})
    assert outcome.rows("t", *expected) == [tuple(value for _, value in expected.values())]


def test_damaged_messages_are_held_or_read_exactly():
    rng, line, records = random.Random(1), message_class("Basket.Line"), []
    for number in range(RECORDS):
        content = LINE + line(id=number + 1, sku="é", qty=number).SerializeToString()
        at = rng.randrange(len(content))
        records.append(content[:at] + rng.randbytes(rng.randrange(3)) + content[at + rng.randrange(3) :])
    changes = load(records, {"id": "int", "sku": "string", "qty": "bigint"}).changes.to_pylist()
    applied = [(each, record) for each, record in zip(changes, records, strict=True) if each["_op"] != "held"]
    assert RECORDS / 10 < len(applied) < RECORDS * 0.9
    for change, record in (each for each in applied if each[1].startswith(LINE)):
        sent = line.FromString(record.removeprefix(LINE))
        assert (change["id"], change["sku"], change["qty"]) == (sent.id, sent.sku, sent.qty)


def test_many_messages_at_once_are_read_as_each_alone():
    rng, order, reader = random.Random(1), message_class("Order"), Reader(SCHEMAS[TAG])
    fields = {
        "placed": {"seconds": 1767225600, "nanos": 123000},
        "total": {"value": b"\1", "scale": 2},
        "state": "PAID",
        "address": {"city": "Lyon"},
        "counts": {"a": 1},
        "huge": 2**64 - 1,
        "note": {"value": ""},
        "ratios": [0.1, -0.0],
        "absent": 0,
    }
    orders = [order(id=n, **{name: fields[name] for name in fields if rng.random() < 0.5}) for n in range(50)]
    contents = [each.SerializeToString() for each in orders]
    values, fits = reader.scan(pyarrow.array([*(b"\0" + each for each in contents), LINE[len(TAG) :]]))
    assert fits.tolist() == [True] * 50 + [False]
    assert [encode(each) for each in values] == [encode(reader.read((0,), each)) for each in contents]
    assert [each["address"] for each in values] == [
        {"city": "Lyon"} if each.HasField("address") else None for each in orders
    ]


@pytest.mark.parametrize(
    "damage", [b"\xf8\x07\x01", b"\x2a\x03\xf8\x07\x01", b"\x12\x06\x10\x80\x94\xeb\xdc\x03", b"\x2a\x09"]
)
def test_one_damaged_message_among_many_is_held(damage):
    """An unknown field, one inside the address, a time with a billion nanoseconds, and a message that is cut off."""
    records = [TAG + b"\0" + message_class("Order")(id=n + 1).SerializeToString() for n in range(400)]
    records[7] += damage
    outcomes = load(records, {"id": "int"}).changes["_op"].to_pylist()
    assert [number for number, outcome in enumerate(outcomes) if outcome == "held"] == [7]


def test_a_message_with_an_extension_is_held():
    text = """syntax = "proto2"; package shop; message Row { optional int32 id = 1; extensions 2 to 9; }
        extend Row { optional int32 more = 2; }"""
    schemas = {TAG: WriterSchema("PROTOBUF", text, compiled(text, {}))}
    records = [TAG + b"\0\x08\x01"] * 400 + [TAG + b"\0\x08\x02\x10\x05"]
    outcome = apply(records, {"id": "int"}, source={"encoding": "protobuf"}, schemas=schemas)
    assert [each == "held" for each in outcome.changes["_op"].to_pylist()] == [False] * 400 + [True]
