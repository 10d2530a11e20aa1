"""The spellings and positions that Debezium's settings and databases give."""

import datetime
import math
from decimal import Decimal

import pytest

from debezium_records import mysql, postgres
from in_memory import apply
from lake import Record

DEBEZIUM = {"format": "debezium"}
COLUMNS = {"id": "int", "v": "string"}
BEEF = bytes.fromhex("deadbeef")


def logical(name, kind="int64", **parameters):
    return {"type": kind, "name": f"io.debezium.time.{name}", "parameters": parameters}


def decimal(scale):
    return {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": str(scale)}}


def change(key, value, schema):
    record = postgres("c", {"id": key, "v": value}, key + 1)
    if schema:
        fields = [{"field": "id", "type": "int32"}, schema | {"field": "v"}]
        described = {"type": "struct", "fields": [{"field": "after", "type": "struct", "fields": fields}]}
        record.value = {"schema": described, "payload": record.value}
    return record


def read(column, *sent, **source):
    """Each value, or the reason why it is held."""
    outcome = apply(
        [change(n, *each) for n, each in enumerate(sent)], COLUMNS | {"v": column}, source=DEBEZIUM | source
    )
    found = dict(outcome.rows("t", "id", "v")) | outcome.reasons
    return [found[number] for number in range(len(sent))]


def test_binary_handling_modes():
    text = {"type": "string"}
    assert read("binary", ("deadbeef", None), ("DEADBEEF", text), binary="hex") == [BEEF, BEEF]
    assert read("binary", ("3q2-7w==", None), ("3q2-7w==", text), binary="base64-url-safe") == [BEEF, BEEF]
    assert "set source.binary" in read("binary", ("deadbeef", text))[0]


def test_nanoseconds_are_kept_as_text_or_cut_on_request():
    sent = (1529507596945104100, logical("NanoTimestamp"))
    assert read("string", sent) == ["2018-06-20T15:13:16.9451041"]
    assert "nanoseconds: cut" in read("timestamp_ntz", sent)[0]
    cut = {"type": "timestamp_ntz", "nanoseconds": "cut"}
    assert read(cut, sent) == [datetime.datetime(2018, 6, 20, 15, 13, 16, 945104)]


def test_other_spellings_of_time_and_of_infinity():
    assert read("date", ("2019-07-09Z", logical("IsoDate", "string"))) == [datetime.date(2019, 7, 9)]
    ends = [(number, logical("NanoTimestamp")) for number in (2**63 - 1, -(2**63))]
    assert read({"type": "timestamp_ntz", "infinity": "clamp"}, *ends) == [datetime.datetime.max, datetime.datetime.min]
    assert read({"type": "date", "infinity": "clamp"}, (-2147472692, logical("Date", "int32"))) == [datetime.date.max]
    assert "infinity: clamp" in read("timestamp", ("infinity", logical("ZonedTimestamp", "string")))[0]


def test_each_record_is_read_by_its_own_schema():
    assert read("decimal(10,4)", ("BNI=", decimal(2)), ("BNI=", decimal(4))) == [Decimal("12.34"), Decimal("0.1234")]

    def inside(schema):
        return {"type": "array", "items": {"type": "struct", "fields": [schema | {"field": "at"}]}}

    sent = [([{"at": 1500}], inside(logical(name))) for name in ("Timestamp", "MicroTimestamp")]
    times = [each[0]["at"].time() for each in read("array<struct<at:timestamp_ntz>>", *sent)]
    assert times == [datetime.time(0, 0, 1, 500_000), datetime.time(0, 0, 0, 1500)]


def test_values_with_more_than_one_form():
    assert read("boolean", (1, {"type": "int16"}), (0, None), (True, {"type": "boolean"})) == [True, False, True]
    nan, infinity = read("float", ("NaN", {"type": "float"}), ("Infinity", None))
    assert math.isnan(nan) and infinity == math.inf
    assert read("decimal(10,2)", (12.34, decimal(2)), ("BNI=", decimal(2))) == [Decimal("12.34")] * 2
    spans = [(hours * 3600 * 10**6, logical("MicroDuration")) for hours in (-1, 100)]
    assert read("string", *spans, (86400 * 10**6, logical("MicroTime"))) == ["-01:00:00", "100:00:00", "24:00:00"]


def test_a_whole_number_with_an_exponent_is_exact():
    assert apply([b'{"id": 1, "n": 9007199254740993e0}'], {"id": "int", "n": "bigint"}).rows("t", "n") == [
        (9007199254740993,)
    ]


def test_odd_names_and_wrappings():
    columns = {"id": "int", "weight": {"type": "int", "from": "Net weight"}, "op": "string", "source": "string"}
    columns["price"] = {"type": "int", "from": "list.price"}
    sent = {"id": 1, "Net weight": 2, "op": "a", "source": "b", "list.price": 3}
    assert apply([postgres("c", sent, 1)], columns, source=DEBEZIUM).rows("t", *columns) == [(1, 2, "a", "b", 3)]
    assert "table.expand.json.payload" in apply(['{"id": 1}'], COLUMNS).reasons[0]
    own = {"id": 1, "schema": {"type": "struct", "fields": [{"field": "a"}]}, "payload": {"a": 1}}
    columns = {"id": "int", "schema": "string", "payload": "struct<a:int>"}
    assert apply([own], columns).rows("t", "id", "payload") == [(1, {"a": 1})]
    assert apply([{"data": [{"id": 1}]}], COLUMNS).reasons == {0: "the record has none of the columns"}


@pytest.mark.parametrize("copies", [1, 2])
def test_changes_that_share_a_binlog_position(copies):
    pair = [mysql("c", {"id": 1, "v": "old"}, "bin.1", 500, 1), mysql("u", {"id": 1, "v": "new"}, "bin.1", 500, 0)]
    assert apply(pair * copies, COLUMNS, source=DEBEZIUM).rows("t", "v") == [("new",)]


def test_a_read_only_incremental_snapshot_comes_before_the_next_commit():
    read_row = postgres("r", {"id": 1, "v": "read"}, 200, commit=200, snapshot="incremental")
    update = postgres("u", {"id": 1, "v": "new"}, 150, commit=200)
    assert apply([update, read_row], COLUMNS, source=DEBEZIUM).rows("t", "v") == [("new",)]


def test_one_key_in_two_spellings_and_two_keys_that_are_no_text():
    old, new = {"scale": 1, "value": "GQ=="}, {"scale": 2, "value": "APo="}
    create = postgres("c", {"id": new, "v": "kept"}, 20, headers={"__debezium.oldkey": {"id": old}})
    change_of_key = [postgres("d", {"id": old}, 20), Record(None, {"id": old}), create]
    for records in (change_of_key, [create, *change_of_key[:2]]):
        first = postgres("c", {"id": old, "v": "first"}, 10)
        found = apply([first, *records], COLUMNS | {"id": "decimal(9,3)"}, source=DEBEZIUM)
        assert found.rows("t", "id", "v") == [(Decimal("2.5"), "kept")]
    records = [postgres("c", {"id": key}, 1) for key in ("/w==", "/g==")]
    assert apply(records, {"id": "binary"}, source=DEBEZIUM).rows("t", "id") == [(b"\xfe",), (b"\xff",)]


@pytest.mark.parametrize("text", ["", "B", "BNI", "BNI==", "B=NI", "=BNI", "BN-=", "BNI=BNI=", "BNé=", "===="])
def test_a_decimal_that_is_not_base64_is_held_and_its_neighbours_are_read(text):
    rows = [{"id": key, "amount": amount} for key, amount in enumerate(["BNI=", text, None, "/w=="])]
    records = [{"op": "c", "after": row, "source": {}} for row in rows]
    outcome = apply(records, {"id": "int", "amount": "decimal(9,2)"}, source={"format": "debezium"})
    assert outcome.rows("t", "id", "amount") == [(0, Decimal("12.34")), (2, None), (3, Decimal("-0.01"))]
