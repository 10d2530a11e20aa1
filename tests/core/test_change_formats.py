"""Each format's order and operations, and what damage to its records does."""

import base64
import contextlib
import itertools
import json
import random
from decimal import Decimal

import pytest

from lakehouse_orchestration.sources.writer_schema import WriterSchema

from change_formats import WRITERS, canal, columns_for, goldengate, maxwell, mongodb
from debezium_records import PLACEHOLDER, envelope, postgres, sql_server
from in_memory import apply
from lake import Record, as_bytes
from mutations import RECORDS, mutated

COLUMNS = {"id": "int", "v": "string"}


def row(key, value=None):
    return {"id": key, "v": value}


def rows_of(records, record_format, columns=COLUMNS):
    outcome = apply(records, columns_for(record_format, columns), source={"format": record_format})
    assert outcome.reasons == {}
    return outcome.rows("t", *columns)


@pytest.mark.parametrize("name", ["maxwell", "dms", "goldengate", "debezium-mongodb"])
def test_the_sources_position_decides_whatever_the_arrival(name):
    changes = [("c", row(1, "old"), 9), ("u", row(1, "right"), 11), ("c", row(2, "gone"), 12), ("d", row(2), 100)]
    for arrival in itertools.permutations(WRITERS[name](*change) for change in changes):
        assert rows_of([*arrival, arrival[0]], name) == [(1, "right")]


@pytest.mark.parametrize("name", ["canal", "maxwell", "dms", "goldengate"])
def test_an_update_of_the_key_leaves_no_row_behind(name):
    write = WRITERS[name]
    assert rows_of([write("c", row(1, "a"), 1), write("u", row(2, "a"), 2, {"id": 1})], name) == [(2, "a")]


def test_a_canal_message_is_applied_row_by_row():
    several = canal("c", row(1), 1).value | {"data": [row("1", "first"), row("2", "b"), row("1", "last")]}
    assert rows_of([several], "canal") == [(1, "last"), (2, "b")]


def test_maxwells_last_row_of_a_transaction_has_no_xoffset():
    records = [maxwell("u", row(1, "last"), 5, commit=True), maxwell("c", row(1, "first"), 5, xoffset=7)]
    assert rows_of(records, "maxwell") == [(1, "last")]


def test_an_update_with_only_the_changed_fields_keeps_the_others():
    columns, whole = COLUMNS | {"n": "int"}, row(1, "kept") | {"n": 1}
    records = [goldengate("c", whole, 1), goldengate("u", {"id": 1, "n": 2}, 2)]
    assert rows_of(records, "goldengate", columns) == [(1, "kept", 2)]

    def update(place, **description):
        return mongodb("u", row(1), place, after=None, updateDescription=description)

    records = [mongodb("c", whole, 1), update(2, updatedFields='{"n": {"$numberLong": "2"}}')]
    assert rows_of(records, "debezium-mongodb", columns) == [(1, "kept", 2)]
    assert rows_of([*records, update(3, removedFields=["v"])], "debezium-mongodb", columns) == [(1, None, 2)]
    inner = [update(3, updatedFields='{"v.a": 1}')]
    outcome = apply(inner, columns_for("debezium-mongodb", columns), source={"format": "debezium-mongodb"})
    assert "change_streams_update_full" in outcome.reasons[0]


def test_oracle_and_sql_server_are_ordered_by_their_commits():
    def oracle(op, own, **place):
        return Record(envelope(op, own, {"connector": "oracle"} | place, 0), {"id": own["id"]})

    records = [
        oracle("u", row(1, "right"), scn="90", commit_scn="1000"),
        oracle("c", row(1, "old"), scn="95", commit_scn="999"),
        oracle("c", row(2, "old"), scn="7", commit_scn="8"),
        oracle("u", row(2, "right"), scn="7", commit_scn="8"),
        oracle("u", row(3, "right"), scn="100"),
        oracle("c", row(3, "old"), scn="99"),
        sql_server("u", row(4, "right"), "0000002a:00000001:0001", "00000029:00000001:0001", 2),
        sql_server("c", row(4, "old"), "00000029:000000ff:0001", "00000029:000000fe:0001", 1),
    ]
    assert rows_of(records, "debezium") == [(key, "right") for key in (1, 2, 3, 4)]


@pytest.mark.parametrize(("declared", "sent"), list(itertools.permutations([*WRITERS, "debezium"], 2)))
def test_a_record_of_another_format_is_named(declared, sent):
    record = (WRITERS | {"debezium": postgres})[sent]("c", row(1, "a"), 1)
    outcome = apply([record], columns_for(declared, COLUMNS), source={"format": declared})
    assert outcome.reasons == {0: f"the record looks like format: {sent}; check source.format"}


def _rows_in(record_format, content):
    """As the standard library reads the record."""
    value = json.loads(content, parse_float=Decimal)
    if record_format == "debezium-mongodb":
        return [json.loads(value["after"], parse_float=Decimal)]
    field = {"goldengate": "after", "debezium": "after", "debezium-flat": None, "plain": None}.get(
        record_format, "data"
    )
    found = value[field] if field else value
    return found if isinstance(found, list) else [found]


def _number(sent):
    """An object is Debezium's decimal of variable scale."""
    if isinstance(sent, dict):
        return Decimal(int.from_bytes(base64.b64decode(sent["value"]), signed=True)).scaleb(-sent["scale"])
    return None if sent is None else Decimal(sent)


@pytest.mark.parametrize("name", [*WRITERS, "plain", "debezium", "debezium-flat"])
def test_damaged_records_are_held_or_read_exactly(name):
    """`plain` stands for JSON Schema's framing."""
    rng, count, framing = random.Random(name), RECORDS, b"\0\0\0\0\1" * (name == "plain")
    write = (WRITERS | {"debezium": postgres}).get(name, lambda _, own, __: Record(own, {"id": own["id"]}))
    sound = [write("c", {"id": n, "qty": n * 7, "price": 1.25, "text": "é"}, n + 1) for n in range(count)]
    contents = [mutated(as_bytes(each.value), rng) for each in sound]
    outcome = apply(
        [Record(framing + content, each.key) for content, each in zip(contents, sound, strict=True)],
        columns_for(name, {"id": "int", "qty": "int", "price": "decimal(5,2)", "text": "string"}),
        source={"format": name, "encoding": "json-schema" if framing else "json"}
        | ({"decimals": "double"} if name in ("debezium", "debezium-flat") else {}),
        schemas={framing: WriterSchema("JSON", '{"type": "object"}')},
    )
    changes = outcome.changes.to_pylist()
    assert sorted({each["_position"]["offset"] for each in changes}) == list(range(count))
    assert all((each["_op"] == "held") == bool(each["_problem"]) and each["_op"] for each in changes)
    applied = [each for each in changes if each["_op"] == "upsert"]
    assert count / 10 < len(applied) < count * 0.9
    for change in applied:
        sent = _rows_in(name, contents[change["_position"]["offset"]])[change["_part"]]
        for column in ("qty", "price"):
            assert change[column] == _number(sent.get(column))
        with contextlib.suppress(KeyError):
            expected = None if sent["text"] == PLACEHOLDER and name in ("debezium", "debezium-flat") else sent["text"]
            assert change["text"] == expected or not isinstance(sent["text"], str)
