"""A value arrives exact, or its record is quarantined with a reason."""

import datetime
import json
from decimal import Decimal

from debezium_records import postgres
from in_memory import apply
from mutations import COLUMNS

UTC = datetime.UTC
HELD = object()
VALUES = [
    ("qty", "null", None),
    ("qty", "2.0", 2),
    ("qty", '"7"', 7),
    ("qty", "2.5", HELD),
    ("qty", '"two"', HELD),
    ("qty", "3000000000", HELD),
    ("qty", "true", HELD),
    ("qty", "[1]", HELD),
    ("qty", "2.00000000000000000001", HELD),
    ("price", "1.10", Decimal("1.10")),
    ("price", "1.230", Decimal("1.23")),
    ("price", '"-0.5"', Decimal("-0.50")),
    ("price", "1e2", Decimal("100")),
    ("price", "1.239", HELD),
    ("price", "1.2300000000000000001", HELD),
    ("price", "1000", HELD),
    ("exact", "1234567890123456789.123456789", Decimal("1234567890123456789.123456789")),
    ("ratio", "0.1", 0.1),
    ("ratio", "1e400", HELD),
    ("ratio", "1e-400", HELD),
    ("ratio", "9007199254740993", HELD),
    ("day", '"2024-02-29"', datetime.date(2024, 2, 29)),
    ("day", '"2026-02-30"', HELD),
    ("day", '"2026-02-01T10:00:00"', HELD),
    ("day", '"03/04/2026"', HELD),
    ("at", '"2026-03-01T23:30:00-02:00"', datetime.datetime(2026, 3, 2, 1, 30, tzinfo=UTC)),
    ("at", '"2026-03-01 23:30:00.123456"', datetime.datetime(2026, 3, 1, 23, 30, 0, 123456, tzinfo=UTC)),
    ("at", '"2026-03-01T23:30:00.1234567Z"', HELD),
    ("at", '"now"', HELD),
    ("at", "1767225600", HELD),
    ("counted", "1767225600000123", datetime.datetime(2026, 1, 1, 0, 0, 0, 123, tzinfo=UTC)),
    ("counted", "9223372036854775807", HELD),
    ("text", '"\\ud83d\\ude00 \'; DROP ${x}"', "😀 '; DROP ${x}"),
    ("text", '{"a":[1,"é"]}', '{"a":[1,"é"]}'),
    ("text", "9.007199254740993e15", "9.007199254740993e15"),
    ("text", "1.10", "1.10"),
    ("text", "1e400", "1e400"),
    ("text", '{"a":[2.50,1E2]}', '{"a":[2.50,1E2]}'),
    ("flag", "false", False),
    ("flag", '"maybe"', HELD),
    ("raw", '"3q2+7w=="', bytes.fromhex("deadbeef")),
    ("raw", '"not base64"', HELD),
    ("raw", "1234", HELD),
]
BROKEN = {
    b'{"id":2,': "not valid JSON",
    b'{"id":2} trailing': "not valid JSON",
    b'{"id":2},{"id":3}': "not valid JSON",
    b'{"id":2,"id":3}': "not valid JSON",
    b'{"id":2,"text":"\\ud83d"}': "not valid JSON",
    b"{'id':2}": "not valid JSON",
    b'{"id":2,"text":"\\u0e9","qty":1}': "not valid JSON",
    b'{"id":2,"ratio":NaN}': "not valid JSON",
    b'{"id":2,"x":' + b"[" * 5000 + b"]" * 5000 + b"}": "nested more deeply than the limit of 999 levels",
    b'{"id":2,"x":' + b"[" * 999 + b"]" * 999 + b"}": "nested more deeply than the limit of 999 levels",
    b'{"id":2,"text":"\xff"}': "not valid UTF-8",
    b"": "an empty value",
    b"[1]": "not a JSON object",
    b"null": "not a JSON object",
    b'{"id":null}': "id is missing or null",
    b'{"id":2,"qty":1,"QTY":2}': "a field differs from a column only by case; name the right one with 'from'",
    json.dumps({"id": 2} | dict.fromkeys(map(str, range(10_001)))).encode(): "more fields than the limit of 10,000",
    b'{"id":2,"text":"' + b"x" * (16 << 20) + b'"}': "larger than the limit of 16 MiB",
}


def test_values_are_exact_or_quarantined():
    records = [f'{{"id":{index},"{name}":{text}}}'.encode() for index, (name, text, _) in enumerate(VALUES)]
    outcome = apply([*records, *BROKEN, b'\xef\xbb\xbf{"id":900}', b'\x00\x00\x00\x00\x07{"id":901}'], COLUMNS)
    rows = {row[0]: dict(zip(COLUMNS, row, strict=True)) for row in outcome.rows("t", *COLUMNS)}
    assert [
        (name, text, rows[index][name] if index in rows else HELD) for index, (name, text, _) in enumerate(VALUES)
    ] == VALUES
    assert {900, 901} <= rows.keys()
    reasons = outcome.reasons
    assert [reasons.get(len(VALUES) + index) for index in range(len(BROKEN))] == list(BROKEN.values())
    assert all(
        reasons[index].startswith(f"{name} does not fit")
        for index, (name, _, value) in enumerate(VALUES)
        if value is HELD
    )
    assert "'unit'" in reasons[VALUES.index(("at", "1767225600", HELD))]
    assert "'format'" in reasons[VALUES.index(("day", '"03/04/2026"', HELD))]


def test_nested_values_align_by_name():
    columns = {"id": "int", "lines": "array<struct<sku:string,price:decimal(5,2)>>", "tags": "map<string,int>"}
    good = {"id": 1, "lines": [{"price": 1.5, "sku": "a"}, None], "tags": {"x": 1}}
    bad = [{"id": 2, "lines": [{"price": 1.555}]}, {"id": 3, "tags": {"x": "y"}}, {"id": 4, "lines": {}}]
    outcome = apply([good, *bad], columns)
    assert outcome.rows("t", *columns) == [(1, [{"sku": "a", "price": Decimal("1.50")}, None], [("x", 1)])]
    assert [reason.split()[0] for reason in outcome.reasons.values()] == ["lines[].price", "tags[]", "lines"]


def test_debezium_values_without_a_schema():
    columns = {"id": "int", "amount": "decimal(12,2)", "day": "date", "at": "timestamp", "big": "bigint"}
    rows = [
        {"amount": "BNI=", "day": 20454},
        {"amount": "+y4=", "day": -1},
        {"amount": "12.34"},
        {"at": 1767225600000},
        {"big": "1234"},
    ]
    records = [postgres("c", row | {"id": index}, 10 + index) for index, row in enumerate(rows)]
    outcome = apply(records, columns, source={"format": "debezium"})
    expected = [(Decimal("-12.34"), datetime.date(1969, 12, 31)), (Decimal("12.34"), datetime.date(2026, 1, 1))]
    assert outcome.rows("t", "amount", "day") == expected
    reasons = outcome.reasons
    assert "source.decimals" in reasons[2] and "'unit'" in reasons[3] and "source_scale" in reasons[4]


def test_numbers_keep_their_digits_in_a_string_column_of_a_large_batch():
    texts = [f"{number}.10" for number in range(400)]
    records = [f'{{"id":{index},"text":{text}}}'.encode() for index, text in enumerate(texts)]
    assert [text for _, text in apply(records, {"id": "int", "text": "string"}).rows("t", "id", "text")] == texts


def test_infinite_dates_of_a_snapshot_are_clamped_and_the_same_numbers_stay_times_in_other_units():
    clamped = {"infinity": "clamp"}
    columns = {"id": "int", "day": {"type": "date"} | clamped, "at": {"type": "timestamp", "unit": "millis"} | clamped}
    numbers = [-622191234, -622191233, -2147472692, -625821272, -625821271, -2147472691]
    records = [postgres("c", {"id": n, "day": number, "at": number}, 10 + n) for n, number in enumerate(numbers)]
    days, epoch = [datetime.date.max] * 3 + [datetime.date.min] * 3, datetime.datetime(1970, 1, 1, tzinfo=UTC)
    assert apply(records, columns, source={"format": "debezium"}).rows("t", "id", "day", "at") == [
        (n, days[n], epoch + datetime.timedelta(milliseconds=number)) for n, number in enumerate(numbers)
    ]
